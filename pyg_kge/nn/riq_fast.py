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

from ..kernels.devices import needs_fixed_shapes, work_sizes
from ..kernels.dropout import dropout
from ..kernels.indexing import Candidates, add_at_entity, as_indices, group_means, rows_where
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

    recovered: Tensor | None = None
    recovers: Tensor | None = None


def _with_flags(tokens: Tensor, count: int) -> Tensor:
    """Puts zeros before ``tokens [S, L, d]``. A flag such as CLS is its type's vector alone."""
    return F.pad(tokens, (0, 0, count, 0))


def _rotations(
    model: RiQWeights, entity: Tensor, head: Tensor, rel: Tensor, target: Tensor | None
) -> Tensor:
    """Returns M_q, ``[B, 3 or 1, d]``."""
    entity, relation = entity[:, None], model.rel_emb(rel)[:, None]
    if not model.uses.rotation:
        return entity.expand(-1, 3, -1)
    if model.uses.instantiation:
        tokens = [entity, relation]
        if model.uses.far_hops:
            far, live = model.neighborhoods.far_hops(head, rel, target)
            table = rows(model.node_emb, slice(None))
            tokens.append(group_means(table, far, live, model.neighborhoods.hop_sizes))
        inputs = _with_flags(torch.cat(tokens, 1), 2)
        flags = model.instantiation(inputs + model.instantiation_types[: inputs.size(1)], reads=2)
        relation = torch.cat([relation, flags.to(relation.dtype)], 1)
    return model.rotate(entity, relation)


def _encode_pairs(model: RiQWeights, keys: Tensor) -> Tensor:
    """Runs T_n on the keys ``entity * 2R + relation``."""
    entity, rel = keys // (2 * model.num_relations), keys % (2 * model.num_relations)
    tokens = torch.stack([model.entity_or_mask(entity), model.rel_emb(rel)], 1)
    tokens = dropout(tokens, model.embedding_dropout, model.training)
    return model.pair_encoder(_with_flags(tokens, 1) + model.pair_types, reads=1)[:, 0]


def _pairs(model: RiQWeights, entity: Tensor, rel: Tensor) -> Tensor:
    """Returns the rows of M_n for some pairs."""
    span, encode = 2 * model.num_relations, partial(_encode_pairs, model)
    keys = entity * span + rel
    if not in_inference():
        return encode_distinct(encode, keys)
    new_cache = partial(PairCache, encode, (model.num_nodes + 1) * span, model.hidden_channels)
    return cached(model, "pairs", new_cache)(keys)


def _decode(
    model: RiQWeights,
    entity: Tensor,
    head: Tensor,
    shown: Tensor,
    rel: Tensor,
    target: Tensor | None,
) -> Tensor:
    """Returns T_m's outputs ``[B, 2, d]``, at its flag and at the source."""
    edge, live = model.first_hop(head, rel, target)
    if model.training and target is not None and needs_fixed_shapes(head.device):
        slots = packing.fill_slots(live, model.neighbor_counts.slots(len(head)))
        most_neighbors = model.first_hop_size
    else:
        counts = live.sum(1)
        slots, most_neighbors = packing.fill_slots(live, int(counts.sum())), int(counts.max())
    edge, adjacency = edge.flatten()[slots.cell], model.neighborhoods.adjacency

    entities = torch.cat([shown, adjacency.neighbor[edge].long()])
    m_n = _pairs(model, entities, torch.cat([rel, adjacency.rel[edge].long()]))
    source, neighbors = m_n.to(entity.dtype).split([len(head), len(edge)])
    m_q = _rotations(model, entity, head, rel, target)

    fixed, types = _with_flags(torch.cat([source[:, None], m_q], 1), 1), model.decoder_types
    fixed, neighbors = fixed + types[: fixed.size(1)], neighbors + types[-1]
    tokens, sequences = packing.interleave(fixed, neighbors, slots, most_neighbors)
    return model.decoder(tokens, 2, sequences)


def _decode_distinct(model: RiQWeights, head: Tensor, rel: Tensor) -> Tensor:
    """Returns T_m's flag ``[B, d]``. PyG's ``test`` repeats one query for every candidate."""
    if not len(head):
        return model.node_emb(head)
    span = 2 * model.num_relations
    distinct, slot = (head * span + rel).unique(return_inverse=True)
    step = max(1, work_sizes(head.device).activations // model.hidden_channels)
    flags = []
    for keys in distinct.split(step):
        source, relation = keys // span, keys % span
        flags.append(_decode(model, model.node_emb(source), source, source, relation, None)[:, 0])
    return torch.cat(flags).index_select(0, slot)


def encode(model: RiQWeights, head: Tensor, rel: Tensor, target: Tensor | None) -> RiQQuery:
    entity = model.node_emb(head)
    recovered = recovers = None
    if target is None:
        flag = _decode_distinct(model, head, rel)
    else:
        shown, recovers = model.noisy_source(head) if model.training else (head, None)
        flag, recovered = _decode(model, entity, head, shown, rel, target).unbind(1)
    vector = model.with_shortcut(apply(model.output, flag), entity, rel)
    return RiQQuery(head, rel, entity, vector, recovered, recovers)


def score(model: RiQWeights, query: RiQQuery, candidates: Candidates) -> Tensor:
    table = dropout(rows(model.node_emb, candidates), model.embedding_dropout, model.training)
    scores = inner(query.vector, table)
    if model.loop_bias is None:
        return scores
    tails = as_indices(candidates, model.num_nodes, scores.device)
    return add_at_entity(scores, tails, query.head, model.loop_scores(query.rel).to(scores.dtype))


def loss_with_recovery(model: RiQWeights, query: RiQQuery, target: Tensor) -> Tensor:
    """Recovering the source is one more query, against the same candidates."""
    assert query.recovered is not None and query.recovers is not None
    row, counted = rows_where(query.recovers)
    recovered = query.recovered.index_select(0, row).to(query.vector.dtype)
    # Its head is no entity, so that the loop bias cannot hand it the answer.
    head, rel = F.pad(query.head, (0, len(row)), value=-1), torch.cat([query.rel, query.rel[row]])
    both = RiQQuery(head, rel, query.entity, torch.cat([query.vector, recovered]))
    answers = torch.cat([target, query.head[row]])
    losses = model.objective.by_query(partial(model.score, both), answers, model.num_nodes)
    main, recovery = losses.split([len(target), len(row)])
    recovery = (recovery * counted).sum() / counted.sum().clamp(min=1)
    return main.mean() + model.recovery_weight * recovery
