"""Runs experiments and records their results. Stopped at any point, it goes on from there."""

import json
import time
from fnmatch import fnmatch
from pathlib import Path

import torch
from filelock import FileLock

from pyg_kge import blend, fit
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


def train(experiment, seed, device, minutes, root=RUNS):
    graph, out = graphs.load(experiment.graph), root / experiment.name / str(seed)
    choices = {"preset": experiment.preset, "device": device, "minutes": minutes, "resume": True}
    recipe, settings = recipe_for(experiment.model), experiment.settings
    if not recipe.alternatives(graph, experiment.preset == "best"):
        # Spelled out, so that a folder left by an earlier recipe is refused, not resumed.
        settings = recipe.values(graph, experiment.preset, torch.device(device), settings)
    return fit(experiment.model, graph, out=out, seed=seed, **choices, **settings)


def measure(experiment, seed, options):
    """Returns a run's record, or None if its time ran out."""
    names = experiment.parts or [experiment.name]
    runs = [train(EXPERIMENTS[name], seed, options.device, options.minutes) for name in names]
    if paused := next((run for run in runs if run.metrics is None), None):
        print(
            f"{experiment.name}, seed {seed}: paused after {len(paused.history)} epochs. "
            "Repeat the command to resume."
        )
        return None
    began = time.perf_counter()
    # The same weights as `train --model blend` gives, without training the parts twice.
    run = blend(runs, device=options.device) if experiment.parts else runs[0]
    seconds = run.metrics["seconds"] + time.perf_counter() - began
    keys = ("mrr", "hits@1", "hits@3", "hits@10")
    # A run that was made while tuning has not looked at the test split.
    run.metrics["test"] = run.metrics["test"] or run.evaluate().to_dict()
    record = {
        split: {key: round(run.metrics[split][key], 5) for key in keys}
        for split in ("valid", "test")
    }
    if experiment.table == "untuned":
        record["popularity"] = round(run.evaluate().popularity_mrr, 5)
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
        "seconds": round(seconds, 1),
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
