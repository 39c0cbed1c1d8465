"""Metrics computed from ranks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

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


# Parts of a split whose metrics stand beside the total, wherever they are not the whole of it.
SUBSETS = {
    "no_shared_edge": "ends share no edge",
    "seen_entities": "without unseen entities",
}


@dataclass(eq=False, repr=False)
class Metrics:
    """The ranks of a split's queries, and their summaries. :func:`evaluate` returns one.

    Args:
        ranks: From 1, with ties averaged: the split's tail queries in order, then its head queries.
        rel: Each query's relation; ``r + R`` for a head query.
        triple: Each query's triple, by its position in the split.
        graph: The graph.
        protocol: How the ranks were found.
        caveats: Counts of what makes the split easy or hard.
        notes: The same in words.
        subsets: The metrics of ``"no_shared_edge"``, the triples whose ends no training edge joins,
            and of ``"seen_entities"``, those without an entity unseen in training.

    Example:
        >>> graph = datasets.load("example")
        >>> metrics = evaluate(CoPE.from_graph(graph, hidden_channels=16), graph)
        >>> 0 < metrics.by_side["head"].mrr < 1
        True
    """

    ranks: Tensor
    rel: Tensor
    triple: Tensor
    graph: KnowledgeGraph
    protocol: dict[str, Any]
    caveats: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    subsets: dict[str, Metrics] = field(default_factory=dict)

    # NumPy's sums do not depend on the number of threads, so neither do these.
    @property
    def mrr(self) -> float:
        """The mean of 1 / rank."""
        return float(self.ranks.reciprocal().numpy().mean())

    @property
    def mean_rank(self) -> float:
        """The mean rank, from 1."""
        return float(self.ranks.numpy().mean())

    @property
    def hits(self) -> Hits:
        """``hits[k]`` is the fraction of ranks up to k."""
        return Hits(self.ranks)

    def subset(self, rows: Tensor) -> Metrics:
        """Returns the metrics of some of the queries."""
        return Metrics(
            self.ranks[rows], self.rel[rows], self.triple[rows], self.graph, self.protocol
        )

    def _grouped(self, group: Tensor, names: list[str]) -> dict[str, Metrics]:
        sizes = group.bincount(minlength=len(names)).tolist()
        members = group.argsort(stable=True).split(sizes)
        return {name: self.subset(rows) for name, rows in zip(names, members) if len(rows)}

    @cached_property
    def by_side(self) -> dict[str, Metrics]:
        """The metrics of the ``"tail"`` and the ``"head"`` queries."""
        return self._grouped(self.rel // self.graph.num_relations, ["tail", "head"])

    @cached_property
    def by_relation(self) -> dict[str, Metrics]:
        """The metrics of each relation, by label."""
        return self._grouped(self.rel % self.graph.num_relations, self.graph.relations)

    @cached_property
    def by_category(self) -> dict[str, Metrics]:
        """The metrics of the 1-1, 1-n, n-1 and n-n relations."""
        category = self.rel.new_tensor([CATEGORIES.index(name) for name in self.graph.categories])
        return self._grouped(category[self.rel % self.graph.num_relations], list(CATEGORIES))

    def summary(self) -> dict[str, Any]:
        """Returns the MRR, the mean rank, Hits@1, 3 and 10, and the number of queries."""
        hits = {f"hits@{k}": value for k, value in self.hits.items()}
        return {"mrr": self.mrr, "mean_rank": self.mean_rank, **hits, "queries": len(self.ranks)}

    def to_dict(self) -> dict[str, Any]:
        """Returns everything but the ranks, ready for JSON."""
        breakdowns = {
            key: {name: part.summary() for name, part in getattr(self, key).items()}
            for key in ("subsets", "by_side", "by_category", "by_relation")
        }
        context = {"protocol": self.protocol, "caveats": self.caveats, "notes": self.notes}
        return {**self.summary(), **context, **breakdowns}

    def __repr__(self) -> str:
        figures = [
            f"{key}={value:.4g}" for key, value in self.summary().items() if key != "queries"
        ]
        subsets = [f"MRR, {SUBSETS[name]}: {part.mrr:.4g}" for name, part in self.subsets.items()]
        return "\n".join([f"Metrics({', '.join(figures)})", *subsets, *self.notes])


def with_subsets(splits: Mapping[str, dict[str, Any] | None]) -> dict[str, dict[str, Any]]:
    """Takes each split's :meth:`Metrics.to_dict`, and returns a table's rows by their titles."""
    rows = {}
    for split, found in splits.items():
        if found:
            rows[split] = found
            for name, part in found.get("subsets", {}).items():
                rows[f"{split}, {SUBSETS[name]}"] = part
    return rows
