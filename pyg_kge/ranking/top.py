"""The best answers to queries."""

import torch
from torch import Tensor

from ..kernels.devices import device_of, work_sizes
from ..kernels.indexing import Candidates, distinct_keys
from ..kernels.ranks import top_of_list
from ..nn import Scorer
from .blocks import Blocks, block_scores
from .known import KnownAnswers


def _columns_in(chunk: Candidates, entity: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Returns the columns of those entities that are in a chunk, and which those are."""
    if isinstance(chunk, slice):
        column = entity - chunk.start
        inside = (column >= 0) & (column < width)
    else:
        column = torch.searchsorted(chunk, entity).clamp_(max=width - 1)
        inside = chunk[column] == entity
    return column.masked_select(inside), inside


def strike_out(scores: Tensor, chunk: Candidates, row: Tensor, answer: Tensor) -> None:
    """Sets the scores of some (row, entity) to ``-inf``. A listed chunk must be sorted."""
    if len(row):
        column, inside = _columns_in(chunk, answer.to(scores.device), scores.size(1))
        scores[row.to(scores.device)[inside], column] = -torch.inf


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

    The ``known`` answers, and the entities ``excluded``, score ``-inf``.
    """
    device, num_nodes = device_of(model), model.num_nodes
    # Sorted by relation and source, each distinct query is scored once, among few relations.
    distinct, slot = distinct_keys(rel * num_nodes + source)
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
            if excluded is not None and len(excluded):
                scores.index_fill_(1, _columns_in(chunk, excluded, scores.size(1))[0], -torch.inf)
            values, columns = top_of_list(scores, k)
            best = merge_tops(best, (values, columns + first_column), k)
        assert best
        values, columns = best
        batches.append((values, columns if candidates is None else candidates[columns]))
    values, entities = (torch.cat(parts).cpu() for parts in zip(*batches))
    return values[slot], entities[slot]
