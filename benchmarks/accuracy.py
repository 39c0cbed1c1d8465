"""Runs experiments and records their results. Stopped at any point, it goes on from there."""

import json
import time
from fnmatch import fnmatch
from pathlib import Path

import torch
from filelock import FileLock

from pyg_kge import blend, compare, load
from pyg_kge.recipes.blend import blend_parts
from pyg_kge.recipes.registry import recipe_for

from . import graphs
from .experiments import EXPERIMENTS
from .timing import RESULTS, hardware

RUNS = Path("runs", "accuracy")


def read(path):
    return (
        {(row["name"], row["seed"]): row for row in map(json.loads, path.read_text().splitlines())}
        if path.exists()
        else {}
    )


def _compare(experiment, seed, device, minutes, root, test):
    """Returns the experiment's row of a comparison, and its run."""
    graph, folder = graphs.load(experiment.graph), root / experiment.name
    recipe, settings = recipe_for(experiment.model), experiment.settings
    if not recipe.alternatives(graph, experiment.preset == "best"):
        # Spelled out, so that a folder left by an earlier recipe is refused, not resumed.
        settings = recipe.values(graph, experiment.preset, torch.device(device), settings)
    models = {folder.name: (experiment.model, settings)}
    choices = {"preset": experiment.preset, "device": device, "minutes": minutes, "test": test}
    table = compare(models, graph, seeds=[seed], out=folder.parent, **choices)
    return table.iloc[0], load(folder / str(seed), device=device)


def train(experiment, seed, device, minutes, root=RUNS):
    """Returns the experiment's run, without a look at the test split."""
    return _compare(experiment, seed, device, minutes, root, test=False)[1]


def _blend(experiment, seed, options):
    """The same weights as `train --model blend` gives, without training the parts twice."""
    parts = [
        train(EXPERIMENTS[name], seed, options.device, options.minutes) for name in experiment.parts
    ]
    assert [part.plan.model for part in parts] == blend_parts(parts[0].graph)
    began = time.perf_counter()
    run = blend(parts, device=options.device)
    seconds = run.metrics["seconds"] + time.perf_counter() - began
    return run.metrics["test"] | {"seconds": seconds}, run


def measure(experiment, seed, options):
    """Returns a run's record, or None if its time ran out."""
    try:
        if experiment.parts:
            test, run = _blend(experiment, seed, options)
        else:
            test, run = _compare(experiment, seed, options.device, options.minutes, RUNS, True)
    except TimeoutError as paused:
        print(f"{experiment.name}: {paused}")
        return None
    record = {
        split: {key: round(found[key], 5) for key in ("mrr", "hits@1", "hits@3", "hits@10")}
        for split, found in (("valid", run.metrics["valid"]), ("test", test))
    }
    if experiment.table == "untuned":
        record["popularity"] = round(test["popularity_mrr"], 5)
    if experiment.table in ("ablations", "riq-paper", "riq-studies"):
        curves = {
            line["epoch"]: line["valid"]["by_category"] for line in run.history if line["valid"]
        }
        record["curves"] = {
            epoch: {name: round(mrr, 4) for name, mrr in one.items()}
            for epoch, one in curves.items()
        }
    machine = hardware(torch.device(options.device))
    about = {
        "seconds": round(test["seconds"], 1),
        "threads": machine["threads"],
        "on": machine["gpu"] or machine["cpu"],
    }
    return {
        "name": experiment.name,
        "seed": seed,
        **record,
        **about,
        "settings": {} if run.plan.parts else run.settings,
    }


def run(options):
    path = options.out or RESULTS / "accuracy.jsonl"
    names = [
        name
        for name in EXPERIMENTS
        if any(fnmatch(name, pattern) for pattern in options.only or ["*"])
    ]
    if options.list or not (options.only and names):
        print(*(names or EXPERIMENTS), "", "Choose among these with --only PATTERN.", sep="\n")
        return
    for name in names:
        for seed in options.seeds or EXPERIMENTS[name].seeds:
            if (name, seed) not in read(path) and (
                record := measure(EXPERIMENTS[name], seed, options)
            ):
                found = f"valid {record['valid']['mrr']}, test {record['test']['mrr']}"
                print(f"{name}, seed {seed}: {found}, {record['seconds']} s", flush=True)
                with FileLock(RUNS / "results.lock"):
                    rows = read(path) | {(name, seed): record}
                    path.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))
