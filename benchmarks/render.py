"""Writes the docs' tables from the recorded results. A table stands between two HTML comments."""

import json
import re
import statistics
from functools import partial
from pathlib import Path

import pandas as pd

from pyg_kge.runs.tables import as_markdown

from . import accuracy, charts
from .experiments import EXPERIMENTS
from .timing import RESULTS

DOCS = Path(__file__).parent.parent / "docs"
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def decimal(value):
    return "" if value is None else f"{value:.3f}".removeprefix("0")


def duration(seconds):
    return f"{number(seconds)} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def machine(found):
    versions = ", ".join(
        f"{name} {version}" for name, version in found["versions"].items() if version
    )
    processor = found["gpu"] or found["cpu"]
    return f"{processor}, {found['threads']} thread(s), {found['memory_gib']} GiB; {versions}."


def job_rows(job):
    ours = {ratio["ours"] for ratio in job["ratios"]}
    title = f"**{job['job']}**, {job['graph']}"
    for name, speed in job["speeds"].items():
        ratios = [
            (f"{one['ours']}: " if len(ours) > 1 else "") + f"{number(one['ratio'])}x"
            for one in job["ratios"]
            if one["theirs"] == name
        ]
        spread = (speed["high"] - speed["low"]) / 2 / speed["median"]
        contender = f"**{name}**" if name in ours else name
        yield [title, contender, f"{number(speed['median'])} ±{spread:.0%}", "; ".join(ratios)]
        title = ""


def speed_tables(path):
    saved = json.loads(path.read_text())
    everyday = saved["groups"].pop("everyday", [])
    rows = [row for group in saved["groups"].values() for job in group for row in job_rows(job)]
    parts = [
        machine(saved["hardware"]),
        table(["job", "contender", "per second", "our speed over theirs"], rows),
    ]
    if everyday:
        rows = [
            [name, *(f"{1 / job['speeds'][name]['median']:.3f}" for job in everyday)]
            for name in everyday[0]["speeds"]
        ]
        parts.append(table(["seconds to", *(job["graph"] for job in everyday)], rows))
    return "\n\n".join(parts)


def speed_section(device):
    return "\n\n".join(map(speed_tables, sorted(RESULTS.glob(f"speed-{device}*.json"))))


def mean_and_spread(values):
    return decimal(statistics.mean(values)) + (
        f" ± {decimal(statistics.stdev(values))}" if len(values) > 1 else ""
    )


def scores(runs, key="mrr"):
    return [run["test"][key] for run in runs]


def runs_of(records, name):
    return [record for (key, _), record in records.items() if key == name]


def measured(runs):
    """Returns the cells for MRR, Hits, seeds and time."""
    hits = " / ".join(decimal(statistics.mean(scores(runs, key))) for key in METRICS[1:])
    seconds = duration(statistics.mean(run["seconds"] for run in runs))
    return [mean_and_spread(scores(runs)), hits, len(runs), seconds]


def accuracy_table(records, name):
    rows = []
    for experiment in (one for one in EXPERIMENTS.values() if one.table == name):
        runs = runs_of(records, experiment.name)
        if not runs:
            continue
        published = " / ".join(decimal(value) or "–" for value in experiment.published or ())
        rows.append([experiment.graph, experiment.label, *measured(runs), published])
    header = ["graph", "model", "MRR", "Hits@1 / 3 / 10", "seeds", "time", "published MRR / Hits"]
    rows.sort(key=lambda row: row[0])
    used = [place for place in range(len(header)) if any(row[place] for row in rows)]
    return table(
        [header[place] for place in used], [[row[place] for place in used] for row in rows]
    )


def blend_table(records):
    rows = []
    for blend in (one for one in EXPERIMENTS.values() if one.table == "blend"):
        if runs := runs_of(records, blend.name):
            parts = ([records[part, run["seed"]] for run in runs] for part in blend.parts)
            means = [decimal(statistics.mean(scores(part))) for part in parts]
            means[0] += " (CoPE)" if blend.parts[0].startswith("cope") else " (ComplEx)"
            rows.append([blend.graph, blend.preset, *means, *measured(runs)])
    header = [
        "graph",
        "preset",
        "embeddings",
        "paths",
        "pathnet",
        "blend's MRR",
        "Hits@1 / 3 / 10",
        "seeds",
        "time",
    ]
    return table(header, sorted(rows, key=lambda row: row[0]))


def untuned_table(records):
    experiments = [one for one in EXPERIMENTS.values() if one.table == "untuned"]
    cells, baselines = {}, {}
    for one in experiments:
        if not (runs := runs_of(records, one.name)):
            cells.setdefault(one.label, []).append("not run")
            continue
        mrr, _, _, seconds = measured(runs)
        cells.setdefault(one.label, []).append(f"{mrr} ({seconds})")
        baselines[one.graph] = decimal(runs[0]["popularity"])
    rows = [[label, *row] for label, row in cells.items()]
    return table(["model", *baselines], [["by popularity", *baselines.values()], *rows])


def facts_table():
    seeds = list(json.loads((RESULTS / "facts.json").read_text()).values())
    rows = []
    for name, first in seeds[0].items():
        values = {key: [seed[name][key] for seed in seeds] for key in first}
        accepted = f"{statistics.mean(values['reversed_accepted']):.1%}"
        found = f"{statistics.mean(values['held_out_in_top']):.0f} of {first['top_rows']}"
        rows.append([name, mean_and_spread(values["accuracy"]), accepted, found])
    header = ["model", "accuracy", "reversed facts accepted", "held-out facts in the top rows"]
    return table(header, rows)


