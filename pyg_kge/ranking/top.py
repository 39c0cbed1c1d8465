"""The best answers to queries, and the best pairs of a relation."""

import torch
from torch import Tensor

from ..data.triples import expand_ranges
from ..nn.base import Candidates, QueryModel
from .blocks import Blocks, block_scores, device_of, refuse_nan
from .known import KnownAnswers

MAX_PAIRS = 10**10


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk`` with ties in column order, so that a shorter list is a prefix of a longer one."""
    values, columns = scores.topk(min(k + 1, scores.size(1)))
    refuse_nan(values[:, 0].isnan())  # NaN sorts first.
    tied = values[:, 1:] == values[:, :-1]
    if tied.any():
        rows = tied.any(1)
        columns[rows] = scores[rows].argsort(dim=1, descending=True, stable=True)[:, : columns.size(1)]
    return values[:, :k], columns[:, :k]


def _hide(scores: Tensor, chunk: Candidates, row: Tensor, answer: Tensor) -> None:
    """Strikes out answers. A listed chunk is sorted."""
    if isinstance(chunk, slice):
        column = answer - chunk.start
        inside = (column >= 0) & (column < scores.size(1))
    else:
        column = torch.searchsorted(chunk, answer).clamp_(max=len(chunk) - 1)
        inside = chunk[column] == answer
    scores[row[inside], column[inside]] = -torch.inf


def _known_entries(known: KnownAnswers, source: Tensor, rel: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    row, position = expand_ranges(*known.ranges(source, rel))
    return row.to(device), known.answers[position].to(device)


def top_answers(
    model: QueryModel, source: Tensor, rel: Tensor, k: int, known: KnownAnswers | None, candidates: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns scores and entities ``[Q, <= k]``, best first; ``-inf`` fills a short list. Call it frozen."""
    device = device_of(model)
    blocks = Blocks.choose(model, min(len(source), 256))
    candidates = None if candidates is None else candidates.to(device)
    batches = []
    for sources, rels in zip(source.split(blocks.batch_size), rel.split(blocks.batch_size)):
        query = model.encode(sources.to(device), rels.to(device))
        hidden = _known_entries(known, sources, rels, device) if known else None
        best: tuple[Tensor, Tensor] | None = None
        for offset, chunk in blocks.chunks(candidates, model.num_nodes):
            scores = block_scores(model, query, chunk)
            if hidden:
                _hide(scores, chunk, *hidden)
            values, columns = _best(scores, k)
            columns = columns + offset
            if best:
                values, kept = _best(torch.cat([best[0], values], 1), k)
                columns = torch.cat([best[1], columns], 1).gather(1, kept)
            best = values, columns
        assert best
        batches.append((best[0], best[1] if candidates is None else candidates[best[1]]))
    values, entities = (torch.cat(parts).cpu() for parts in zip(*batches))
    return values, entities


def top_pairs(
    model: QueryModel, rel: int, heads: Tensor, tails: Tensor, k: int, known: KnownAnswers | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the scores, heads and tails of a relation's best pairs among sorted entities. Call it frozen.

    Raw scores of different queries are not comparable, so a pair scores the mean of its two
    log-probabilities: of the tail given the head, and of the head given the tail.
    """
    if len(heads) * len(tails) > MAX_PAIRS:
        raise ValueError(f"That is over the limit of {MAX_PAIRS:,} pairs. Restrict the candidates.")
    device, size = device_of(model), 1024
    sides = [heads.to(device).split(size), tails.to(device).split(size)]
    queries, normalisers = [], []
    for own, other, relation in zip(sides, sides[::-1], (rel, rel + model.num_relations)):
        queries.append([model.encode(part, torch.full_like(part, relation)) for part in own])
        sums = ([block_scores(model, query, part).logsumexp(1) for part in other] for query in queries[-1])
        normalisers.append([torch.stack(parts).logsumexp(0)[:, None] for parts in sums])

    values, pairs = torch.empty(1, 0, device=device), torch.empty(2, 0, dtype=torch.long, device=device)
    for head, forward, forward_sum in zip(sides[0], queries[0], normalisers[0]):
        hidden = _known_entries(known, head.cpu(), torch.full_like(head.cpu(), rel), device) if known else None
        for tail, backward, backward_sum in zip(sides[1], queries[1], normalisers[1]):
            scores = block_scores(model, forward, tail) - forward_sum
            scores += (block_scores(model, backward, head) - backward_sum).T
            if hidden:
                _hide(scores, tail, *hidden)
            found, place = _best(scores.view(1, -1), k)
            values, kept = _best(torch.cat([values, found / 2], 1), k)
            new = torch.stack([head[place[0] // len(tail)], tail[place[0] % len(tail)]])
            pairs = torch.cat([pairs, new], 1)[:, kept[0]]
    return values[0].cpu(), pairs[0].cpu(), pairs[1].cpu()
