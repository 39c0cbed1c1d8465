"""Draws the docs' charts from the recorded results."""

import json
import statistics

from pyg_kge.data.graph import CATEGORIES

from . import accuracy
from .experiments import EXPERIMENTS
from .timing import RESULTS


def _figure(*size):
    from matplotlib.figure import Figure  # Only `render` needs Matplotlib.

    return Figure(figsize=size, dpi=80, layout="constrained")


def speed(path):
    bars, groups = {}, json.loads((RESULTS / "speed-cpu-2.json").read_text())["groups"]
    for job in (job for group in groups.values() for job in group if job["ratios"]):
        ours = job["ratios"][0]["ours"]
        if peers := [
            r
            for r in job["ratios"]
            if r["ours"] == ours and not r["theirs"].startswith(("bare", "its"))
        ]:
            closest = min(peers, key=lambda ratio: ratio["ratio"])
            bars[f"{job['job']}, {job['graph']} ({closest['theirs']})"] = closest["ratio"]
    figure = _figure(9, 0.28 * len(bars) + 0.8)
    axes = figure.subplots()
    drawn = axes.barh(list(bars), [ratio - 1 for ratio in bars.values()], left=1)
    axes.bar_label(drawn, [f" {ratio:.3g}x" for ratio in bars.values()])
    axes.set(
        xscale="log",
        xlabel="our speed over the fastest other contender's",
        xlim=(1, 3 * max(bars.values())),
    )
    axes.invert_yaxis()
    figure.savefig(path)


def ablations(path):
    """Validation MRR by epoch and relation category, averaged over the seeds."""
    curves = {}
    for (name, _), record in accuracy.read(RESULTS / "accuracy.jsonl").items():
        if (experiment := EXPERIMENTS[name]).table == "ablations":
            curves.setdefault(experiment.graph, {}).setdefault(experiment.label, []).append(
                record["curves"]
            )
    figure = _figure(11, 2.4 * len(curves))
    grid = figure.subplots(len(curves), len(CATEGORIES), squeeze=False)
    for row, (graph, models) in zip(grid, curves.items()):
        for axes, category in zip(row, CATEGORIES):
            for label, seeds in models.items():
                if epochs := [epoch for epoch, found in seeds[0].items() if category in found]:
                    means = [
                        statistics.mean(curve[epoch][category] for curve in seeds)
                        for epoch in epochs
                    ]
                    axes.plot(list(map(int, epochs)), means, label=label)
            axes.set(title=f"{graph}, {category}", xlabel="epoch")
            if not axes.lines:
                axes.text(0.5, 0.5, "no validation triples", ha="center", transform=axes.transAxes)
                axes.set_axis_off()
        next(axes for axes in row if axes.lines).set_ylabel("validation MRR")
    figure.legend(*grid[-1][-1].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)
