"""The path network's scores, from what its layers reached, and the loss that it trains by."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.triples import contains, expand_ranges, pack
from ..kernels.cross_entropy import cross_entropy
from ..kernels.fan_out import Fan
from ..kernels.indexing import Candidates, as_indices
from .base import inner
from .pathnet_profiles import BatchProfiles
from .pathnet_weights import PathNetWeights
from .query import IndexQuery

# The wrong answers that a training query's gradient passes through.
RIVALS = 64
_NO_RIVAL = -1e9  # Finite, since a query's every candidate may be a known answer.


class Reached(NamedTuple):
    """What one layer found."""

    fan: Fan
    logits: Tensor  # [B, W]: what it adds to the score of each of ``fan.entity``.
    best: Tensor  # [B, K]: the rows that send in the next layer.


@dataclass
class PathNetQuery(IndexQuery):
    profiles: BatchProfiles
    base: Tensor
    layers: list[Reached]


def _score_range(model: PathNetWeights, query: PathNetQuery, start: int, stop: int) -> Tensor:
    profiles = query.profiles
    by_profile = inner(query.base, profiles.whole.features)
    # A spare column on each side takes the entities outside the range.
    kind = F.pad(model.profile_encoder.profiles.kind[start:stop], (1, 1)).long()
    scores = by_profile.gather(1, kind.expand(len(by_profile), -1))

    def column(entity: Tensor) -> Tensor:
        return (entity + (1 - start)).clamp_(0, len(kind) - 1)

    for end, row in zip(profiles.ends.T, profiles.own_rows(profiles.whole).T):
        scores.scatter_(1, column(end[:, None]), by_profile.gather(1, row[:, None]))
    for layer in query.layers:
        scores.scatter_add_(1, column(layer.fan.entity), layer.logits)
    return scores[:, 1:-1]


def score(model: PathNetWeights, query: PathNetQuery, candidates: Candidates) -> Tensor:
    """The base score of each candidate's profile, plus its logit in each layer that reached it."""
    if isinstance(candidates, slice) and candidates.step is None:
        return _score_range(model, query, *candidates.indices(model.num_nodes)[:2])
    tails = as_indices(candidates, model.num_nodes, query.head.device)
    if tails.dim() == 1 and len(tails) * model.hidden_channels > model.num_nodes:
        return _score_range(model, query, 0, model.num_nodes).index_select(1, tails)
    is_shared, tails = tails.dim() == 1, tails.expand(len(query.head), -1).contiguous()
    table, profile = query.profiles.look_up(tails)
    if is_shared:  # By the same product as for a range, so that equal profiles tie.
        scores = inner(query.base, table.features).gather(1, profile.long())
    else:
        scores = inner(query.base, F.embedding(profile, table.features))
    for layer in query.layers:
        entity = layer.fan.entity
        row = torch.searchsorted(entity, tails).clamp_(max=entity.size(1) - 1)
        scores = scores + layer.logits.gather(1, row) * (entity.gather(1, row) == tails)
    return scores


def _first_keys(model: PathNetWeights, query: PathNetQuery) -> Tensor:
    sizes = model.num_nodes, model.num_relations
    return pack(query.head, query.rel, torch.zeros_like(query.head), *sizes)


def _all_wrong(model: PathNetWeights, query: PathNetQuery, target: Tensor) -> tuple[Tensor, Tensor]:
    """Returns every entity ``[B, N]``, and its logit unless it is an answer."""
    logits = model.objective.logits(score(model, query, slice(None)))
    first = _first_keys(model, query)
    bounds = torch.searchsorted(model.facts, torch.stack([first, first + model.num_nodes]))
    row, position = expand_ranges(*bounds)
    logits[row, model.facts[position] % model.num_nodes] = _NO_RIVAL
    logits.scatter_(1, target[:, None], _NO_RIVAL)
    return as_indices(slice(None), model.num_nodes, target.device).expand_as(logits), logits


def _sampled_wrong(
    model: PathNetWeights, query: PathNetQuery, target: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Likewise for the layers' best rows, and ``count`` draws that stand for all the others."""
    adjacency, size = model.adjacency, model.num_nodes
    best = torch.cat([x.fan.entity.gather(1, x.best) for x in query.layers], 1).sort(1).values
    is_repeat = F.pad(best.diff(dim=1) == 0, (1, 0)) | (best == size)
    edge = torch.randint(len(adjacency.rel), (len(best), count), device=best.device)
    drawn = adjacency.neighbor[edge].long()
    place = torch.searchsorted(best, drawn).clamp_(max=best.size(1) - 1)
    degree = adjacency.start[drawn + 1] - adjacency.start[drawn]
    expected_draws = F.pad(degree * (count / len(adjacency.rel)), (best.size(1), 0), value=1)

    entities = torch.cat([best.clamp(max=size - 1), drawn], 1)
    skipped = torch.cat([is_repeat, best.gather(1, place) == drawn], 1)
    skipped |= contains(model.facts, _first_keys(model, query)[:, None] + entities)
    skipped |= entities == target[:, None]
    logits = model.objective.logits(score(model, query, entities)) - expected_draws.log()
    return entities, logits.masked_fill_(skipped, _NO_RIVAL)


def softmax_loss(model: PathNetWeights, query: PathNetQuery, target: Tensor) -> Tensor:
    """Cross-entropy, without the query's other known answers.

    Its gradient is an expectation over the wrong answers, and is taken from a few drawn by their
    probability. That is unbiased, and leaves most rows without a backward pass.
    """
    count = model.objective.negatives
    with torch.no_grad():
        if count is None:
            entities, logits = _all_wrong(model, query, target)
        else:
            entities, logits = _sampled_wrong(model, query, target, count)
        highest = logits.amax(1, keepdim=True)
        running_total = (logits - highest).exp_().cumsum_(1)
        step = running_total[:, -1:] / RIVALS
        marks = step * (torch.arange(RIVALS, device=step.device) + torch.rand_like(step))
        column = torch.searchsorted(running_total, marks).clamp_(max=logits.size(1) - 1)
    chosen = torch.cat([target[:, None], entities.gather(1, column)], 1)
    own, rivals = model.objective.logits(score(model, query, chosen)).tensor_split([1], 1)
    # Each rival has its own gradient, and an equal part of all the wrong answers' weight.
    rivals = rivals - rivals.detach() + (highest + step.log())
    return cross_entropy(torch.cat([own, rivals], 1), torch.zeros_like(target), 0.0).mean()
