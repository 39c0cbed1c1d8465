"""RiQ-KGC's forward pass, packed. It gives the numbers of the equations in ``riq_kgc.py``.

Dropped neighbours and padding cost nothing, T_n encodes a repeated pair once, and each
Transformer's last layer computes only the tokens that are read. A training step on a GPU has fixed
shapes instead, and never waits for the device.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.neighborhoods import FarHops
from ..kernels.devices import needs_fixed_shapes, work_sizes
from ..kernels.dropout import dropout
from ..kernels.indexing import (
    Candidates,
    add_at_entities,
    add_at_entity,
    as_indices,
    group_means,
    rows_where,
)
from . import packing
from .base import inner, rows
from .inference import cached, in_inference
from .pair_cache import PairCache, encode_distinct
from .query import Query
from .riq_weights import RiQWeights
from .transformer import apply


@dataclass
class RiQQuery(Query):
    """Its ``vector`` is e_o. A training query also has e_pred, and which rows must recover."""

    far: FarHops
    recovered: Tensor | None = None
    recovers: Tensor | None = None


def _with_flags(tokens: Tensor, count: int) -> Tensor:
    """Puts zeros before ``tokens [S, L, d]``. A flag such as CLS is its type's vector alone."""
    return F.pad(tokens, (0, 0, count, 0))


def _hop_means(model: RiQWeights, far: FarHops) -> Tensor:
    """Returns ``[B, 3, d]``, or without the far hops ``[B, 0, d]``."""
    if not model.uses.far_hops:
        return model.mask_token.new_zeros(len(far.live), 0, model.hidden_channels)
    return group_means(rows(model.node_emb, slice(None)), far.entity, far.live, model.hop_sizes)


def _rotations(model: RiQWeights, entity: Tensor, hops: Tensor, rel: Tensor) -> Tensor:
    """Returns M_q, ``[B, 3 or 1, d]``."""
    entity, relation = entity[:, None], model.rel_emb(rel)[:, None]
    if not model.uses.rotation:
        return entity.expand(-1, 3, -1)
    if model.uses.instantiation:
        inputs = _with_flags(torch.cat([entity, relation, hops], 1), 2)
        flags = model.instantiation(inputs + model.instantiation_types[: inputs.size(1)], reads=2)
        relation = torch.cat([relation, flags.to(relation.dtype)], 1)
    return model.rotate(entity, relation)


def _encode_pairs(model: RiQWeights, entity: Tensor, rel: Tensor) -> Tensor:
    """Runs T_n on the embeddings ``entity [P, d]`` with their relations."""
    tokens = torch.stack([torch.zeros_like(entity), entity, model.rel_emb(rel)], 1)
    tokens = dropout(tokens + model.pair_types, model.embedding_dropout, model.training)
    return model.pair_encoder(tokens, reads=1)[:, 0]


