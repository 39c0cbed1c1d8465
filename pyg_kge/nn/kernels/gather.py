"""Inner products with each query's own candidates, without gathering ``[B, K, d]``."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import AHEAD, REORDER, applies, jit, launch, prefetch

ZERO = np.float32(0)


@jit(fastmath=REORDER)
def _forward(
    first: np.ndarray, second: np.ndarray, table: np.ndarray, index: np.ndarray, rectify: bool, out: np.ndarray
) -> None:
    for i in range(index.shape[0]):
        x, y = first[i], second[i]
        for k in range(index.shape[1]):
            if not 0 <= index[i, k] < len(table):
                raise IndexError("An entity index is out of range.")
            prefetch(table, index.flat[min(i * index.shape[1] + k + AHEAD, index.size - 1)])
            row = table[index[i, k]]
            with_x = with_y = with_itself = ZERO
            for j in range(len(row)):
                value = (ZERO if row[j] + y[j] < 0 else row[j] + y[j]) if rectify else row[j]
                with_x += x[j] * value
                with_y += y[j] * value
                with_itself += value * value
            out[0, i, k], out[1, i, k], out[2, i, k] = with_x, with_y, with_itself


@jit(fastmath=REORDER)
def _backward(
    first: np.ndarray,
    second: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    grad: np.ndarray,
    rectify: bool,
    sparse: bool,
    grad_queries: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    for i in range(index.shape[0]):
        x, y, grad_x, grad_y = first[i], second[i], grad_queries[0, i], grad_queries[1, i]
        for k in range(index.shape[1]):
            place = i * index.shape[1] + k
            ahead = index.flat[min(place + AHEAD, index.size - 1)]
            prefetch(table, ahead)
            prefetch(grad_rows, place + AHEAD if sparse else ahead)
            row, grad_row = table[index[i, k]], grad_rows[place if sparse else index[i, k]]
            by_x, by_y, by_itself = grad[0, i, k], grad[1, i, k], np.float32(2) * grad[2, i, k]
            if sparse:
                for j in range(len(row)):
                    grad_row[j] = 0
            for j in range(len(row)):
                value = (ZERO if row[j] + y[j] < 0 else row[j] + y[j]) if rectify else row[j]
                by_value = ZERO if rectify and value == 0 else by_x * x[j] + by_y * y[j] + by_itself * value
                grad_x[j] += by_x * value
                grad_y[j] += by_y * value + (by_value if rectify else ZERO)
                grad_row[j] += by_value


class _GatherDots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, table: Tensor, index: Tensor, rectify: bool, sparse: bool
    ) -> Tensor:
        ctx.save_for_backward(first, second, table, index)
        ctx.rectify, ctx.sparse = rectify, sparse
        out = first.new_empty(3, *index.shape)
        launch(_forward, first, second, table, index, rectify, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second, table, index = ctx.saved_tensors
        grad_queries = first.new_zeros(2, *first.shape)
        grad_rows = table.new_empty(index.numel() if ctx.sparse else len(table), table.size(1))
        if not ctx.sparse:
            grad_rows.numpy().fill(0)  # A memset, which is several times faster than torch's loop.
        launch(_backward, first, second, table, index, grad, ctx.rectify, ctx.sparse, grad_queries, grad_rows)
        if ctx.sparse:
            grad_rows = torch.sparse_coo_tensor(index.reshape(1, -1), grad_rows, table.shape, check_invariants=False)
        return grad_queries[0], grad_queries[1], grad_rows, None, None, None


def gather_dots(
    first: Tensor, second: Tensor, table: Tensor, index: Tensor, sparse: bool = False, rectify: bool = False
) -> Tensor:
    """Returns ``[3, B, K]``: the rows ``table[index]`` times ``first [B, d]``, ``second`` and themselves.

    With ``rectify``, each row is first replaced by ``relu(row + second)``.
    """
    if applies(table) and applies(first):
        return _GatherDots.apply(first, second, table, index, rectify, sparse)
    rows = F.embedding(index, table, sparse=sparse).to(first.dtype)
    rows = F.relu(rows + second[:, None]) if rectify else rows
    dots = torch.stack([first, second], 1) @ rows.mT
    return torch.cat([dots.transpose(0, 1), rows.square().sum(-1)[None]])
