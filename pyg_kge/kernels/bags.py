"""Weighted sums of a table's rows. The backward pass of torch's ``embedding_bag`` sorts."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .compiled import REORDER, applies, jit, launch


@jit(fastmath=REORDER)
def _backward(
    start: np.ndarray, index: np.ndarray, weight: np.ndarray, grad: np.ndarray, out: np.ndarray
) -> None:
    for bag in range(len(start) - 1):
        for i in range(start[bag], start[bag + 1]):
            row, factor = index[i], weight[i]
            for c in range(grad.shape[1]):
                out[row, c] += factor * grad[bag, c]


def _in_torch(table: Tensor, start: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return F.embedding_bag(index, table, start[:-1], mode="sum", per_sample_weights=weight)


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, *bags: Tensor) -> Tensor:
        ctx.save_for_backward(table, *bags)
        return _in_torch(table.detach(), *bags)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, *bags = ctx.saved_tensors
        grad_table = table.new_zeros(table.shape)
        launch(_backward, *bags, grad, grad_table)
        return grad_table, None, None, None


def bag_sums(table: Tensor, start: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Bag ``b`` sums ``weight[i] * table[index[i]]``, for i in ``start[b]:start[b + 1]``."""
    return (_BagSums.apply if applies(table) else _in_torch)(table, start, index, weight)
