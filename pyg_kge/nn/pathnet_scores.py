"""The path network's scores, from what its layers reached."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.triples import contains, expand_ranges, pack
from ..kernels.indexing import Candidates, as_indices
from .base import inner
from .pathnet_profiles import BatchProfiles
from .pathnet_weights import PathNetWeights
from .query import IndexQuery

_LEADERS = 16  # In each layer: the entities that a known fact is put ahead of.
_LOOKUP_COST = 32  # Looking an entity up costs about as much as scoring this many in a range.


class Reached(NamedTuple):
    """What one layer found."""

    entity: Tensor  # [B, W]: in order, padded with N.
    logits: Tensor  # [B, W]: what it adds to their scores.
    senders: Tensor  # [B, K]: the best of them.


@dataclass
class PathNetQuery(IndexQuery):
    """A repeated query is encoded once. Query ``i`` has the row ``slot[i]`` of what follows."""

    slot: Tensor
    target: Tensor | None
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
        scores.scatter_add_(1, column(layer.entity), layer.logits)
    is_repeated = len(scores) < len(query.slot)
    return scores[query.slot, 1:-1] if is_repeated else scores[:, 1:-1]


def _score_listed(model: PathNetWeights, query: PathNetQuery, tails: Tensor) -> Tensor:
    is_shared, tails = tails.dim() == 1, tails.expand(len(query.head), -1).contiguous()
    table, profile = query.profiles.look_up(tails)
    base = query.base.index_select(0, query.slot)
    if is_shared:  # By the same product as for a range, so that equal profiles tie.
        scores = inner(base, table.features).gather(1, profile.long())
    else:
        scores = inner(base, F.embedding(profile, table.features))
    # With each query's number in front, all of a layer's rows are one sorted list.
    fronts = torch.arange(len(query.base), device=tails.device)[:, None] * (model.num_nodes + 1)
    wanted = fronts[query.slot] + tails
    for layer in query.layers:
        keys = (fronts + layer.entity).flatten()
        row = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        scores = scores + layer.logits.take(row) * (keys[row] == wanted)
    return scores


def learnt_scores(model: PathNetWeights, query: PathNetQuery, candidates: Candidates) -> Tensor:
    """The base score of each candidate's profile, plus its logit in each layer that reached it."""
    if isinstance(candidates, slice) and candidates.step is None:
        return _score_range(model, query, *candidates.indices(model.num_nodes)[:2])
    tails = as_indices(candidates, model.num_nodes, query.head.device)
    if tails.dim() == 1 and len(tails):
        start, stop = int(tails.min()), int(tails.max()) + 1
        if stop - start < _LOOKUP_COST * len(tails):
            return _score_range(model, query, start, stop).index_select(1, tails - start)
    return _score_listed(model, query, tails)


def _first_keys(model: PathNetWeights, query: PathNetQuery) -> Tensor:
    sizes = model.num_nodes, model.num_relations
    return pack(query.head, query.rel, torch.zeros_like(query.head), *sizes)


def known_answers(model: PathNetWeights, query: PathNetQuery, span: slice) -> tuple[Tensor, Tensor]:
    """Lists the answers that the graph holds in a range, as (query, column)."""
    start, stop, _ = span.indices(model.num_nodes)
    first = _first_keys(model, query)
    bounds = torch.searchsorted(model.facts, torch.stack([first + start, first + stop]))
    row, position = expand_ranges(*bounds)
    return row, model.facts[position] % model.num_nodes - start


def is_known(model: PathNetWeights, query: PathNetQuery, tails: Tensor) -> Tensor:
    return contains(model.facts, _first_keys(model, query)[:, None] + tails)


def score(model: PathNetWeights, query: PathNetQuery, candidates: Candidates) -> Tensor:
    """Training never asks about a fact that it can see, so those are put ahead by a rule."""
    scores = learnt_scores(model, query, candidates)
    tails = as_indices(candidates, model.num_nodes, scores.device)
    if isinstance(candidates, slice) and candidates.step is None:
        row, column = known_answers(model, query, candidates)
    else:
        row, column = is_known(model, query, tails).nonzero().unbind(1)
    if query.target is not None:
        visible = tails.expand_as(scores)[row, column] != query.target[row]
        row, column = row[visible], column[visible]
    if not len(row):
        return scores
    with torch.no_grad():
        best = torch.cat([layer.senders[:, :_LEADERS] for layer in query.layers], 1)[query.slot]
        best = torch.where(best < model.num_nodes, best, query.head[:, None])
        ahead = _score_listed(model, query, best).amax(1) + 1
    return scores.index_put_((row, column), ahead[row])
