"""Terminal output for the command line. Labels are printed as plain text, whatever they hold."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

if TYPE_CHECKING:
    import pandas as pd

    from .training import Run

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
EXPLAINED_RULES, EXPLAINED_PATHS = 3, 2


def plain(value: object) -> str:
    """Spells out control characters, which a terminal would obey."""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(*lines: object, error: bool = False) -> None:
    for line in lines if is_first_process() else ():
        print(plain(line), file=sys.stderr if error else sys.stdout)


def as_json(value: Any) -> None:
    if is_first_process():
        print(json.dumps(value, indent=2))


def aligned(rows: list[dict[str, Any]]) -> list[str]:
    cells = [list(rows[0]), *([plain(value) for value in row.values()] for row in rows)]
    widths = [min(60, max(map(cell_len, column))) for column in zip(*cells)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths)).rstrip() for row in cells
    ]


def table(frame: pd.DataFrame) -> None:
    if frame.empty:
        say("Nothing to show: every candidate is a known fact, or there is none.")
        return
    header, *lines = aligned(frame.drop(columns="evidence", errors="ignore").to_dict("records"))
    say(header)
    for place, line in enumerate(lines):
        say(line, *(_evidence(frame["evidence"].iloc[place]) if "evidence" in frame else ()))


def _evidence(evidence: list[dict[str, Any]]) -> list[str]:
    lines, terms = [], [term for term in evidence if term["paths"]]
    for term in terms[:EXPLAINED_RULES]:
        paths = [" & ".join(f"({', '.join(fact)})" for fact in path) for path in term["paths"][:EXPLAINED_PATHS]]
        if more := len(term["paths"]) - len(paths):
            paths.append(f"and {more:,} more such path(s)")
        lines += [f"    {term['weight']:+7.3f}  {paths[0]}", *(" " * 13 + path for path in paths[1:])]
    if rest := terms[EXPLAINED_RULES:]:
        lines.append(f"    {sum(term['weight'] for term in rest):+7.3f}  from {len(rest):,} other kind(s) of path")
    popularity = sum(term["weight"] for term in evidence if not term["paths"])
    return [
        *(lines or ["    no path supports this"]),
        f"    {popularity:+7.3f}  from how often it answers this relation",
    ]


def metrics(splits: dict[str, dict[str, Any] | None], title: str = "split") -> None:
    keys = ("mrr", "hits@1", "hits@3", "hits@10", "mean_rank")
    if rows := [{title: name, **{key: found[key] for key in keys}} for name, found in splits.items() if found]:
        say(*aligned(rows))


def summary(run: Run) -> None:
    if run.metrics:
        say(f"Trained {run.plan.model} (preset {run.plan.preset}) in {run.metrics['seconds']:.0f} s.")
        for kind in ("equation", "recipe"):
            if found := [line.split(": ", 1)[1] for line in run.plan.departures if line.startswith(kind)]:
                say(f"Departs from the paper's {kind}: {', '.join(found)}")
        say("", *["Filtered ranks, both sides:"] * bool(run.metrics["valid"] or run.metrics["test"]))
        metrics({name: run.metrics[name] for name in ("valid", "test")})
    say(*run.notes)


def inspection(found: dict[str, Any]) -> None:
    say(*aligned([{key: f"{value:,}" for key, value in found.items() if isinstance(value, int)}]))
    for key in ("degree", "categories"):
        say(f"{key}: " + ", ".join(f"{name} {value:,.6g}" for name, value in found[key].items()))
    say(*(f"symmetric: {name}" for name in found["symmetric"]))
    say(*(f"inverse: {p['share']:.0%} of {p['relation']} is {p['reverse']} reversed" for p in found["inverse"]))
    say(*found["notes"])
