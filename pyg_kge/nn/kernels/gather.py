"""Inner products with each query's own candidates, without gathering ``[B, K, d]``."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import REORDER, applies, jit, launch


@jit(fastmath=REORDER)
def _forward(first: np.ndarray, second: np.ndarray, table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for i in range(index.shape[0]):
        x, y = first[i], second[i]
        for k in range(index.shape[1]):
            if not 0 <= index[i, k] < len(table):
                raise IndexError("An entity index is out of range.")
            row = table[index[i, k]]
            with_x = with_y = with_itself = np.float32(0)
            for j in range(len(row)):
                with_x += x[j] * row[j]
                with_y += y[j] * row[j]
                with_itself += row[j] * row[j]
            out[0, i, k], out[1, i, k], out[2, i, k] = with_x, with_y, with_itself


@jit(fastmath=REORDER)
def _backward(
    first: np.ndarray,
    second: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    grad: np.ndarray,
    slot: np.ndarray,
    grad_queries: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    for i in range(index.shape[0]):
        x, y, grad_x, grad_y = first[i], second[i], grad_queries[0, i], grad_queries[1, i]
        for k in range(index.shape[1]):
            row, grad_row = table[index[i, k]], grad_rows[slot[i, k]]
            by_x, by_y, by_itself = grad[0, i, k], grad[1, i, k], np.float32(2) * grad[2, i, k]
            for j in range(len(row)):
                grad_x[j] += by_x * row[j]
                grad_y[j] += by_y * row[j]
                grad_row[j] += by_x * x[j] + by_y * y[j] + by_itself * row[j]


class _GatherDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, table: Tensor, index: Tensor, sparse: bool) -> Tensor:
        ctx.save_for_backward(first, second, table, index)
        ctx.sparse = sparse
        out = first.new_empty(3, *index.shape)
        launch(_forward, first, second, table, index, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second, table, index = ctx.saved_tensors
        slot = torch.arange(index.numel(), device=index.device).view_as(index) if ctx.sparse else index
        grad_queries = first.new_zeros(2, *first.shape)
        grad_rows = table.new_zeros(index.numel() if ctx.sparse else len(table), table.size(1))
        launch(_backward, first, second, table, index, grad, slot, grad_queries, grad_rows)
        if ctx.sparse:
            grad_rows = torch.sparse_coo_tensor(index.reshape(1, -1), grad_rows, table.shape, check_invariants=False)
        return grad_queries[0], grad_queries[1], grad_rows, None, None


def gather_dots(first: Tensor, second: Tensor, table: Tensor, index: Tensor, sparse: bool) -> Tensor:
    """Returns ``[3, B, K]``: the rows ``table[index]`` times ``first [B, d]``, ``second`` and themselves."""
    if applies(table) and applies(first):
        return _GatherDots.apply(first, second, table, index, sparse)
    rows = F.embedding(index, table, sparse=sparse).to(first.dtype)
    dots = torch.stack([first, second], 1) @ rows.mT
    return torch.cat([dots.transpose(0, 1), rows.square().sum(-1)[None]])