def relation_table():
    rows = []
    for name, seeds in json.loads((RESULTS / "relations.json").read_text()).items():
        ours = [mean_and_spread([seed[key] for seed in seeds]) for key in ("mrr", "hits@1")]
        counting = [decimal(seeds[0][f"popularity_{key}"]) for key in ("mrr", "hits@1")]
        rows.append([*name.split(), *ours, " / ".join(counting), f"{seeds[0]['queries']:,}"])
    return table(["graph", "model", "MRR", "Hits@1", "by counting: MRR / Hits@1", "pairs"], rows)


def inductive_table():
    rows = []
    for name, seeds in json.loads((RESULTS / "inductive.json").read_text()).items():
        ours = [mean_and_spread([seed[key] for seed in seeds]) for key in ("mrr", "hits@10")]
        seconds = duration(statistics.mean(seed["seconds"] for seed in seeds))
        rows.append([*name.split(), *ours, decimal(seeds[0]["popularity_mrr"]), seconds])
    return table(["trained on", "model", "MRR", "Hits@10", "by popularity", "time"], rows)


def extending_table():
    rows = []
    for name, seeds in json.loads((RESULTS / "extending.json").read_text()).items():
        cells = [name]
        for run, seconds in (("extended", "seconds"), ("retrained", "retraining_seconds")):
            cells.append(mean_and_spread([seed[run]["mrr"] for seed in seeds]))
            cells.append(decimal(statistics.mean(seed[run]["tail_mrr"] for seed in seeds)))
            cells.append(duration(statistics.mean(seed[seconds] for seed in seeds)))
        old = (
            statistics.mean(x[f"validation_{when}"] for x in seeds) for when in ("before", "after")
        )
        rows.append([*cells, " / ".join(map(decimal, old))])
    header = ["model", "extended: MRR", "diseases alone", "time"]
    header += ["retrained: MRR", "diseases alone", "time", "old queries before / after"]
    return table(header, rows)


def vectors_table():
    comparison = pd.read_json(RESULTS / "vectors.json")
    comparison.attrs["split"] = "test"
    return as_markdown(comparison).strip()


def memorizing_table():
    rows = []
    for name, found in json.loads((RESULTS / "memorizing.json").read_text()).items():
        curve, losses = found["validation"], (f"{loss:.2f}" for loss in found["loss"])
        rows.append([name, decimal(max(curve)), decimal(curve[-1]), *losses])
    header = ["training", "best validation MRR", "last", "training loss", "with the routes back"]
    return table(header, rows)


def leak_table():
    rows = [
        [
            row["graph"],
            row["sampler"],
            *(f"{a:.1%} / {b:.1%}" for a, b in zip(row["train"], row["valid"])),
        ]
        for row in json.loads((RESULTS / "leaks.json").read_text())
    ]
    return table(["graph", "sampler", "hop 1", "hop 2", "hop 3", "hop 4"], rows)


def scale_tables():
    steps = json.loads((RESULTS / "scale.json").read_text())
    rows = [
        [
            name,
            f"{x['entities']:,}",
            f"{x['triples']:,}",
            duration(x["seconds"]),
            f"{x['peak_gib']:.1f}",
        ]
        for name, x in steps.items()
    ]
    trainings = [
        [
            f"{x['entities']:,}",
            x["epochs"],
            number(x["triples_a_second"]),
            number(x["pykeen_triples_a_second"]) if "pykeen_triples_a_second" in x else "",
            f"{decimal(x['test_mrr'])} ({decimal(x['popularity_mrr'])})",
            f"{duration(x['ranking_seconds'])}, {x['ranking_added_gib']:.2f} GiB",
        ]
        for x in steps.values()
        if "epochs" in x
    ]
    header = [
        "entities",
        "epochs",
        "triples a second",
        "PyKEEN MuRE",
        "test MRR (by popularity)",
        "ranking 1,000 test triples adds",
    ]
    parts = (
        machine(next(iter(steps.values()))["hardware"]),
        table(["step", "entities", "triples", "time", "peak GiB"], rows),
    )
    return "\n\n".join([*parts, table(header, trainings)])


def with_tables(page):
    records = accuracy.read(RESULTS / "accuracy.jsonl")
    makers = {
        "speed": speed_section,
        "accuracy": partial(accuracy_table, records),
        "facts": facts_table,
        "blends": partial(blend_table, records),
        "untuned": partial(untuned_table, records),
        "relations": relation_table,
        "inductive": inductive_table,
        "extending": extending_table,
        "vectors": vectors_table,
        "memorizing": memorizing_table,
        "leaks": leak_table,
        "scale": scale_tables,
    }

    def fill(match):
        kind, *arguments = match[2].split()
        return f"{match[1]}\n{makers[kind](*arguments)}\n<!-- end -->"

    return re.sub(r"(<!-- table: (.*?) -->).*?<!-- end -->", fill, page, flags=re.S)


def run(options):
    for page in DOCS.glob("*.md"):
        page.write_text(with_tables(page.read_text("utf-8")), "utf-8")
    charts.speed(DOCS / "speed.png")
    charts.ablations(DOCS / "ablations.png")
