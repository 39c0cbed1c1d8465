"""Metrics computed from ranks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.graph import CATEGORIES
from ..data.triples import Triples, pair_keys, select

SIDES = ("tail", "head", "relation")
_Z = 1.96  # For 95%.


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
        rel: Each query's relation; ``r + R`` for a head query, and ``r + 2R`` where the relation is
            what is ranked.
        triple: Each query's triple, by its position in the split.
        graph: The graph.
        triples: The split.
        protocol: How the ranks were found.
        popularity_ranks: The ranks by how often each answer has that relation in training.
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
    triples: Triples
    protocol: dict[str, Any] = field(default_factory=dict)
    popularity_ranks: Tensor | None = None
    caveats: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    subsets: dict[str, Metrics] = field(default_factory=dict)

    # NumPy's sums do not depend on the number of threads, so neither do these.
    @property
    def mrr(self) -> float:
        """The mean of 1 / rank."""
        return float(self.ranks.reciprocal().numpy().mean())

    @property
    def mrr_interval(self) -> tuple[float, float]:
        """A 95% confidence interval: how the MRR would vary with the choice of held-out triples."""
        # Two more pairs at 0 and two at 1 keep it honest for a few, as in Agresti and Coull's.
        pair = self.pair_numbers()
        sums, queries = np.bincount(pair, 1 / self.ranks.numpy()), np.bincount(pair)
        usual = queries.mean()
        sums, queries = np.append(sums, [0, 0, usual, usual]), np.append(queries, [usual] * 4)
        centre = sums.sum() / queries.sum()
        margin = _Z * math.sqrt(np.square(sums - centre * queries).sum()) / queries.sum()
        return float(max(0, centre - margin)), float(min(1, centre + margin))

    def pair_numbers(self) -> np.ndarray:
        """Numbers each query's two entities. An interval counts a pair once, with its queries."""
        head, _, tail = select(self.triples, self.triple)
        pairs = pair_keys(head, tail, self.graph.num_nodes).numpy()
        return np.unique(pairs, return_inverse=True)[1]

    @property
    def popularity_mrr(self) -> float | None:
        """The MRR of the baseline that only counts, under the same protocol."""
        ranks = self.popularity_ranks
        return None if ranks is None else float(ranks.reciprocal().numpy().mean())

    @property
    def queries(self) -> Triples:
        """Each query's entity, relation and answer, as indices."""
        head, _, tail = select(self.triples, self.triple)
        asks_head = self.rel // self.graph.num_relations == SIDES.index("head")
        return tail.where(asks_head, head), self.rel, head.where(asks_head, tail)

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
        by_query = self.ranks[rows], self.rel[rows], self.triple[rows]
        popularity = None if self.popularity_ranks is None else self.popularity_ranks[rows]
        return Metrics(*by_query, self.graph, self.triples, self.protocol, popularity)

    def to_frame(self) -> pd.DataFrame:
        """Returns each query's triple by label and by any name, its ``side`` and its ``rank``."""
        side = np.array(SIDES)[self.rel.numpy() // self.graph.num_relations]
        triples = select(self.triples, self.triple)
        return self.graph.named_frame(triples, side=side, rank=self.ranks.numpy())

    def _grouped(self, group: Tensor, names: list[str]) -> dict[str, Metrics]:
        sizes = group.bincount(minlength=len(names)).tolist()
        members = group.argsort(stable=True).split(sizes)
        return {name: self.subset(rows) for name, rows in zip(names, members) if len(rows)}

    @cached_property
    def by_side(self) -> dict[str, Metrics]:
        """The metrics of the ``"tail"`` and the ``"head"`` queries."""
        return self._grouped(self.rel // self.graph.num_relations, list(SIDES))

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
        """Returns the MRR with its interval and baseline, the mean rank, Hits@k and the queries."""
        hits = {f"hits@{k}": value for k, value in self.hits.items()}
        found = {"mrr": self.mrr, "mean_rank": self.mean_rank, **hits, "queries": len(self.ranks)}
        if self.popularity_ranks is None:  # As in validation during training.
            return found
        low, high = self.mrr_interval
        return found | {"mrr_low": low, "mrr_high": high, "popularity_mrr": self.popularity_mrr}

    def to_dict(self) -> dict[str, Any]:
        """Returns everything but the ranks, ready for JSON."""
        breakdowns = {
            key: {name: part.summary() for name, part in getattr(self, key).items()}
            for key in ("subsets", "by_side", "by_category", "by_relation")
        }
        context = {"protocol": self.protocol, "caveats": self.caveats, "notes": self.notes}
        return {**self.summary(), **context, **breakdowns}

    def __repr__(self) -> str:
        figures = [f"{key}={round(value, 4)}" for key, value in self.summary().items()]
        subsets = [f"MRR, {SUBSETS[name]}: {part.mrr:.4g}" for name, part in self.subsets.items()]
        protocol = [describe_protocol(self.protocol)] if self.protocol else []
        return "\n".join([f"Metrics({', '.join(figures)})", *protocol, *subsets, *self.notes])


def describe_protocol(protocol: Mapping[str, Any]) -> str:
    """Says in one line how some ranks were found, and whether papers find theirs so."""
    side, candidates = protocol["sides"], protocol["candidates"]
    words = [f"{'Filtered' if protocol['filtered'] else 'Raw'} ranks"]
    words.append("both sides" if side == "both" else f"of the {side} alone")
    words.append(f"candidates: {candidates}")
    if "relations" in protocol:
        words.append(f"relations: {', '.join(protocol['relations'])}")
    is_standard = (protocol["filtered"], side, candidates) == (True, "both", "all")
    return ", ".join(words) + ("" if is_standard else " (not the standard protocol)")


def table_row(summary: Mapping[str, Any]) -> dict[str, str]:
    """Words a :meth:`Metrics.summary`. Runs from before format 3 lack two of its figures."""
    is_whole = "mrr_low" in summary
    return {
        "MRR": f"{summary['mrr']:.4f}",
        "95% interval": f"{summary['mrr_low']:.3f}-{summary['mrr_high']:.3f}" if is_whole else "",
        "by popularity": f"{summary['popularity_mrr']:.4f}" if is_whole else "",
        **{f"Hits@{k}": f"{summary[f'hits@{k}']:.4f}" for k in (1, 3, 10)},
        "mean rank": f"{summary['mean_rank']:,.1f}",
        "queries": f"{summary['queries']:,}",
    }


def with_subsets(splits: Mapping[str, dict[str, Any] | None]) -> dict[str, dict[str, Any]]:
    """Takes each split's :meth:`Metrics.to_dict`, and returns a table's rows by their titles."""
    rows = {}
    for split, found in splits.items():
        if found:
            rows[split] = found
            for name, part in found.get("subsets", {}).items():
                rows[f"{split}, {SUBSETS[name]}"] = part
    return rows
