"""Which relation links two entities.

A model only ranks answers within one query, so its scores for two relations cannot be compared.
Probabilities can: p(h, r, t) is p(h, r) p(t | h, r), and also p(t, r) p(h | t, r). The first
factors come from counting, and the second from the model.
"""

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import Triples, contains, expand_ranges
from ..kernels.devices import device_of, work_sizes
from ..kernels.ranks import refuse_nan
from ..nn import Scorer
from .blocks import block_scores
from .known import KnownAnswers

MAX_CELLS = 2**28  # Pairs times relations.


def _log_counts(graph: KnowledgeGraph, entity: Tensor, end: int) -> Tensor:
    """``[P, R]``: how often each entity is expected at that end, 0 or 1, of each relation."""
    distinct, slot = entity.unique(return_inverse=True)
    expected = torch.from_numpy(graph.roles.expected(distinct.numpy())).float()
    return expected.chunk(2, 1)[end].log()[slot]


def _log_conditionals(
    model: Scorer, source: Tensor, answer: Tensor, first_rel: int, logit_scale: float
) -> Tensor:
    """``[P, R]``: log p(answer | source, relation), for the relations from ``first_rel`` on."""
    device, num_relations = device_of(model), model.num_relations
    source, order = source.to(device).sort()
    distinct, repeats = source.unique_consecutive(return_counts=True)
    stop, answer = repeats.cumsum(0), answer.to(device)[order]
    sizes = work_sizes(device)
    batch_size = max(1, min(sizes.queries, 4 * sizes.scores // model.num_nodes))

    found = torch.empty(len(source), num_relations, device=device)
    for queries in torch.arange(num_relations * len(distinct), device=device).split(batch_size):
        rel, slot = queries // len(distinct), queries % len(distinct)
        scores = block_scores(model, model.encode(distinct[slot], first_rel + rel), slice(None))
        row, pair = expand_ranges(stop[slot] - repeats[slot], stop[slot])
        logits = scores if logit_scale == 1 else scores * logit_scale
        found[order[pair], rel[row]] = logits.log_softmax(1)[row, answer[pair]].float()
    refuse_nan(found)
    return found.cpu()


def scores_by_counts(graph: KnowledgeGraph, head: Tensor, tail: Tensor) -> Tensor:
    """The baseline ``[P, R]``: the two entities' commonest relations, taken as independent."""
    totals = graph.train.edge_type.bincount(minlength=graph.num_relations).clamp(min=1)
    return _log_counts(graph, head, 0) + _log_counts(graph, tail, 1) - totals.log()


def relation_scores(
    model: Scorer, graph: KnowledgeGraph, head: Tensor, tail: Tensor, logit_scale: float
) -> Tensor:
    """Returns log p(relation | head, tail), ``[P, R]``. Call it within ``inference``."""
    if len(head) * graph.num_relations > MAX_CELLS:
        raise ValueError(
            f"Pairs times relations is over the limit of {MAX_CELLS:,}. Ask for fewer."
        )
    from_head = _log_counts(graph, head, 0) + _log_conditionals(model, head, tail, 0, logit_scale)
    from_tail = _log_counts(graph, tail, 1)
    from_tail += _log_conditionals(model, tail, head, graph.num_relations, logit_scale)
    return ((from_head + from_tail) / 2).log_softmax(1)


def known_relations(known: KnownAnswers, head: Tensor, tail: Tensor) -> Tensor:
    """``[P, R]``: which relations are known to hold from each head to its tail."""
    size = known.graph.num_relations
    every = torch.arange(size, device="cpu").repeat(len(head))
    triples = head.repeat_interleave(size), every, tail.repeat_interleave(size)
    return contains(known.keys, known.graph.keys(triples)).view(-1, size)


def fitting_relations(graph: KnowledgeGraph, head: Tensor, tail: Tensor) -> Tensor:
    """``[P, R]``: the relations that have each head's and tail's types in training."""
    tail_types, head_types = graph.answer_types.chunk(2)
    return head_types.T[graph.type_index[head]] & tail_types.T[graph.type_index[tail]]


def rank_relations(scores: Tensor, triples: Triples, known: KnownAnswers | None) -> Tensor:
    """Returns the rank of each triple's relation, with ties averaged."""
    head, rel, tail = triples
    competes = torch.ones_like(scores, dtype=torch.bool).scatter_(1, rel[:, None], False)
    if known:
        competes &= ~known_relations(known, head, tail)
    own = scores.gather(1, rel[:, None])
    above, level = ((scores > own) & competes).sum(1), ((scores == own) & competes).sum(1)
    return 1 + above + level.double() / 2
