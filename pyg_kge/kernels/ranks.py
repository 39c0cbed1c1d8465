"""The rules for ranks and ties.

A list puts higher scores first, and equal ones in the order of their columns. A metric gives tied
scores the average of their places in that list. Neither accepts NaN.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from ..data.triples import expand_ranges
from .compiled import applies, jit, launch
from .devices import work_sizes

# For a metric, scores this many units in the last place apart tie: a product's last bits vary.
TIE_ULPS = 4


def refuse_nan(values: Tensor) -> None:
    if values.isnan().any():
        raise FloatingPointError(
            "The model gives NaN scores, so nothing can be ranked. Did training diverge?"
        )


def top_of_list(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the values and columns ``[B, <= k]`` at the top of each row's list."""
    values, columns = scores.topk(min(k + 1, scores.size(1)))
    refuse_nan(values[:, 0])  # NaN sorts first.
    has_ties = (values[:, 1:] == values[:, :-1]).any(1)
    values, columns = values[:, :k], columns[:, :k]
    if has_ties.any():  # There, topk's choice and order are arbitrary.
        lines, last = scores[has_ties], values[has_ties, -1:]
        above, level = lines > last, lines == last
        room = values.size(1) - above.sum(1, keepdim=True, dtype=torch.int32)
        chosen = above | (level & (level.cumsum(1, dtype=torch.int32) <= room))
        in_column_order = chosen.nonzero()[:, 1].view(len(lines), -1)
        by_score = lines.gather(1, in_column_order).argsort(dim=1, descending=True, stable=True)
        columns[has_ties] = in_column_order.gather(1, by_score)
    return values, columns


def place_in_list(scores: Tensor, column: Tensor) -> Tensor:
    """Returns the place, from 0, of ``column [B]`` in each row's list."""
    refuse_nan(scores.amax())
    own = scores.gather(1, column[:, None])
    earlier = torch.arange(scores.size(1), device=scores.device) < column[:, None]
    return torch.where(earlier, scores >= own, scores > own).sum(1, dtype=torch.int32)


def average_rank(counts: Tensor) -> Tensor:
    """Returns ranks from 1, given :func:`count_rivals` summed over all columns."""
    above, at_least_level, undefined = counts.unbind(1)
    return (1 + (above + at_least_level).double() / 2).masked_fill_(undefined > 0, torch.nan)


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
        for k in range(start[i], stop[i]):
            score = line[skipped[k] - first]
            above = np.int32(above - (score > ceiling))
            level = np.int32(level - (score >= floor))
        counts[i, 0], counts[i, 1] = above, level
        counts[i, 2] = undefined > 0 or floor != floor


def count_rivals(
    scores: Tensor,
    row: Tensor,
    own: Tensor,
    start: Tensor,
    stop: Tensor,
    skipped: Tensor,
    first: int,
) -> Tensor:
    """Returns ``[Q, 3]``: how many scores beat an answer, how many beat or tie it, and any NaN.

    Answer ``i`` has the score ``own[i]``, and competes with ``scores[row[i]]`` but for the columns
    ``skipped[start[i]:stop[i]] - first``.
    """
    slack = own.abs().nan_to_num(posinf=0) * (TIE_ULPS * torch.finfo(own.dtype).eps)
    low, high = own - slack, own + slack
    counts = row.new_empty(len(row), 3)
    if applies(scores):
        launch(_count, scores, row, low, high, start, stop, skipped, first, counts)
        return counts
    counts[:, 2] = scores.amax(1).isnan()[row] | own.isnan()
    # A hub's query can have thousands of answers, each with a copy of its line.
    step = max(1, 2 * work_sizes(scores.device).scores // scores.size(1))
    for begin in range(0, len(row), step):
        part = slice(begin, begin + step)
        lines = scores.index_select(0, row[part])
        owner, position = expand_ranges(start[part], stop[part])
        lines[owner, skipped[position] - first] = torch.nan  # It fails every comparison.
        counts[part, 0] = (lines > high[part, None]).sum(1, dtype=torch.int32)
        counts[part, 1] = (lines >= low[part, None]).sum(1, dtype=torch.int32)
    return counts
