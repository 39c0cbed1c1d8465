"""The training edges in both directions, and the rule for hiding a query's own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .graph import KnowledgeGraph
from .triples import (
    Triples,
    check_range,
    contains,
    distinct,
    inverse_relation,
    pair_keys,
    scramble,
    sorted_unique,
    with_inverses,
)
from .twins import fact_keys, has_twin, twin_groups

# The arguments that the graph decides, unless the user gives them.
HIDING_ARGUMENTS = ("hide_pairs", "hide_twins")
# Evidence is hidden in training if validation has under this fraction of what training suggests.
_RARE = 0.25
_MIN_EXPECTED = 10


class Adjacency(torch.nn.Module):
    """Each entity's distinct typed edges ``start[e]:start[e + 1]``, as buffers.

    Args:
        shuffled: Orders an entity's edges by a hash of each, so that its first few are a random
            sample that no other edge affects. Otherwise they go by relation, then by neighbour.
        hide_pairs: Hides every edge between a training query's two entities, not only its own.
        hide_twins: Hides the edges that state a training query's fact again.
            For both, ``None`` is no, until :meth:`decide` is called.
    """

    start: Tensor
    rel: Tensor
    neighbor: Tensor
    hide_pairs: Tensor
    rel_group: Tensor  # Relations that are hidden together have the same number.
    parallel: Tensor  # Whether an edge's two entities have an edge of another group too.

    def __init__(
        self,
        edge_index: Tensor | None,
        edge_type: Tensor | None,
        num_nodes: int,
        num_relations: int,
        shuffled: bool,
        hide_pairs: bool | None,
        hide_twins: bool | None,
    ) -> None:
        super().__init__()
        if edge_index is None or edge_type is None:
            raise ValueError(
                "This model reads the training graph: build it with from_graph(graph), or pass "
                "edge_index=graph.train.edge_index and edge_type=graph.train.edge_type."
            )
        if edge_type.dim() != 1 or edge_index.shape != (2, len(edge_type)) or not len(edge_type):
            raise ValueError("edge_index must be [2, E] and edge_type [E], with at least one edge.")
        check_range("edge_index", edge_index, num_nodes)
        check_range("edge_type", edge_type, num_relations)
        self.num_nodes, self.num_relations = num_nodes, num_relations

        head, tail = edge_index.cpu().long()
        both_ways = with_inverses(head, edge_type.cpu().long(), tail, num_relations)
        source, rel, neighbor = distinct(both_ways, num_nodes, num_relations)
        if shuffled:
            order = shuffle_within(source, scramble(source, rel, neighbor))
            rel, neighbor = rel[order], neighbor[order]
        self.register_buffer("start", F.pad(source.bincount(minlength=num_nodes).cumsum(0), (1, 0)))
        self.register_buffer("rel", rel.int())
        self.register_buffer("neighbor", neighbor.int())
        self.set_hiding({"hide_pairs": hide_pairs, "hide_twins": hide_twins})

    def set_hiding(self, hiding: dict[str, bool | None]) -> None:
        self.hiding = hiding
        device, span = self.start.device, 2 * self.num_relations
        source, rel, neighbor = self.edges()
        group = torch.arange(span, device="cpu")
        if self.hiding["hide_twins"]:
            group = twin_groups(self.triples(), self.num_nodes, self.num_relations)
        _, pair, edges_of_pair = (source * self.num_nodes + neighbor).unique(
            return_inverse=True, return_counts=True
        )
        groups_of_pair = (sorted_unique(pair * span + group[rel]) // span).bincount()
        self.most_parallel = int(edges_of_pair.max())
        self.register_buffer("rel_group", group.to(device), persistent=False)
        self.register_buffer("parallel", (groups_of_pair[pair] > 1).to(device))
        hide_pairs = torch.tensor(bool(self.hiding["hide_pairs"]), device=device)
        self.register_buffer("hide_pairs", hide_pairs)

    def decide(self, graph: KnowledgeGraph) -> None:
        """Settles what to hide, where the constructor was given ``None``."""
        if None in self.hiding.values():
            self.set_hiding(choose_hiding(graph, **self.hiding))

    def edges(self) -> Triples:
        """Returns every edge as (source, relation, neighbour), on the CPU."""
        source = torch.repeat_interleave(self.start.cpu().diff())
        return source, self.rel.cpu().long(), self.neighbor.cpu().long()

    def triples(self) -> Triples:
        """Returns the edges in their stated direction, on the CPU."""
        source, rel, neighbor = self.edges()
        stated = rel < self.num_relations
        return source[stated], rel[stated], neighbor[stated]

    def hidden(self, edge: Tensor, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        """Returns which edges of ``source`` the training query ``(source, rel, target)`` hides."""
        group = self.rel_group[self.rel[edge]]
        same_fact = group == self.rel_group[rel]
        # A self loop is two entries: the relation and its inverse.
        inverse_group = self.rel_group[inverse_relation(rel, self.num_relations)]
        same_loop = (source == target) & (group == inverse_group)
        return (self.neighbor[edge] == target) & (same_fact | same_loop | self.hide_pairs)


def shuffle_within(source: Tensor, hashes: Tensor) -> Tensor:
    """Returns the order that sorts edges by their source, and each source's by their hash."""
    return (source << 31 | hashes >> 32).argsort(stable=True)


def choose_hiding(
    graph: KnowledgeGraph, hide_pairs: bool | None = None, hide_twins: bool | None = None
) -> dict[str, bool | None]:
    """Hides in training what validation triples lack, so that a model does not come to rely on it.

    Our splits hold twins out together, and FB15k-237's held-out pairs have no training edge at
    all. In WN18RR and CoDEx, held-out triples have such edges as often as training triples do.
    """
    size = graph.num_nodes
    train, valid = (
        distinct(graph.triples("train"), size, graph.num_relations),
        graph.triples("valid"),
    )
    groups = twin_groups(train, size, graph.num_relations)
    facts, fact = fact_keys(train, groups, size).unique(return_inverse=True)

    if hide_twins is None:
        twin_in_training = contains(facts, fact_keys(valid, groups, size))
        could_have_twin = has_twin(groups)[valid[1]]
        rare = int(twin_in_training[could_have_twin].sum()) <= _RARE * int(could_have_twin.sum())
        hide_twins = len(facts) < len(fact) and rare

    if hide_pairs is None:
        pairs = pair_keys(train[0], train[2], size)
        if hide_twins:
            pairs = torch.empty_like(facts).scatter_(0, fact, pairs)  # One for each fact.
        joined, edges = pairs.unique(return_counts=True)
        expected = float(edges[edges > 1].sum() / edges.sum()) * len(valid[0])
        found = int(contains(joined, pair_keys(valid[0], valid[2], size)).sum())
        hide_pairs = expected >= _MIN_EXPECTED and found < _RARE * expected
    return {"hide_pairs": hide_pairs, "hide_twins": hide_twins}
