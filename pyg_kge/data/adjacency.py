"""The training edges in both directions, and the rule for hiding a query's own."""

import torch
from torch import Tensor

from .graph import KnowledgeGraph
from .triples import Triples, check_range, contains, pack, scramble, sorted_unique, unpack, with_inverses


class Adjacency(torch.nn.Module):
    """Each entity's distinct typed edges ``start[e]:start[e + 1]``, as buffers.

    Args:
        shuffled: Orders an entity's edges by a hash of each, so that its first few are a random sample
            that no other edge affects. Otherwise they are ordered by relation.
        hide_pairs: Hides every edge between a training query's two entities, not only its own.
            ``None`` is no, until ``fit`` decides.
    """

    start: Tensor
    rel: Tensor
    neighbor: Tensor
    parallel: Tensor
    hide_pairs: Tensor

    def __init__(
        self,
        edge_index: Tensor | None,
        edge_type: Tensor | None,
        num_nodes: int,
        num_relations: int,
        shuffled: bool,
        hide_pairs: bool | None,
    ) -> None:
        super().__init__()
        if edge_index is None or edge_type is None:
            raise ValueError(
                "This model reads the training graph: pass edge_index=graph.train.edge_index and "
                "edge_type=graph.train.edge_type."
            )
        if edge_type.dim() != 1 or edge_index.shape != (2, len(edge_type)) or not len(edge_type):
            raise ValueError("edge_index must be [2, E] and edge_type [E], with at least one edge.")
        check_range("edge_index", edge_index, num_nodes)
        check_range("edge_type", edge_type, num_relations)
        self.num_nodes, self.num_relations = num_nodes, num_relations
        (head, tail), rel = edge_index.cpu().long(), edge_type.cpu().long()
        keys = sorted_unique(pack(*with_inverses(head, rel, tail, num_relations), num_nodes, num_relations))
        source, rel, neighbor = unpack(keys, num_nodes, num_relations)
        if shuffled:
            order = (source << 31 | scramble(source, rel, neighbor) >> 32).argsort(stable=True)
            rel, neighbor = rel[order], neighbor[order]
        _, pair, edges = (source * num_nodes + neighbor).unique(return_inverse=True, return_counts=True)
        self.most_parallel = int(edges.max())
        self.register_buffer("start", torch.nn.functional.pad(source.bincount(minlength=num_nodes).cumsum(0), (1, 0)))
        self.register_buffer("rel", rel.int())
        self.register_buffer("neighbor", neighbor.int())
        self.register_buffer("parallel", edges[pair] > 1)
        self.register_buffer("hide_pairs", torch.tensor(bool(hide_pairs), device="cpu"))
        self.undecided = hide_pairs is None

    def triples(self) -> Triples:
        """Returns the edges in their stated direction."""
        rel, neighbor = self.rel.cpu().long(), self.neighbor.cpu().long()
        stated = rel < self.num_relations
        return torch.repeat_interleave(self.start.cpu().diff())[stated], rel[stated], neighbor[stated]

    def hidden(self, edge: Tensor, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        """Returns which of a source's edges exist only through the training triple ``(source, rel, target)``."""
        edge_rel = self.rel[edge]
        # A self loop is two entries: the relation and its inverse.
        mirror = (source == target) & ((edge_rel - rel).abs() == self.num_relations)
        return (self.neighbor[edge] == target) & ((edge_rel == rel) | mirror | self.hide_pairs)


def should_hide_pairs(graph: KnowledgeGraph) -> bool:
    """Whether a second edge between a triple's entities is far commoner in training than in validation.

    Where it is (FB15k-237 removed such pairs from its held-out splits), a model must not learn to rely on it.
    """

    def pairs(split: str) -> Tensor:
        head, _, tail = graph.triples(split)
        return torch.minimum(head, tail) * graph.num_nodes + torch.maximum(head, tail)

    train, edges = pairs("train").unique(return_counts=True)
    expected = float(edges[edges > 1].sum() / edges.sum()) * graph.valid.num_edges
    return expected >= 10 and int(contains(train, pairs("valid")).sum()) < expected / 4
