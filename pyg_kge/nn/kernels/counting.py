"""Counts the candidates that beat or tie each answer."""

import numba
import numpy as np
import torch
from torch import Tensor

from ...data.triples import expand_ranges
from . import applies, jit, launch


@jit(parallel=True)
def _count(
    scores: np.ndarray,
    row: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    skipped: np.ndarray,
    first: int,
    counts: np.ndarray,
) -> None:
    for i in numba.prange(len(row)):
        line, floor, ceiling = scores[row[i]], low[i], high[i]
        above = level = undefined = np.int32(0)
        for j in range(len(line)):
            above = np.int32(above + (line[j] > ceiling))
            level = np.int32(level + (line[j] >= floor))
            undefined = np.int32(undefined + (line[j] != line[j]))
        counts[i, 0], counts[i, 1], counts[i, 2] = above, level, undefined
        for k in range(start[i], stop[i]):
            column = skipped[k] - first
            if 0 <= column < len(line):
                counts[i, 0] -= line[column] > ceiling
                counts[i, 1] -= line[column] >= floor


def count_rivals(
    scores: Tensor, row: Tensor, low: Tensor, high: Tensor, start: Tensor, stop: Tensor, skipped: Tensor, first: int
) -> Tensor:
    """Returns ``[Q, 3]``: how many of ``scores[row[i]]`` are above ``high[i]``, reach ``low[i]``, and are NaN.

    Answer ``i`` does not count the columns ``skipped[start[i]:stop[i]] - first``.
    """
    if applies(scores):
        counts = row.new_empty(len(row), 3)
        launch(_count, scores, row, low, high, start, stop, skipped, first, counts)
        return counts
    lines = scores.index_select(0, row)
    undefined = lines.isnan().sum(1)
    owner, position = expand_ranges(start, stop)
    column = skipped[position] - first
    inside = (column >= 0) & (column < lines.size(1))
    lines[owner[inside], column[inside]] = torch.nan  # It fails every comparison.
    return torch.stack([(lines > high[:, None]).sum(1), (lines >= low[:, None]).sum(1), undefined], 1)
