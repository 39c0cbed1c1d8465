"""Writes the docs' tables and charts from the recorded results. A table stands between two HTML comments."""

import json
import re
import statistics
from pathlib import Path

from . import accuracy
from .experiments import EXPERIMENTS
from .timing import RESULTS

DOCS = Path(__file__).parent.parent / "docs"
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def share(value):
    return "" if value is None else f"{value:.3f}".removeprefix("0")


def duration(seconds):
    return f"{number(seconds)} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def verdict(ratio):
    outcome = (
        ""
        if not ratio["target"]
        else f" (target {ratio['target']:.3g}x: {'met' if ratio['ratio'] >= ratio['target'] else '**missed**'})"
    )
    return f"{number(ratio['ratio'])}x{outcome}"


def machine(found):
    versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items() if version)
    return f"{found['gpu'] or found['cpu']}, {found['threads']} thread(s), {found['memory_gib']} GiB; {versions}."


def speed_tables(path):
    saved = json.loads(path.read_text())
    jobs, rows = [job for group in saved["groups"].values() for job in group], []
    for job in (job for job in jobs if job["ratios"]):
        ours = {ratio["ours"] for ratio in job["ratios"]}
        for place, (name, one) in enumerate(job["speeds"].items()):
            ratios = [f"{r['ours']}: " * (len(ours) > 1) + verdict(r) for r in job["ratios"] if r["theirs"] == name]
            spread = f"{number(one['median'])} ±{(one['high'] - one['low']) / 2 / one['median']:.0%}"
            title = f"**{job['job']}**, {job['graph']}" if not place else ""
            rows.append([title, f"**{name}**" if name in ours else name, spread, one["peak_mib"], "; ".join(ratios)])
    text = (
        machine(saved["hardware"])
        + "\n\n"
        + table(["job", "contender", "per second", "MiB added", "our speed over theirs"], rows)
    )
    if plain := [job for job in jobs if not job["ratios"]]:
        rows = [[name, *(f"{1 / job['speeds'][name]['median']:.3f}" for job in plain)] for name in plain[0]["speeds"]]
        text += "\n\n" + table(["seconds to", *(job["graph"] for job in plain)], rows)
    return text


def mean_and_spread(values):
    return share(statistics.mean(values)) + (f" ± {share(statistics.stdev(values))}" if len(values) > 1 else "")


def judge(values, target):
    if not target:
        return ""
    short = target - statistics.mean(values)
    return f"{share(target)} " + (f"**missed** by {short:.4f}".replace(" 0.", " .") if short > 0 else "met")


def accuracy_table(name, records):
    rows = []
    for experiment in (one for one in EXPERIMENTS.values() if one.table in name.split("+")):
        runs = [record for (key, _), record in records.items() if key == experiment.name]
        published = " / ".join(share(value) or "–" for value in experiment.published or ())
        if not runs:
            rows.append(
                [experiment.graph, experiment.label, "not yet run", "", "", "", published, share(experiment.target)]
            )
            continue
        mrrs = [run["test"]["mrr"] for run in runs]
        hits = " / ".join(share(statistics.mean(run["test"][key] for run in runs)) for key in METRICS[1:])
        seconds = duration(statistics.mean(run["seconds"] for run in runs))
        found = [mean_and_spread(mrrs), hits, len(runs), seconds, published, judge(mrrs, experiment.target)]
        rows.append([experiment.graph, experiment.label, *found])
    header = ["graph", "model", "MRR", "Hits@1 / 3 / 10", "seeds", "time", "published MRR / Hits", "target"]
    rows.sort(key=lambda row: row[0])
    used = [place for place in range(len(header)) if any(row[place] for row in rows)]
    return table([header[place] for place in used], [[row[place] for place in used] for row in rows])


def blend_table(records):
    def mrrs(name, seeds):
        return [records[name, seed]["test"]["mrr"] for seed in seeds]

    rows = []
    for name, blend in EXPERIMENTS.items():
        if blend.parts and (seeds := [seed for key, seed in records if key == name]):
            own = mrrs(name, seeds)
            parts = [share(statistics.mean(mrrs(part, seeds))) for part in blend.parts]
            hits = " / ".join(
                share(statistics.mean(records[name, s]["test"][key] for s in seeds)) for key in METRICS[1:]
            )
            seconds = duration(statistics.mean(records[name, seed]["seconds"] for seed in seeds))
            rows.append(
                [
                    blend.graph,
                    blend.preset,
                    *parts,
                    mean_and_spread(own),
                    hits,
                    len(seeds),
                    seconds,
                    judge(own, blend.target),
                ]
            )
    header = [
        "graph",
        "preset",
        "CoPE",
        "ComplEx",
        "paths",
        "blend's MRR",
        "Hits@1 / 3 / 10",
        "seeds",
        "time",
        "target",
    ]
    return table(header, sorted(rows, key=lambda row: row[0]))


