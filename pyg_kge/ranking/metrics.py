"""Metrics computed from ranks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.graph import CATEGORIES


class Hits(Mapping[int, float]):
    """``hits[k]`` for any k. Iterating gives the usual 1, 3 and 10."""

    def __init__(self, ranks: Tensor) -> None:
        self.ranks = ranks

    def __getitem__(self, k: int) -> float:
        return int((self.ranks <= k).sum()) / len(self.ranks)

    def __iter__(self) -> Iterator[int]:
        return iter((1, 3, 10))

    def __len__(self) -> int:
        return 3

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(eq=False, repr=False)
class Metrics:
    """The ranks of a split's queries, and their summaries.

    Attributes:
        ranks: From 1, with ties averaged: the split's tail queries in its order, then its head queries.
        rel: Each query's relation; ``r + R`` for a head query.
        caveats: Counts of what makes the split easy or hard, which ``notes`` puts in words.
    """

    ranks: Tensor
    rel: Tensor
    graph: KnowledgeGraph
    protocol: dict[str, Any]
    caveats: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    # NumPy's sums do not depend on the number of threads, so neither do these.
    @property
    def mrr(self) -> float:
        return float(self.ranks.reciprocal().numpy().mean())

    @property
    def mean_rank(self) -> float:
        return float(self.ranks.numpy().mean())

    @property
    def hits(self) -> Hits:
        return Hits(self.ranks)

    def _grouped(self, group: Tensor, names: list[str]) -> dict[str, Metrics]:
        members = group.argsort(stable=True).split(group.bincount(minlength=len(names)).tolist())
        return {
            name: replace(self, ranks=self.ranks[rows], rel=self.rel[rows], caveats={}, notes=[])
            for name, rows in zip(names, members)
            if len(rows)
        }

    @cached_property
    def by_side(self) -> dict[str, Metrics]:
        return self._grouped(self.rel // self.graph.num_relations, ["tail", "head"])

    @cached_property
    def by_relation(self) -> dict[str, Metrics]:
        return self._grouped(self.rel % self.graph.num_relations, self.graph.relations)

    @cached_property
    def by_category(self) -> dict[str, Metrics]:
        category = torch.tensor([CATEGORIES.index(name) for name in self.graph.categories], device="cpu")
        return self._grouped(category[self.rel % self.graph.num_relations], list(CATEGORIES))

    def summary(self) -> dict[str, Any]:
        hits = {f"hits@{k}": value for k, value in self.hits.items()}
        return {"mrr": self.mrr, "mean_rank": self.mean_rank, **hits, "queries": len(self.ranks)}

    def to_dict(self) -> dict[str, Any]:
        """Returns everything but the ranks, ready for JSON."""
        breakdowns = {
            key: {name: part.summary() for name, part in getattr(self, key).items()}
            for key in ("by_side", "by_category", "by_relation")
        }
        context = {"protocol": self.protocol, "caveats": self.caveats, "notes": self.notes}
        return {**self.summary(), **context, **breakdowns}

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={value:.4g}" for key, value in self.summary().items() if key != "queries")
        return "\n".join([f"Metrics({figures})", *self.notes])
