"""The answers that a graph already holds."""

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..data.triples import Triples, invert, select, sorted_unique

_CHUNK = 2**20


def _chunks(graph: KnowledgeGraph, splits: tuple[str, ...]) -> list[Triples]:
    return [
        select(triples, slice(start, start + _CHUNK))
        for triples in map(graph.triples, splits)
        for start in range(0, len(triples[0]), _CHUNK)
    ]


class KnownAnswers:
    """The answers to tail queries, inverse ones included.

    Given ``sources``, it keeps only queries about those entities, which a few queries on a large graph need.
    """

    def __init__(self, graph: KnowledgeGraph, sources: Tensor | None = None, splits: tuple[str, ...] = SPLITS) -> None:
        self.graph = graph
        wanted = torch.full((graph.num_nodes,), sources is None, device="cpu")
        if sources is not None:
            wanted[sources.cpu()] = True
        parts = []
        for chunk in _chunks(graph, splits):
            for triples in (chunk, invert(*chunk, graph.num_relations)):
                parts.append(graph.keys(triples).masked_select(wanted[triples[0]]))
        self.keys = sorted_unique(torch.cat(parts))
        self.answers = self.keys % graph.num_nodes

    def ranges(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Query ``i``'s answers are ``self.answers[start[i]:stop[i]]``."""
        first = self.graph.keys((head, rel, torch.zeros_like(head)))
        return torch.searchsorted(self.keys, first), torch.searchsorted(self.keys, first + self.graph.num_nodes)


def seen_answers(graph: KnowledgeGraph, rel: int) -> Tensor:
    """Returns the entities that answer this relation, or inverse relation, in training."""
    head, rels, tail = graph.triples("train")
    return sorted_unique((tail if rel < graph.num_relations else head)[rels == rel % graph.num_relations])
