"""RiQ-KGC's parameters and inputs, which its equations and its packed form both read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Parameter, init

from ..data import KnowledgeGraph
from ..data.adjacency import Adjacency
from ..data.hops import SAMPLERS
from ..data.neighborhoods import FarHops, Neighborhoods
from . import quaternion
from .base import Q, QueryModel
from .graph_model import GraphModel
from .packing import NeighborCounts
from .transformer import Transformer

# The extensions act on scores directly, so they must move faster than the Transformers' weights.
_SHORTCUT_SCALE, _LOOP_SCALE, _HOP_SCALE = 25, 10, 3
_LARGEST_HOP = 2000
_DEVIATION, _PAPER_WIDTH = 0.02, 320


class Components(NamedTuple):
    """The parts of the model that an ablation keeps."""

    first_hop: bool = True
    far_hops: bool = True
    instantiation: bool = True
    rotation: bool = True


ABLATIONS = {
    None: Components(),
    "w/o-allN": Components(first_hop=False, far_hops=False),
    "w/o-234N": Components(far_hops=False),
    "w/o-Q": Components(far_hops=False, instantiation=False, rotation=False),
    "w/o-R": Components(far_hops=False, instantiation=False),
}


class RiQWeights(GraphModel[Q], QueryModel[Q]):
    """See :class:`RiQKGC` for the arguments."""

    relation_parameters = ("rel_emb", "loop_bias", "shortcut", "hop_bias")
    shared_parameters = (
        *("instantiation", "pair_encoder", "decoder", "output"),
        *("instantiation_types", "pair_types", "decoder_types", "mask_token"),
    )

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 320,
        edge_index: Tensor | None = None,
        edge_type: Tensor | None = None,
        layers: Sequence[int] = (3, 3, 6),
        heads: int = 8,
        feed_forward: int | None = None,
        num_neighbors: int = 40,
        neighbor_dropout: float = 0.3,
        hop_sizes: Sequence[int] = (50, 150, 500),
        dropout: float = 0.1,
        embedding_dropout: float = 0.6,
        source_noise: Sequence[float] = (0.5, 0.0, 0.0),
        recovery_weight: float = 0.8,
        normalize: bool = False,
        loop_bias: bool = False,
        shortcut: bool = False,
        ablation: str | None = None,
        sampler: str | None = "powers",
        hide_pairs: bool | None = None,
        sparse: bool = False,
        hide_twins: bool | None = None,
        route_dropout: float = 0.0,
        output_penalty: float = 0.0,
        hop_bias: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.layers, self.heads, self.feed_forward = list(layers), heads, feed_forward
        self.num_neighbors, self.neighbor_dropout = num_neighbors, neighbor_dropout
        self.hop_sizes, self.sampler, self.route_dropout = list(hop_sizes), sampler, route_dropout
        self.dropout, self.embedding_dropout = dropout, embedding_dropout
        self.source_noise, self.recovery_weight = list(source_noise), recovery_weight
        self.normalize, self.ablation, self.output_penalty = normalize, ablation, output_penalty
        self._check_arguments(sparse)
        self.uses = ABLATIONS[ablation]

        sizes = num_nodes, num_relations
        adjacency = Adjacency(edge_index, edge_type, *sizes, True, hide_pairs, hide_twins)
        self.neighborhoods = Neighborhoods(
            adjacency, hop_sizes if self.uses.far_hops else (), sampler
        )
        self.first_hop_size = num_neighbors if self.uses.first_hop else 0
        degree = adjacency.start.diff()
        self.neighbor_counts = NeighborCounts.measure(degree, self.first_hop_size, neighbor_dropout)

        def transformer(depth: int, hidden_dropout: float = 0.0) -> Transformer:
            width = feed_forward or 4 * hidden_channels
            return Transformer(hidden_channels, heads, width, depth, dropout, hidden_dropout)

        def vectors(*count: int) -> Parameter:
            return Parameter(torch.empty(*count, hidden_channels))

        if self.uses.instantiation:
            self.instantiation = transformer(layers[0])  # T_r
            self.instantiation_types = vectors(7)  # One for each kind of token.
        self.pair_encoder, self.pair_types = transformer(layers[1]), vectors(3)  # T_n
        self.decoder, self.decoder_types = transformer(layers[2], dropout), vectors(6)  # T_m
        self.output = Linear(hidden_channels, hidden_channels)
        self.mask_token = vectors()
        self.loop_bias = Parameter(torch.empty(2 * num_relations)) if loop_bias else None
        self.shortcut = vectors(2 * num_relations) if shortcut else None
        self.hop_bias = Parameter(torch.empty(2 * num_relations, 3)) if hop_bias else None
        self.reset_parameters()

    def _check_arguments(self, sparse: bool) -> None:
        dimension = self.hidden_channels
        if sparse:
            raise ValueError(
                "RiQKGC does not support sparse=True. "
                "On a large graph, set negatives for a sampled softmax."
            )
        if dimension % 4:
            raise ValueError(
                f"hidden_channels ({dimension}) must be divisible by 4, for quaternions."
            )
        if self.heads < 1 or dimension % self.heads:
            raise ValueError(f"hidden_channels must be divisible by heads ({self.heads}).")
        if len(self.layers) != 3 or min(self.layers) < 1:
            raise ValueError("layers takes three depths of at least 1.")
        if len(self.hop_sizes) != 3 or not all(0 <= n <= _LARGEST_HOP for n in self.hop_sizes):
            raise ValueError(f"hop_sizes takes three sizes from 0 to {_LARGEST_HOP:,}.")
        if self.num_neighbors < 0:
            raise ValueError("num_neighbors cannot be negative.")
        if len(self.source_noise) != 3 or sum(self.source_noise) > 1:
            raise ValueError("source_noise takes three fractions that sum to at most 1.")
        if self.ablation not in ABLATIONS:
            names = ", ".join(map(str, ABLATIONS))
            raise ValueError(f"Unknown ablation {self.ablation!r}: use {names}.")
        if self.sampler not in (None, *SAMPLERS):
            raise ValueError(f"Unknown sampler {self.sampler!r}: use {' or '.join(SAMPLERS)}.")

    def reset_parameters(self) -> None:
        # HittER's deviation suits its width. Narrower layers would pass on so little of a
        # neighbour that training stalls, so they start at the deviation that keeps a vector's size.
        is_narrow = self.hidden_channels < _PAPER_WIDTH
        layer_deviation = self.hidden_channels**-0.5 if is_narrow else _DEVIATION
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "bias":
                    init.zeros_(parameter)
                elif isinstance(module, LayerNorm):
                    init.ones_(parameter)
                else:
                    is_layer = isinstance(module, Linear)
                    init.normal_(parameter, std=layer_deviation if is_layer else _DEVIATION)

    @classmethod
    def for_weights(
        cls, graph: KnowledgeGraph, weights: Mapping[str, Tensor], **arguments: Any
    ) -> Self:
        model = cls.from_graph(graph, **(arguments | {"sampler": None}))
        model.sampler = arguments.get("sampler", SAMPLERS[0])
        return model

    def arguments(self) -> dict[str, Any]:
        extensions = "loop_bias", "shortcut", "hop_bias"
        return super().arguments() | {name: getattr(self, name) is not None for name in extensions}

    def noisy_source(self, e_s: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the sources as the whole model sees them, and which rows must recover theirs."""
        masked, replaced, kept = self.source_noise
        draw = torch.rand(len(e_s), 1, device=e_s.device)
        other = self.node_emb(torch.randint(self.num_nodes, (len(e_s),), device=e_s.device))
        shown = torch.where(draw < masked + replaced, other.detach(), e_s)
        shown = torch.where(draw < masked, self.mask_token, shown)
        return shown, draw[:, 0] < masked + replaced + kept

    def first_hop(self, head: Tensor, rel: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns edges ``[B, ?]`` of the adjacency, and which of them the queries use."""
        count, drawn = self.first_hop_size, self.training
        edge, live = self.neighborhoods.first_hop(head, rel, target, count, drawn)
        if self.training and self.neighbor_dropout:
            live &= torch.rand(live.shape, device=live.device) >= self.neighbor_dropout
        return edge, live

    def far_hops(self, head: Tensor, rel: Tensor, target: Tensor | None) -> FarHops:
        rate = self.route_dropout if self.training else 0.0
        return self.neighborhoods.far_hops(head, rel, target, rate)

    # Our extensions. Without them, these are the paper's product, its e_o, and nothing.

    def rotate(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Returns the Hamilton product, with ``normalize`` by unit quaternions."""
        turn = quaternion.normalize(relation) if self.normalize else relation
        return quaternion.hamilton(entity, turn)

    def with_shortcut(self, e_o: Tensor, e_s: Tensor, rel: Tensor) -> Tensor:
        """Adds one more rotation of the source, if the model has ``shortcut``."""
        if self.shortcut is None:
            return e_o
        return e_o + quaternion.hamilton(e_s, _SHORTCUT_SCALE * self.shortcut.index_select(0, rel))

    def hop_scores(self, rel: Tensor, live: Tensor) -> Tensor:
        """Returns what each entry of hops 2 to 4 adds to its entity's score, like ``live``."""
        if self.hop_bias is None or not self.uses.far_hops:
            return self.mask_token.new_zeros(live.shape)
        by_hop = _HOP_SCALE * self.hop_bias.index_select(0, rel)
        hops = zip(by_hop.split(1, 1), live.split(self.hop_sizes, 1))
        return torch.cat([bias * entries for bias, entries in hops], 1)

    def loop_scores(self, rel: Tensor) -> Tensor:
        """Returns what each query adds to the score of its own entity, ``[B]``."""
        if self.loop_bias is None:
            return self.mask_token.new_zeros(len(rel))
        return _LOOP_SCALE * self.loop_bias.gather(0, rel)