def classification_table(records):
    rows = []
    for name in ("cope/codex-s/extended-default", "classic/codex-s/complex", "blend/codex-s/blend"):
        if found := [record["classification"] for (key, _), record in records.items() if key == name]:
            rows.append(
                [EXPERIMENTS[name].model, share(statistics.mean(found)), f"{share(min(found))} to {share(max(found))}"]
            )
    return table(["model, default preset", "accuracy", "range over seeds"], rows)


def leak_table():
    rows = [
        [row["graph"], row["sampler"], *(f"{a:.1%} / {b:.1%}" for a, b in zip(row["train"], row["valid"]))]
        for row in json.loads((RESULTS / "leaks.json").read_text())
    ]
    return table(["graph", "sampler", "hop 1", "hop 2", "hop 3", "hop 4"], rows)


def scale_tables():
    steps = json.loads((RESULTS / "scale.json").read_text())
    rows = [
        [name, f"{x['entities']:,}", f"{x['triples']:,}", duration(x["seconds"]), f"{x['peak_gib']:.1f}"]
        for name, x in steps.items()
    ]
    trainings = [
        [
            f"{x['entities']:,}",
            x["epochs"],
            number(x["triples_a_second"]),
            number(x["pykeen_triples_a_second"]) if "pykeen_triples_a_second" in x else "",
            f"{share(x['test_mrr'])} ({share(x['popularity_mrr'])})",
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


def draw(records):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    bars = {}
    for job in (
        job for group in json.loads((RESULTS / "speed-cpu-2.json").read_text())["groups"].values() for job in group
    ):
        peers = [
            r
            for r in job["ratios"]
            if r["ours"] == job["ratios"][0]["ours"] and not r["theirs"].startswith(("bare", "its"))
        ]
        if peers and (closest := min(peers, key=lambda ratio: ratio["ratio"])):
            bars[f"{job['job']}, {job['graph']} ({closest['theirs']})"] = closest["ratio"]
    figure, axes = pyplot.subplots(figsize=(9, 0.28 * len(bars) + 0.8), layout="constrained")
    axes.bar_label(
        axes.barh(list(bars), [ratio - 1 for ratio in bars.values()], left=1), [f" {number(x)}x" for x in bars.values()]
    )
    axes.set(xscale="log", xlabel="our speed over the fastest other contender's", xlim=(1, 3 * max(bars.values())))
    axes.invert_yaxis()
    figure.savefig(DOCS / "speed.png", dpi=80)

    if not any(name.startswith("ablations/") for name, _ in records):
        return
    figure, grid = pyplot.subplots(2, 4, figsize=(11, 4.6), layout="constrained")
    for row, graph in zip(grid, ("umls", "codex-s")):
        for axes, category in zip(row, ("1-1", "1-n", "n-1", "n-n")):
            axes.set(title=f"{graph}, {category}", xlabel="epoch")
            for name, experiment in EXPERIMENTS.items():
                curves = [
                    r["curves"]
                    for (key, _), r in records.items()
                    if key == name and name.startswith(f"ablations/{graph}/")
                ]
                if curves and category in next(iter(curves[0].values())):
                    means = [statistics.mean(curve[epoch][category] for curve in curves) for epoch in curves[0]]
                    axes.plot(list(map(int, curves[0])), means, label=experiment.label)
            if not axes.lines:
                axes.text(0.5, 0.5, "no validation triples", ha="center", transform=axes.transAxes)
        row[0].set_ylabel("validation MRR")
    grid[-1][-1].legend(fontsize=8)
    figure.savefig(DOCS / "ablations.png", dpi=80)


def run(options):
    records = accuracy.read(RESULTS / "accuracy.jsonl")

    def fill(match):
        kind, _, argument = match[2].partition(" ")
        makers = {
            "speed": lambda: (
                "\n\n".join(map(speed_tables, sorted(RESULTS.glob(f"speed-{argument}*.json")))) or "Unmeasured."
            ),
            "accuracy": lambda: accuracy_table(argument, records),
            "classification": lambda: classification_table(records),
            "blends": lambda: blend_table(records),
            "leaks": leak_table,
            "scale": scale_tables,
        }
        return f"{match[1]}\n{makers[kind]()}\n<!-- end -->"

    for page in DOCS.glob("*.md"):
        page.write_text(
            re.sub(r"(<!-- table: (.*?) -->).*?<!-- end -->", fill, page.read_text("utf-8"), flags=re.S), "utf-8"
        )
    draw(records)
