"""Terminal output. Labels are printed as plain text, whatever they hold."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from .flags import with_flags

if TYPE_CHECKING:
    import pandas as pd

    from ..runs import Run

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
EXPLAINED_RULES, EXPLAINED_PATHS = 3, 2
_WIDEST_COLUMN = 60


def plain(value: object) -> str:
    """Spells out control characters, which a terminal would obey."""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(*lines: object, error: bool = False) -> None:
    if is_first_process():
        for line in lines:
            print(plain(line), file=sys.stderr if error else sys.stdout)


def notes(lines: Iterable[str], error: bool = False) -> None:
    say(*map(with_flags, lines), error=error)


def as_json(value: Any) -> None:
    if is_first_process():
        print(json.dumps(value, indent=2))


def aligned(rows: list[dict[str, Any]]) -> list[str]:
    """Returns a table's lines, the header first."""
    cells = [list(rows[0])] + [[plain(value) for value in row.values()] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(cell_len, column))) for column in zip(*cells)]

    def line(row: list[str]) -> str:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths))
        return "  ".join(padded).rstrip()

    return [line(row) for row in cells]


def table(frame: pd.DataFrame) -> None:
    if frame.empty:
        say("Nothing to show: every candidate is a known fact, or there is none.")
        return
    header, *lines = aligned(frame.drop(columns="evidence", errors="ignore").to_dict("records"))
    say(header)
    for number, line in enumerate(lines):
        say(line)
        if "evidence" in frame:
            say(*_evidence(frame["evidence"].iloc[number]))


def _rule(term: dict[str, Any]) -> list[str]:
    shown = term["paths"][:EXPLAINED_PATHS]
    paths = [" & ".join(f"({', '.join(fact)})" for fact in path) for path in shown]
    if more := len(term["paths"]) - len(shown):
        paths.append(f"and {more:,} more such path(s)")
    return [f"    {term['weight']:+7.3f}  {paths[0]}"] + [" " * 13 + path for path in paths[1:]]


def _evidence(evidence: list[dict[str, Any]]) -> list[str]:
    rules = [term for term in evidence if term["paths"]]
    lines = [line for term in rules[:EXPLAINED_RULES] for line in _rule(term)]
    if rest := rules[EXPLAINED_RULES:]:
        weight = sum(term["weight"] for term in rest)
        lines.append(f"    {weight:+7.3f}  from {len(rest):,} other kind(s) of path")
    if not rules:
        lines.append("    no path supports this")
    popularity = sum(term["weight"] for term in evidence if not term["paths"])
    return [*lines, f"    {popularity:+7.3f}  from how often it answers this relation"]


def metrics(found: Mapping[str, dict[str, Any] | None], title: str = "split") -> None:
    from ..ranking.metrics import with_subsets

    keys = ("mrr", "hits@1", "hits@3", "hits@10", "mean_rank", "queries")
    rows = [
        {title: name} | {key: row[key] for key in keys} for name, row in with_subsets(found).items()
    ]
    if rows:
        say(*aligned(rows))


def summary(run: Run) -> None:
    if run.metrics and (run.metrics["valid"] or run.metrics["test"]):
        say("", "Filtered ranks, both sides:")
        metrics({name: run.metrics[name] for name in ("valid", "test")})
    notes(run.notes)
    if run.metrics:
        plan = run.plan
        say("", f"Trained {plan.model} (preset {plan.preset}) in {run.metrics['seconds']:.0f} s.")
        if run.graph.name not in (None, "example"):  # A figure on a benchmark meets the paper's.
            _departures(plan.departures)


def _departures(departures: list[str]) -> None:
    for kind in ("equation", "recipe"):
        found = [line.removeprefix(f"{kind}: ") for line in departures if line.startswith(kind)]
        if found:
            say(f"Departs from the paper's {kind}: {', '.join(found)}")


def inspection(found: dict[str, Any]) -> None:
    say(*aligned([{key: f"{value:,}" for key, value in found.items() if isinstance(value, int)}]))
    for key in ("degree", "categories"):
        say(f"{key}: " + ", ".join(f"{name} {value:,.6g}" for name, value in found[key].items()))
    for name in found["symmetric"]:
        say(f"symmetric: {name}")
    for pair in found["inverse"]:
        say(f"inverse: {pair['share']:.0%} of {pair['relation']} is {pair['reverse']} reversed")
    notes(found["notes"])
