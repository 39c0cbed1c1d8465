"""RiQ-KGC: quaternion rotation by relations instantiated from multi-hop neighbourhoods."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Linear, Parameter
from torch_geometric.utils import scatter

from ..data.adjacency import Adjacency
from ..data.neighborhoods import SAMPLERS, Neighborhoods
from . import quaternion
from .base import Candidates, Query, QueryModel, inner, rows
from .kernels.dropout import dropout
from .objective import Objective
from .transformer import PackedEncoder, apply

ABLATIONS = (None, "w/o-allN", "w/o-234N", "w/o-Q", "w/o-R")
_REMEMBERED_NUMBERS = 2**27
# Queries times width, for one pass of the Transformers. A CPU wants the activations to stay in its cache.
_CPU_PASS, _ACCELERATOR_PASS = 2**14, 2**18
# The extensions act on scores directly, so they must move faster than the Transformers' small weights.
_SHORTCUT_SCALE, _LOOP_SCALE = 25, 10


class RiQKGC(QueryModel):
    r"""RiQ-KGC (relation instantiation in quaternion space), by default at its paper's size for FB15k-237.

    .. math::
        M_q = e_s \otimes [e_r, T_r(e_s, e_r, \text{hops 2 to 4})], \quad
        \phi = \langle W\, T_m(T_n(\text{source}, \text{first hop}), M_q) + b,\ e_i \rangle

    Args:
        edge_index, edge_type: The training triples, and no others.
        layers: The depths of :math:`T_r`, :math:`T_n` and :math:`T_m`.
        feed_forward: The hidden width of each layer; ``4 * hidden_channels`` by default.
        num_neighbors: First-hop neighbours a query, of which training drops the share ``neighbor_dropout``.
        hop_sizes: Entities sampled from hops 2, 3 and 4.
        embedding_dropout: Dropout on :math:`T_n`'s inputs and on the candidates.
        source_noise: How often training masks the source in :math:`T_n`, replaces it, or keeps it but still
            recovers it. Recovery adds to the loss with ``recovery_weight``.
        normalize: Not in the paper: rotates by unit quaternions.
        loop_bias: Not in the paper: a per-relation bias for ``tail == head``.
        shortcut: Not in the paper: adds one more rotation of the source straight to the output.
        ablation: ``"w/o-allN"``, ``"w/o-234N"``, ``"w/o-Q"`` or ``"w/o-R"``.
        sampler: ``"powers"`` or ``"neighbor_loader"``.
        hide_pairs: Hides every edge between a training query's two entities. With ``None``, ``fit`` decides.
        saved: A state dict about to be loaded, which makes sampling the neighbourhoods unnecessary.
    """

    objective = Objective(regularization=0.1)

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
        sampler: str = "powers",
        hide_pairs: bool | None = None,
        sparse: bool = False,
        saved: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels)
        checks = {
            "RiQKGC does not support sparse=True. On a large graph, set negatives for sampled softmax.": not sparse,
            f"hidden_channels ({hidden_channels}) must be divisible by 4, for quaternions.": hidden_channels % 4 == 0,
            f"hidden_channels must be divisible by heads ({heads}).": heads > 0 and hidden_channels % heads == 0,
            "layers takes three depths of at least 1.": len(layers) == 3 and min(layers) > 0,
            "hop_sizes takes three sizes from 0 to 2,000.": len(hop_sizes) == 3
            and all(0 <= n <= 2000 for n in hop_sizes),
            "num_neighbors cannot be negative.": num_neighbors >= 0,
            "source_noise takes three shares that sum to at most 1.": len(source_noise) == 3 and sum(source_noise) <= 1,
            f"Unknown ablation {ablation!r}: use {', '.join(map(str, ABLATIONS))}.": ablation in ABLATIONS,
            f"Unknown sampler {sampler!r}: use {' or '.join(SAMPLERS)}.": sampler in SAMPLERS,
        }
        for message, holds in checks.items():
            if not holds:
                raise ValueError(message)
        self.num_neighbors = 0 if ablation == "w/o-allN" else num_neighbors
        self.neighbor_dropout, self.embedding_dropout = neighbor_dropout, embedding_dropout
        self.source_noise, self.recovery_weight = tuple(source_noise), recovery_weight
        self.normalize, self.ablation = normalize, ablation
        instantiates = ablation not in ("w/o-Q", "w/o-R")
        hop_sizes = hop_sizes if ablation is None else ()
        adjacency = Adjacency(edge_index, edge_type, num_nodes, num_relations, True, hide_pairs)
        self.neighborhoods = Neighborhoods(adjacency, hop_sizes, sampler if saved is None else None)

        def encoder(depth: int) -> PackedEncoder:
            return PackedEncoder(hidden_channels, heads, feed_forward or 4 * hidden_channels, depth, dropout)

        self.rel_emb = Embedding(2 * num_relations, hidden_channels)
        self.instantiation = encoder(layers[0]) if instantiates else None
        self.pair_encoder, self.decoder = encoder(layers[1]), encoder(layers[2])
        self.output = Linear(hidden_channels, hidden_channels)
        # One vector for each kind of token. A flag token, such as CLS, is its kind's vector alone.
        self.instantiation_types = Parameter(torch.empty(7, hidden_channels)) if instantiates else None
        self.pair_types = Parameter(torch.empty(3, hidden_channels))
        self.decoder_types = Parameter(torch.empty(6, hidden_channels))
        self.mask_token = Parameter(torch.empty(hidden_channels))
        self.loop_bias = Parameter(torch.empty(2 * num_relations)) if loop_bias else None
        self.shortcut = Parameter(torch.empty(2 * num_relations, hidden_channels)) if shortcut else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "bias" or isinstance(module, LayerNorm):
                    torch.nn.init.constant_(parameter, float(name == "weight"))
                else:
                    torch.nn.init.normal_(parameter, std=0.02)

    def fine_tuning_stages(self) -> list[tuple[list[Parameter], float]]:
        """The paper's two stages after training, as (the parameters that move, learning rate)."""
        networks = [p for name, p in self.named_parameters() if name not in ("node_emb.weight", "rel_emb.weight")]
        return [(networks, 3e-3), (list(self.output.parameters()), 1e-3)]

    def _hop_means(self, head: Tensor, rel: Tensor, target: Tensor | None) -> Tensor:
        """Returns the mean embedding of hops 2, 3 and 4, ``[B, 3, d]``; zero for an empty hop."""
        entity, live = self.neighborhoods.far_hops(head, rel, target)
        sizes = torch.stack([hop.sum(1) for hop in live.split(self.neighborhoods.hop_sizes, 1)], 1).flatten()
        means = F.embedding_bag(entity[live].long(), self.node_emb.weight, sizes.cumsum(0) - sizes, mode="mean")
        return means.unflatten(0, (-1, 3))

    def _rotations(self, entity: Tensor, head: Tensor, rel: Tensor, target: Tensor | None) -> Tensor:
        """Returns :math:`M_q`, ``[B, 3 or 1, d]``."""
        entity, relation = entity[:, None], self.rel_emb(rel)[:, None]
        if self.ablation == "w/o-Q":
            return entity.expand(-1, 3, -1)
        if self.instantiation is not None and self.instantiation_types is not None:
            hops = [self._hop_means(head, rel, target)] if self.ablation is None else []
            tokens = F.pad(torch.cat([entity, relation, *hops], 1), (0, 0, 2, 0))
            flags = self.instantiation(tokens + self.instantiation_types[: tokens.size(1)], reads=2)
            relation = torch.cat([relation, flags.to(relation.dtype)], 1)
        return quaternion.hamilton(entity, quaternion.normalize(relation) if self.normalize else relation)

    def _encode_pairs(self, pair: Tensor) -> Tensor:
        """Runs :math:`T_n` on ``entity * 2R + relation`` keys. Entity ``num_nodes`` is the mask."""
        entity, rel = pair // (2 * self.num_relations), pair % (2 * self.num_relations)
        masked = entity == self.num_nodes
        own = torch.where(masked[:, None], self.mask_token, self.node_emb(entity.masked_fill(masked, 0)))
        tokens = dropout(torch.stack([own, self.rel_emb(rel)], 1), self.embedding_dropout, self.training)
        return self.pair_encoder(F.pad(tokens, (0, 0, 1, 0)) + self.pair_types, reads=1)[:, 0]

    def _pairs(self, pair: Tensor) -> Tensor:
        """Encodes each distinct pair once a batch, and when frozen once in all."""
        distinct, slot = pair.unique(return_inverse=True)
        if self._memo is None or (self.num_nodes + 1) * 2 * self.num_relations > _REMEMBERED_NUMBERS:
            return self._encode_pairs(distinct).index_select(0, slot)
        keys, capacity = self.num_nodes * 2 * self.num_relations, _REMEMBERED_NUMBERS // self.hidden_channels
        # Untouched memory costs nothing; row 0 stands for "not yet encoded".
        place = self.remember("pair_places", lambda: pair.new_zeros(keys, dtype=torch.int32))
        table = self.remember("pairs", lambda: self.mask_token.new_empty(min(keys, capacity) + 1, self.hidden_channels))
        new, used = distinct[place[distinct] == 0], self.remember("pairs_used", lambda: 1)
        if used + len(new) > len(table):
            return self._encode_pairs(distinct).index_select(0, slot)
        if len(new):
            table[used : used + len(new)] = self._encode_pairs(new)
            place[new] = torch.arange(used, used + len(new), dtype=place.dtype, device=place.device)
            self._memo["pairs_used"] += len(new)
        return table.index_select(0, place[pair])

    def noisy_source(self, head: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the source as :math:`T_n` sees it, and which rows must recover it."""
        masked, replaced, kept = self.source_noise
        draw = torch.rand(len(head), device=head.device)
        shown = torch.where(draw < masked + replaced, torch.randint_like(head, self.num_nodes), head)
        return shown.masked_fill(draw < masked, self.num_nodes), draw < masked + replaced + kept

    def _decode(self, entity: Tensor, head: Tensor, shown: Tensor, rel: Tensor, target: Tensor | None) -> Tensor:
        """Returns :math:`T_m`'s outputs ``[B, 2, d]``, at its flag and at the source."""
        adjacency, types = self.neighborhoods.adjacency, self.decoder_types
        edge, live = self.neighborhoods.first_hop(head, rel, target, self.num_neighbors)
        if self.training and self.neighbor_dropout:
            live &= torch.rand(live.shape, device=live.device) >= self.neighbor_dropout
        owner, column = live.nonzero().unbind(1)
        edge, span = edge[owner, column], 2 * self.num_relations
        pairs = self._pairs(
            torch.cat([shown * span + rel, adjacency.neighbor[edge].long() * span + adjacency.rel[edge]])
        )
        source, neighbors = pairs.to(entity.dtype).split([len(head), len(edge)])

        fixed = F.pad(torch.cat([source[:, None], self._rotations(entity, head, rel, target)], 1), (0, 0, 1, 0))
        width = fixed.size(1)
        tokens = torch.cat([(fixed + types[:width]).flatten(0, 1), neighbors + types[-1]])
        owner = torch.cat([torch.arange(len(head), device=head.device).repeat_interleave(width), owner])
        lengths = scatter(torch.ones_like(owner), owner, dim_size=len(head))
        packed = tokens.index_select(0, owner.argsort(stable=True))
        return self.decoder(packed, 2, F.pad(lengths.cumsum(0), (1, 0)), int(lengths.max()))

    def _output(self, flag: Tensor, entity: Tensor, rel: Tensor) -> Tensor:
        vector = apply(self.output, flag)
        if self.shortcut is None:
            return vector
        return vector + quaternion.hamilton(entity, _SHORTCUT_SCALE * self.shortcut.index_select(0, rel))

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        entity = self.node_emb(head)
        if target is not None:
            shown, recover = self.noisy_source(head) if self.training else (head, None)
            flag, source = self._decode(entity, head, shown, rel, target).unbind(1)
            return Query(head, rel, entity, self._output(flag, entity, rel), (source, recover))
        # PyG's `test` repeats one query for every candidate.
        distinct, slot = (head * 2 * self.num_relations + rel).unique(return_inverse=True)
        flags = [entity[:0]]
        step = max(1, (_CPU_PASS if head.is_cpu else _ACCELERATOR_PASS) // self.hidden_channels)
        for keys in distinct.split(step) if len(head) else ():
            source, relation = keys // (2 * self.num_relations), keys % (2 * self.num_relations)
            flags.append(self._decode(self.node_emb(source), source, source, relation, None)[:, 0])
        return Query(head, rel, entity, self._output(torch.cat(flags).index_select(0, slot), entity, rel))

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        scores = inner(query.vector, dropout(rows(self.node_emb, candidates), self.embedding_dropout, self.training))
        if self.loop_bias is None:
            return scores
        if isinstance(candidates, slice):
            candidates = torch.arange(*candidates.indices(self.num_nodes), device=scores.device)
        bias = _LOOP_SCALE * self.loop_bias.gather(0, query.rel).to(scores.dtype)
        row, column = (candidates == query.head[:, None]).nonzero().unbind(1)
        return scores.index_put_((row, column), bias[row], accumulate=True)

    def query_loss(self, query: Query, target: Tensor) -> Tensor:
        source, recover = query.extra
        if recover is None or not self.recovery_weight:
            return super().query_loss(query, target)
        # Recovering the source is one more query against the same candidates.
        vector = torch.cat([query.vector, source[recover].to(query.vector.dtype)])
        # Its head is no entity, so that the loop bias cannot hand it the answer.
        head = F.pad(query.head, (0, len(vector) - len(target)), value=-1)
        both = query._replace(head=head, rel=torch.cat([query.rel, query.rel[recover]]), vector=vector)
        losses = self.objective.by_query(self, both, torch.cat([target, query.head[recover]]))
        main, recovery = losses[: len(target)], losses[len(target) :]
        return main.mean() + self.recovery_weight * recovery.sum() / max(1, len(recovery))
