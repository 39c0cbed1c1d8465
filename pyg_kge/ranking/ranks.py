"""The rank of each answer among all entities."""

import torch
from torch import Tensor

from ..data.triples import Triples
from ..nn.base import QueryModel
from ..nn.kernels.counting import count_rivals
from .blocks import Blocks, block_scores, device_of
from .known import KnownAnswers

# Scores this many units in the last place apart are a tie: a matrix product's last bits vary.
TIE_ULPS = 4


def rank_answers(
    model: QueryModel,
    queries: Triples,
    known: KnownAnswers | None,
    blocks: Blocks,
    candidates: Tensor | None = None,
    share: tuple[int, int] = (0, 1),
) -> Tensor:
    """Returns the rank from 1 of each ``(source, relation, answer)``, with ties averaged. Call it frozen.

    A query with a NaN among its scores has the rank NaN.

    Args:
        known: The other answers, which do not compete; ``None`` ranks raw.
        candidates: Distinct entities to rank against, or ``None`` for all.
        share: ``(i, n)`` ranks every n-th batch from the i-th, and leaves the other ranks 0. The batches
            are the same for any n, so the shares add up to exactly the whole.
    """
    source, rel, answer = queries
    device, size = device_of(model), model.num_nodes
    # Each distinct query is scored once, and a batch holds few relations.
    keys, order = (rel * size + source).sort(stable=True)
    keys, row, repeats = keys.unique_consecutive(return_inverse=True, return_counts=True)
    bounds = [0, *repeats.cumsum(0).tolist()]
    answer = answer[order]
    if known is None:
        start = torch.arange(len(answer), device="cpu")
        stop, skipped = start + 1, answer
    else:
        (start, stop), skipped = known.ranges(source[order], rel[order]), known.answers
    if candidates is not None:
        column = torch.full((size,), -1, device="cpu")
        column[candidates] = torch.arange(len(candidates), device="cpu")
        skipped, candidates = column[skipped], candidates.to(device)
    keys, row, answer, start, stop, skipped = (x.to(device) for x in (keys, row, answer, start, stop, skipped))

    chunks = blocks.chunks(candidates, size)
    counts = answer.new_zeros(len(answer), 4)
    for first in range(0, len(keys), blocks.batch_size)[share[0] :: share[1]]:
        batch = keys[first : first + blocks.batch_size]
        span = slice(bounds[first], bounds[first + len(batch)])
        query, rows = model.encode(batch % size, batch // size), row[span] - first
        scores = None
        if candidates is None and len(chunks) == 1:
            scores = block_scores(model, query, slice(None))
            own = scores[rows, answer[span]]
        else:  # By the same product as its rivals, so that an entity with the same embedding ties.
            pieces = zip(rows.split(blocks.chunk_size), answer[span].split(blocks.chunk_size))
            own = torch.cat([block_scores(model, query, ids).gather(0, at[None])[0] for at, ids in pieces])
        slack = own.abs().nan_to_num(posinf=0) * (TIE_ULPS * torch.finfo(own.dtype).eps)
        for offset, chunk in chunks:
            counts[span, :3] += count_rivals(
                block_scores(model, query, chunk) if scores is None else scores,
                *(rows, own - slack, own + slack, start[span], stop[span], skipped, offset),
            )
        counts[span, 2] += own.isnan()
        counts[span, 3] = 2
    above, level, undefined, ranked = counts.cpu().unbind(1)
    ranks = ((above + level + ranked).double() / 2).masked_fill_(undefined > 0, torch.nan)
    return torch.empty_like(ranks).index_copy_(0, order, ranks)
