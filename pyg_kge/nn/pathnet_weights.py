"""The path network's parameters, and what it reads from the graph."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Linear, ModuleList, Parameter, init

from ..data.adjacency import Adjacency
from ..data.hidden_edges import EdgesByPair
from ..data.profiles import Profiles
from ..data.triples import inverse_relation, pack
from .base import Q
from .graph_model import GraphModel
from .pathnet_profiles import SHIFT_SCALE, BatchProfiles, ProfileEncoder

# A sender is a hub if its edges would take more than this fraction of the budget.
HUB_FRACTION = 1 / 12
# A score is a sum of many terms, so each must start small and move slowly.
_READOUT_SCALE = 0.3


class LayerVectors(NamedTuple):
    """What one layer knows of each query, all ``[B, d]``."""

    readout: Tensor
    shift: Tensor
    second_readout: Tensor


class QueryVectors(NamedTuple):
    base: Tensor
    start: Tensor
    layers: list[LayerVectors]


def _within(wanted: Tensor, budget: Tensor | int) -> Tensor:
    """Grants each row's requests in order, until its budget is spent."""
    return F.pad(wanted.cumsum(1).clamp(max=budget), (1, 0)).diff(dim=1)


class PathNetWeights(GraphModel[Q]):
    """See :class:`PathNet` for the arguments."""

    relation_parameters = ("rel_emb", "query_emb", "edge_emb", "profile_emb")
    shared_parameters = ("to_itself", "profile_encoder", "query_lin", "lins", "norms")

    facts: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 32,
        edge_index: Tensor | None = None,
        edge_type: Tensor | None = None,
        num_layers: int = 4,
        num_senders: int = 64,
        edge_budget: int = 2000,
        hide_pairs: bool | None = None,
        hide_twins: bool | None = None,
        popularity_prior: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations)
        if min(num_layers, num_senders, edge_budget) < 1:
            raise ValueError("num_layers, num_senders and edge_budget must each be at least 1.")
        self.hidden_channels, self.num_layers = hidden_channels, num_layers
        self.num_senders, self.edge_budget = num_senders, edge_budget
        self.popularity_prior = popularity_prior
        sizes = num_nodes, num_relations
        self.adjacency = Adjacency(edge_index, edge_type, *sizes, True, hide_pairs, hide_twins)
        self.pairs = EdgesByPair(self.adjacency)
        facts = pack(*self.adjacency.edges(), *sizes).sort().values
        self.register_buffer("facts", facts, persistent=False)

        d, span = hidden_channels, 2 * num_relations
        self.profile_emb = Parameter(torch.empty(span, 2 * d))
        self.profile_encoder = ProfileEncoder(Profiles(self.adjacency), d)
        self.rel_emb = Embedding(span, d)
        all_vectors = (3 + len(LayerVectors._fields) * num_layers) * d
        self.query_emb, self.query_lin = Embedding(span, all_vectors), Linear(d, all_vectors)
        self.edge_emb = Parameter(torch.empty(span, num_layers, d))
        self.to_itself = Parameter(torch.empty(1, num_layers, d))
        self.lins = ModuleList(Linear(d, d) for _ in range(num_layers))
        self.norms = ModuleList(LayerNorm(d) for _ in range(num_layers))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, Linear | LayerNorm | ProfileEncoder):
                module.reset_parameters()
        init.normal_(self.profile_emb, std=0.3)
        init.normal_(self.rel_emb.weight, std=0.5)
        init.zeros_(self.query_emb.weight)
        # With a mean above 0, a path counts even before its relations are told apart.
        init.normal_(self.edge_emb, mean=0.5, std=0.5)
        init.ones_(self.to_itself)

    def visible_graph(
        self, head: Tensor, rel: Tensor, target: Tensor | None
    ) -> tuple[Tensor, BatchProfiles]:
        """Returns each query's hidden edges ``[B, ?]``, and the profiles without them."""
        encoder = self.profile_encoder
        if target is None:
            ends = hidden = head.new_empty(len(head), 0)
            counts = head.new_empty(0, 2 * self.num_relations)
        else:
            ends = torch.stack([head, target], 1)
            by_end = self.pairs.hidden_both_ways(self.adjacency, head, rel, target)
            edges, counts = by_end.flatten(0, 1), encoder.profiles.counts(ends.flatten())
            counts.scatter_add_(1, self.adjacency.rel[edges].long(), -(edges >= 0).long())
            by_end[:, 1].masked_fill_((head == target)[:, None], -1)  # Or a loop's count twice.
            hidden = by_end.flatten(1)
        reach = len(head) * self.edge_budget
        return hidden, BatchProfiles(encoder, self.profile_emb, reach, ends, counts)

    def query_vectors(self, head: Tensor, rel: Tensor, profiles: BatchProfiles) -> QueryVectors:
        """Each is the sum of a vector for the relation, and of one that also reads the source."""
        table, row = profiles.look_up(head[:, None])
        relation = self.rel_emb(rel)
        context = (relation + F.embedding(row[:, 0], table.shifts) / SHIFT_SCALE).relu()
        vectors = self.query_emb(rel) + self.query_lin(context)
        base, rest = vectors.tensor_split([2 * self.hidden_channels], 1)
        if self.popularity_prior:
            # The vector that each earlier answer to this relation has in its profile.
            base = base + F.embedding(inverse_relation(rel, self.num_relations), self.profile_emb)
        start, *others = rest.split(self.hidden_channels, 1)
        layers = [
            LayerVectors(_READOUT_SCALE * readout, shift, _READOUT_SCALE * second)
            for readout, shift, second in zip(others[::3], others[1::3], others[2::3])
        ]
        return QueryVectors(_READOUT_SCALE * base, relation + start, layers)

    def quota(self, senders: Tensor, hidden: Tensor) -> Tensor:
        """Returns how many edges each sender may use. The best go first, but hubs go last."""
        start = self.adjacency.start
        first, stop = start[senders], start[(senders + 1).clamp(max=self.num_nodes)]
        is_own = (first[..., None] <= hidden[:, None]) & (hidden[:, None] < stop[..., None])
        degree = stop - first - is_own.sum(2)
        granted = _within(degree * (degree <= HUB_FRACTION * self.edge_budget), self.edge_budget)
        return granted + _within(degree - granted, self.edge_budget - granted.sum(1, keepdim=True))
