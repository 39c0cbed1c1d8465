"""Triples and queries that a user gives by label."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.io.layout import ROLES, ReadOptions
from ..data.io.reading import read_triples
from ..data.triples import Triples

# A file or a DataFrame, read as a graph's triples are; or (head, relation, tail) rows.
Table: TypeAlias = str | os.PathLike | pd.DataFrame | Sequence[Sequence[str | None]]


def _read_labels(table: Table, options: dict[str, Any], blanks: bool) -> list[list[str]]:
    if isinstance(table, str | os.PathLike):
        source = Path(table).expanduser()
    elif isinstance(table, pd.DataFrame):
        source = table
    else:
        source = pd.DataFrame(list(table), columns=list(ROLES))
    found = read_triples(source, ReadOptions(**options), blanks)
    if not len(found.table):
        raise ValueError(f"{found.where} has no rows.")
    return [column.to_pylist() for column in found.table.columns]


def index_triples(graph: KnowledgeGraph, table: Table, options: dict[str, Any]) -> Triples:
    heads, relations, tails = _read_labels(table, options, blanks=False)
    return graph.entity_index(heads), graph.relation_index(relations), graph.entity_index(tails)


def index_queries(
    graph: KnowledgeGraph, table: Table, options: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Returns each row's known entity, and its relation: the inverse where the head is asked."""
    heads, relations, tails = _read_labels(table, options, blanks=True)
    sources, asks_head = [], []
    for number, (head, tail) in enumerate(zip(heads, tails), 1):
        # An entity may itself be called "?", so an empty cell comes first.
        blank = "" if "" in (head, tail) else "?"
        if (head == blank) == (tail == blank):
            raise ValueError(
                f"Query {number} must leave exactly one of its head and tail empty, or as '?'."
            )
        sources.append(tail if head == blank else head)
        asks_head.append(head == blank)
    inverse = torch.tensor(asks_head, device="cpu") * graph.num_relations
    return graph.entity_index(sources), graph.relation_index(relations) + inverse
