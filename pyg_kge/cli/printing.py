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


def warning(message: Warning | str, *where: Any, **more: Any) -> None:
    """Stands in for ``warnings.showwarning``. A user of the command has no use for the source."""
    notes(str(message).split("\n"), error=True)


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


def _with_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Shows each end as ``name (id)``, to keep the lines short."""
    for end in ("head", "tail"):
        if f"{end}_name" in frame:
            pairs = zip(frame[f"{end}_name"], frame[end])
            shown = [label if name == label else f"{name} ({label})" for name, label in pairs]
            frame = frame.assign(**{end: shown}).drop(columns=f"{end}_name")
    return frame


def table(frame: pd.DataFrame) -> None:
    from ..ranking.explanation import WORDED_COLUMNS

    if frame.empty:
        say("Nothing to show: every candidate is a known fact, or there is none.")
        return
    worded = [column for column in WORDED_COLUMNS if column in frame]
    rows = _with_names(frame.drop(columns=worded)).to_dict("records")
    header, *lines = aligned(rows)
    say(header)
    for number, line in enumerate(lines):
        say(line)
        for column in worded:
            say(*(f"    {words}" for words in WORDED_COLUMNS[column](frame[column].iloc[number])))


def metrics(found: Mapping[str, dict[str, Any] | None], title: str = "split") -> None:
    from ..ranking.metrics import table_row, with_subsets

    if rows := [{title: name} | table_row(row) for name, row in with_subsets(found).items()]:
        say(*aligned(rows))


def first_triple(triple: list[str] | None, error: bool = False) -> None:
    if triple:
        say("First triple: head {!r}, relation {!r}, tail {!r}".format(*triple), error=error)


def summary(run: Run) -> None:
    if run.metrics and (run.metrics["valid"] or run.metrics["test"]):
        say("", "Filtered ranks, both sides, among all entities:")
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
    first_triple(found["first_triple"])
    for key in ("types", "degree", "categories"):
        if found[key]:
            say(f"{key}: " + ", ".join(f"{name} {n:,.6g}" for name, n in found[key].items()))
    for name in found["symmetric"]:
        say(f"symmetric: {name}")
    for pair in found["inverse"]:
        say(f"inverse: {pair['share']:.0%} of {pair['relation']} is {pair['reverse']} reversed")
    notes(found["notes"])
