"""Triples and queries that a user gives by id or by name."""

import warnings
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd
import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.io.cells import Source
from ..data.io.options import ROLES, ReadOptions
from ..data.io.reading import ONLY_RELATION, read_triples
from ..data.triples import Triples

# Anything that a graph's triples are read from, but for a folder.
Table: TypeAlias = Source
BLANK = -2  # In place of an index: what a query asks for.
_DESCRIBED_ROWS, _NUMBERED_ROWS = 10, 1000


class SkippedRows(UserWarning):
    """Some rows of a table have a label that is unknown or ambiguous."""


@dataclass
class Rows:
    """A table's usable rows: their ``triples``, and their ``numbers`` from 0 among all its rows."""

    triples: Triples
    numbers: Tensor
    skipped: list[dict[str, Any]]
    notes: list[str]  # On those skipped.

    def warn(self) -> None:
        if self.skipped:
            warnings.warn("\n".join(self.notes), SkippedRows, stacklevel=4)

    def report_in(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Warns of the skipped rows, and lists them all in the result's ``attrs``."""
        if self.skipped:
            frame.attrs["skipped"] = self.skipped
        self.warn()
        return frame


def _is_triple(row: object) -> bool:
    return isinstance(row, list | tuple) and len(row) == 3


def _blanks(graph: KnowledgeGraph, labels: list[list[str]]) -> Tensor:
    """``[3, rows]``. An entity may itself be called "?", so an empty cell comes first."""
    empty, marked = (
        torch.tensor([[label == mark for label in column] for column in labels], device="cpu")
        for mark in ("", "?")
    )
    if ONLY_RELATION not in graph.relation_ids:  # Two columns ask for the relation between them.
        marked[1] |= torch.tensor([label == ONLY_RELATION for label in labels[1]], device="cpu")
    return torch.where(empty.any(0), empty, marked)


def read_rows(
    graph: KnowledgeGraph,
    table: Table,
    options: dict[str, Any],
    *,
    queries: bool = False,
    facts: bool = False,
) -> Rows:
    """Each of some ``queries`` has one ``BLANK``. ``facts`` are checked as a graph's are."""
    if isinstance(table, list | tuple) and all(map(_is_triple, table)):  # No header to look for.
        table = pd.DataFrame(list(table), columns=list(ROLES), dtype=object)
    found = read_triples(table, ReadOptions(**options), facts, blanks=queries)
    if not len(found.rows):
        raise ValueError(f"{found.where} has no rows.")
    labels = [column.to_pylist() for column in found.labels]
    finders = graph.entity_labels, graph.relation_labels, graph.entity_labels
    index = torch.stack([finder.find(column) for finder, column in zip(finders, labels)])
    if queries:
        blank = _blanks(graph, labels)
        for number in (blank.sum(0) != 1).nonzero()[:1, 0].tolist():
            raise ValueError(
                f"{found.where}, {found.place(number)}: a query must leave exactly one of its "
                "head, relation and tail empty, or as '?'."
            )
        index[blank] = BLANK

    usable = (index != -1).all(0)
    skipped: list[dict[str, Any]] = []
    for number in (~usable).nonzero()[:, 0].tolist():
        role = index[:, number].tolist().index(-1)
        problem = finders[role].problem(labels[role][number], len(skipped) < _DESCRIBED_ROWS)
        skipped.append({"query": number, "place": found.place(number), "problem": problem})
    if len(skipped) == len(usable):
        context = f"No row can be used. {found.where}, {found.place(0)}: " if skipped[1:] else ""
        raise ValueError(context + skipped[0]["problem"])
    head, rel, tail = index[:, usable]
    return Rows((head, rel, tail), usable.nonzero()[:, 0], skipped, _describe(skipped, len(usable)))


def _describe(skipped: list[dict[str, Any]], total: int) -> list[str]:
    if not skipped:
        return []
    notes = [f"Skipped {len(skipped):,} of {total:,} rows."]
    notes += [f"{row['place']}: {row['problem']}" for row in skipped[:_DESCRIBED_ROWS]]
    if places := [row["place"] for row in skipped[_DESCRIBED_ROWS:_NUMBERED_ROWS]]:
        more = " and more" if len(skipped) > _NUMBERED_ROWS else ""
        notes.append(f"Likewise {', '.join(places)}{more}.")
    return notes
