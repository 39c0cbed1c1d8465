"""The rank of each answer among all entities."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.triples import Triples, select
from ..kernels.devices import device_of
from ..kernels.ranks import average_rank, count_rivals
from ..nn import Scorer
from ..nn.query import IndexQuery
from .blocks import Blocks, block_scores
from .known import KnownAnswers


class _Skipped(NamedTuple):
    """What each answer does not compete with: itself, and when filtered the other known answers.

    Answer ``i`` skips column ``c`` if ``first_key[i] + c`` is among the sorted ``keys``.
    """

    first_key: Tensor
    keys: Tensor
    columns: Tensor  # Of each key.

    def within(self, answers: slice, first: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns some answers' ranges of ``columns`` that fall in a chunk, and ``columns``."""
        low = self.first_key[answers] + first
        start, stop = torch.searchsorted(self.keys, torch.stack([low, low + width]))
        return start, stop, self.columns


def _find_skipped(
    queries: Triples, known: KnownAnswers | None, candidates: Tensor | None, num_nodes: int
) -> tuple[Tensor, Tensor, Tensor]:
    source, rel, answer = queries
    if known is None:
        first_key = torch.arange(len(answer), device="cpu") * num_nodes
        keys, entities = first_key + answer, answer
    else:
        first_key, keys, entities = known.first_keys(source, rel), known.keys, known.answers
    if candidates is None:
        return first_key, keys, entities
    column_of = torch.full((num_nodes,), -1, device="cpu")
    column_of[candidates] = torch.arange(len(candidates), device="cpu")
    columns = column_of[entities]
    listed = columns >= 0
    return first_key, (keys - entities + columns)[listed], columns[listed]


def _own_scores(
    model: Scorer, query: IndexQuery, row: Tensor, answer: Tensor, chunk_size: int
) -> Tensor:
    """Uses the same product as for the rivals, so that an entity with the same embedding ties."""
    parts = [
        block_scores(model, query, answers).gather(0, rows[None])[0]
        for rows, answers in zip(row.split(chunk_size), answer.split(chunk_size))
    ]
    return torch.cat(parts)


def rank_answers(
    model: Scorer,
    queries: Triples,
    known: KnownAnswers | None,
    blocks: Blocks,
    candidates: Tensor | None = None,
    process: int = 0,
    num_processes: int = 1,
) -> Tensor:
    """Returns the rank from 1 of each ``(source, relation, answer)``. Call it within ``inference``.

    A query with a NaN among its scores has the rank NaN.

    Args:
        known: The other answers, which do not compete. ``None`` ranks raw.
        candidates: Sorted, distinct entities to rank against, or ``None`` for all.
        process, num_processes: Ranks only this process's batches, and leaves the other ranks 0.
            The batches are the same for any number, so the parts add up to exactly the whole.
    """
    device, num_nodes = device_of(model), model.num_nodes
    # Sorted by relation and source, each distinct query is scored once, among few relations.
    query_keys, order = (queries[1] * num_nodes + queries[0]).sort(stable=True)
    distinct, query_of_answer, repeats = query_keys.unique_consecutive(
        return_inverse=True, return_counts=True
    )
    first_answer = [0, *repeats.cumsum(0).tolist()]
    queries = select(queries, order)
    skipped = _Skipped(
        *(x.to(device) for x in _find_skipped(queries, known, candidates, num_nodes))
    )
    distinct, query_of_answer, answer = (
        x.to(device) for x in (distinct, query_of_answer, queries[2])
    )
    chunks = blocks.chunks(None if candidates is None else candidates.to(device), num_nodes)

    ranks = torch.zeros(len(answer), dtype=torch.float64, device=device)
    for first in range(0, len(distinct), blocks.batch_size)[process::num_processes]:
        batch = distinct[first : first + blocks.batch_size]
        answers = slice(first_answer[first], first_answer[first + len(batch)])
        query, row = (
            model.encode(batch % num_nodes, batch // num_nodes),
            query_of_answer[answers] - first,
        )

        whole = None
        if candidates is None and len(chunks) == 1:
            whole = block_scores(model, query, slice(None))
            own = whole[row, answer[answers]]
        else:
            own = _own_scores(model, query, row, answer[answers], blocks.chunk_size)

        counts = row.new_zeros(len(row), 3)
        for column, chunk in chunks:
            scores = block_scores(model, query, chunk) if whole is None else whole
            start, stop, columns = skipped.within(answers, column, scores.size(1))
            counts += count_rivals(scores, row, own, start, stop, columns, column)
        ranks[answers] = average_rank(counts)
    return torch.empty_like(order, dtype=ranks.dtype).index_copy_(0, order, ranks.cpu())
