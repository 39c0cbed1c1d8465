"""Scores candidates through a ``forward`` that takes one triple a row."""

from collections.abc import Callable

import torch
from torch import Tensor

from .query import IndexQuery

_ELEMENTS_PER_CALL = 2**21


def score_pointwise(
    forward: Callable[[Tensor, Tensor, Tensor], Tensor],
    query: IndexQuery,
    candidates: Tensor,
    dimension: int,
) -> Tensor:
    """Returns ``[B, K]``. The indices are flat, since PyG's RotatE is wrong on broadcast ones."""
    width = candidates.size(-1)
    tails = candidates.expand(len(query.head), width)
    step = max(1, _ELEMENTS_PER_CALL // max(1, dimension))
    parts = []
    for start in range(0, tails.numel(), step):
        cell = torch.arange(start, min(start + step, tails.numel()), device=tails.device)
        row, column = cell // width, cell % width
        scores = forward(query.head[row], query.rel[row], tails[row, column])
        parts.append(scores.reshape(len(cell)))
    return torch.cat(parts).view(tails.shape)