def _encode_neighbors(model: RiQWeights, edge: Tensor) -> Tensor:
    """Returns the rows of M_n for some edges of the adjacency."""
    span, adjacency = 2 * model.num_relations, model.neighborhoods.adjacency
    keys = adjacency.neighbor[edge].long() * span + adjacency.rel[edge]

    def encode(keys: Tensor) -> Tensor:
        return _encode_pairs(model, model.node_emb(keys // span), keys % span)

    if not in_inference():
        return encode_distinct(encode, keys)
    new_cache = partial(PairCache, encode, model.num_nodes * span, model.hidden_channels)
    return cached(model, "pairs", new_cache)(keys)


def _decode(
    model: RiQWeights,
    entity: Tensor,
    head: Tensor,
    rel: Tensor,
    target: Tensor | None,
    far: FarHops,
) -> tuple[Tensor, Tensor]:
    """Returns e_o and e_pred, for the sources as they are shown, ``entity``."""
    edge, live = model.first_hop(head, rel, target)
    if model.training and target is not None and needs_fixed_shapes(head.device):
        slots = packing.fill_slots(live, model.neighbor_counts.slots(len(head)))
        most_neighbors = model.first_hop_size
    else:
        counts = live.sum(1)
        slots, most_neighbors = packing.fill_slots(live, int(counts.sum())), int(counts.max())

    source = _encode_pairs(model, entity, rel).to(entity.dtype)
    neighbors = _encode_neighbors(model, edge.flatten()[slots.cell]).to(entity.dtype)
    m_q = _rotations(model, entity, _hop_means(model, far), rel)

    fixed, types = _with_flags(torch.cat([source[:, None], m_q], 1), 1), model.decoder_types
    fixed, neighbors = fixed + types[: fixed.size(1)], neighbors + types[-1]
    tokens, sequences = packing.interleave(fixed, neighbors, slots, most_neighbors)
    # T_m's output at the source serves only to recover it.
    reads = 2 if model.training and model.recovery_weight else 1
    outputs = model.decoder(dropout(tokens, model.dropout, model.training), reads, sequences)
    e_o = model.with_shortcut(apply(model.output, outputs[:, 0]), entity, rel)
    return e_o, outputs[:, -1]


def _decode_distinct(model: RiQWeights, head: Tensor, rel: Tensor) -> Tensor:
    """Returns e_o ``[B, d]``. PyG's ``test`` repeats one query for every candidate."""
    if not len(head):
        return model.node_emb(head)
    span = 2 * model.num_relations
    distinct, slot = (head * span + rel).unique(return_inverse=True)
    step = max(1, work_sizes(head.device).activations // model.hidden_channels)
    vectors = []
    for keys in distinct.split(step):
        source, relation = keys // span, keys % span
        far = model.far_hops(source, relation, None)
        vectors.append(_decode(model, model.node_emb(source), source, relation, None, far)[0])
    return torch.cat(vectors).index_select(0, slot)


def encode(model: RiQWeights, head: Tensor, rel: Tensor, target: Tensor | None) -> RiQQuery:
    entity = shown = model.node_emb(head)
    recovered = recovers = None
    far = model.far_hops(head, rel, target)
    if target is None:
        vector = _decode_distinct(model, head, rel)
    else:
        if model.training:
            shown, recovers = model.noisy_source(entity)
        vector, recovered = _decode(model, shown, head, rel, target, far)
    return RiQQuery(head, rel, entity, vector, far, recovered, recovers)


def score(model: RiQWeights, query: RiQQuery, candidates: Candidates) -> Tensor:
    table = dropout(rows(model.node_emb, candidates), model.embedding_dropout, model.training)
    scores = inner(query.vector, table)
    if model.hop_bias is not None:
        near = query.far.entity.long().clamp(min=0)
        bias = model.hop_scores(query.rel, query.far.live).to(scores.dtype)
        scores = add_at_entities(scores, candidates, near, bias, model.num_nodes)
    if model.loop_bias is None:
        return scores
    tails = as_indices(candidates, model.num_nodes, scores.device)
    return add_at_entity(scores, tails, query.head, model.loop_scores(query.rel).to(scores.dtype))


def loss_with_recovery(model: RiQWeights, query: RiQQuery, target: Tensor) -> Tensor:
    """Recovering the source is one more query, against the same candidates."""
    assert query.recovered is not None and query.recovers is not None
    row, counted = rows_where(query.recovers)
    recovered = query.recovered.index_select(0, row).to(query.vector.dtype)
    # It has no head and no hops, so that their biases cannot hand it the answer.
    head, rel = F.pad(query.head, (0, len(row)), value=-1), torch.cat([query.rel, query.rel[row]])
    far = FarHops(*(F.pad(table, (0, 0, 0, len(row))) for table in query.far))
    both = RiQQuery(head, rel, query.entity, torch.cat([query.vector, recovered]), far)
    answers = torch.cat([target, query.head[row]])
    losses = model.objective.by_query(partial(model.score, both), answers, model.num_nodes)
    main, recovery = losses.split([len(target), len(row)])
    recovery = (recovery * counted).sum() / counted.sum().clamp(min=1)
    return main.mean() + model.recovery_weight * recovery
