"""The answers that a graph already holds."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..data.triples import Triples, expand_ranges, invert, select, sorted_unique

_CHUNK = 2**20


def _both_ways(graph: KnowledgeGraph, parts: list[Triples]) -> Iterator[Triples]:
    """Yields the triples and their inverses, a chunk at a time to bound the memory."""
    for triples in parts:
        for start in range(0, len(triples[0]), _CHUNK):
            chunk = select(triples, slice(start, start + _CHUNK))
            yield chunk
            yield invert(*chunk, graph.num_relations)


class KnownAnswers:
    """The answers to tail queries, inverse ones included.

    Given ``sources``, it keeps only the queries about those entities. ``more`` triples count as
    known too.
    """

    def __init__(
        self,
        graph: KnowledgeGraph,
        sources: Tensor | None = None,
        splits: tuple[str, ...] = SPLITS,
        more: Triples | None = None,
    ) -> None:
        self.graph = graph
        wanted = torch.full((graph.num_nodes,), sources is None, device="cpu")
        if sources is not None:
            wanted[sources.cpu()] = True
        facts = [graph.triples(split) for split in splits] + ([more] if more else [])
        parts = [graph.keys(one).masked_select(wanted[one[0]]) for one in _both_ways(graph, facts)]
        self.keys = sorted_unique(torch.cat(parts))
        self.answers = self.keys % graph.num_nodes

    def first_keys(self, source: Tensor, rel: Tensor) -> Tensor:
        """Returns each query's key with entity 0. Its key with entity e is e more."""
        return self.graph.keys((source, rel, torch.zeros_like(source)))

    def ranges(self, source: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Query ``i``'s answers are ``self.answers[start[i]:stop[i]]``."""
        first = self.first_keys(source, rel)
        stop = torch.searchsorted(self.keys, first + self.graph.num_nodes)
        return torch.searchsorted(self.keys, first), stop

    def entries(self, source: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Lists the queries' answers, as (query, entity)."""
        query, position = expand_ranges(*self.ranges(source, rel))
        return query, self.answers[position]
