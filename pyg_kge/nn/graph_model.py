"""What models that read the training graph have in common."""

from typing import Any, Self

from ..data import KnowledgeGraph
from ..data.adjacency import HIDING_ARGUMENTS, choose_hiding
from ..data.provenance import adjacencies
from .base import Q, Scorer


class GraphModel(Scorer[Q]):
    """Its constructor takes ``edge_index``, ``edge_type``, ``hide_pairs`` and ``hide_twins``."""

    @classmethod
    def from_graph(cls, graph: KnowledgeGraph, **arguments: Any) -> Self:
        """Builds a model on a graph's training triples, and decides what training must hide."""
        hiding = {name: arguments.get(name) for name in HIDING_ARGUMENTS}
        if None in hiding.values():
            hiding = choose_hiding(graph, **hiding)
        edges = {"edge_index": graph.train.edge_index, "edge_type": graph.train.edge_type}
        return super().from_graph(graph, **(arguments | edges | hiding))

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | adjacencies(self)[0].hiding
