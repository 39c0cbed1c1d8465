"""The best answers to queries."""

import torch
from torch import Tensor

from ..kernels.devices import device_of, work_sizes
from ..kernels.indexing import Candidates
from ..kernels.ranks import top_of_list
from ..nn import Scorer
from .blocks import Blocks, block_scores
from .known import KnownAnswers


def strike_out(scores: Tensor, chunk: Candidates, row: Tensor, answer: Tensor) -> None:
    """Sets the scores of some (row, entity) to ``-inf``. A listed chunk must be sorted."""
    row, answer = row.to(scores.device), answer.to(scores.device)
    if isinstance(chunk, slice):
        column = answer - chunk.start
        inside = (column >= 0) & (column < scores.size(1))
    else:
        column = torch.searchsorted(chunk, answer).clamp_(max=len(chunk) - 1)
        inside = chunk[column] == answer
    scores[row[inside], column[inside]] = -torch.inf


def merge_tops(
    first: tuple[Tensor, Tensor] | None, second: tuple[Tensor, Tensor], k: int
) -> tuple[Tensor, Tensor]:
    """Takes two lists of (scores, items), each ``[B, ?]``, and returns the best k of both."""
    if first is None:
        return second
    scores, kept = top_of_list(torch.cat([first[0], second[0]], 1), k)
    return scores, torch.cat([first[1], second[1]], 1).gather(1, kept)


def top_answers(
    model: Scorer,
    source: Tensor,
    rel: Tensor,
    k: int,
    known: KnownAnswers | None,
    candidates: Tensor | None = None,
    excluded: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns scores and entities ``[Q, <= k]``, best first. Call it within ``inference``.

    The ``known`` answers, and the entities marked in ``excluded [N]``, score ``-inf``.
    """
    device, num_nodes = device_of(model), model.num_nodes
    # Sorted by relation and source, each distinct query is scored once, among few relations.
    distinct, slot = (rel * num_nodes + source).unique(return_inverse=True)
    blocks = Blocks.choose(device, min(len(distinct), work_sizes(device).queries))
    candidates = None if candidates is None else candidates.to(device)
    excluded = None if excluded is None else excluded.to(device)

    batches = []
    for keys in distinct.split(blocks.batch_size):
        sources, rels = keys % num_nodes, keys // num_nodes
        query = model.encode(sources.to(device), rels.to(device))
        known_entries = known.entries(sources, rels) if known else None
        best = None
        for first_column, chunk in blocks.chunks(candidates, num_nodes):
            scores = block_scores(model, query, chunk)
            if known_entries:
                strike_out(scores, chunk, *known_entries)
            if excluded is not None:
                scores.masked_fill_(excluded[chunk], -torch.inf)
            values, columns = top_of_list(scores, k)
            best = merge_tops(best, (values, columns + first_column), k)
        assert best
        values, columns = best
        batches.append((values, columns if candidates is None else candidates[columns]))
    values, entities = (torch.cat(parts).cpu() for parts in zip(*batches))
    return values[slot], entities[slot]
