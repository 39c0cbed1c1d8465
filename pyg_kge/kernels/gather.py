"""Inner products with each query's own candidates, without gathering ``[B, K, d]``."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.triples import check_range
from .compiled import PREFETCH_DISTANCE, REORDER, applies, array, jit, launch, prefetch

ZERO = np.float32(0)
PIECE = 1024


@jit(inline="always")
def _value(entry: Any, shift: Any, rectify: bool) -> Any:
    return (ZERO if entry + shift < 0 else entry + shift) if rectify else entry


@jit(fastmath=REORDER)
def _dots(
    x: np.ndarray,
    y: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    rectify: bool,
    out: np.ndarray,
) -> None:
    for k in range(len(index)):
        prefetch(table, index[min(k + PREFETCH_DISTANCE, len(index) - 1)])
        row = table[index[k]]
        with_x = with_y = with_itself = ZERO
        for j in range(len(row)):
            value = _value(row[j], y[j], rectify)
            with_x += x[j] * value
            with_y += y[j] * value
            with_itself += value * value
        out[0, k], out[1, k], out[2, k] = with_x, with_y, with_itself


@jit(parallel=True)
def _forward(
    first: np.ndarray,
    second: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    rectify: bool,
    out: np.ndarray,
) -> None:
    pieces = -(-index.shape[1] // PIECE)
    for task in numba.prange(len(index) * pieces):
        i, start = task // pieces, task % pieces * PIECE
        _dots(
            first[i],
            second[i],
            table,
            index[i, start : start + PIECE],
            rectify,
            out[:, i, start : start + PIECE],
        )


@jit(fastmath=REORDER)
def _gradients(
    inputs: tuple,
    rectify: bool,
    sparse: bool,
    part: int,
    parts: int,
    grad_queries: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    """Does one thread's part: a range of the queries' gradients, and a range of the rows'."""
    first, second, table, index, grad = inputs
    low, high = len(grad_rows) * part // parts, len(grad_rows) * (part + 1) // parts
    grad_rows[low:high].reshape(-1)[:] = 0
    for i in range(len(index)):
        x, y, grad_x, grad_y = first[i], second[i], grad_queries[0, i], grad_queries[1, i]
        own_query = i * parts // len(index) == part
        for k in range(index.shape[1]):
            slot = i * index.shape[1] + k if sparse else index[i, k]
            row = table[index[i, k]]
            by_x, by_y, by_itself = grad[0, i, k], grad[1, i, k], grad[2, i, k] + grad[2, i, k]
            if own_query:
                prefetch(table, index[i, min(k + PREFETCH_DISTANCE, index.shape[1] - 1)])
                for j in range(len(row)):
                    value = _value(row[j], y[j], rectify)
                    through = (
                        by_x * x[j] + by_y * y[j] + by_itself * value
                        if rectify and value > 0
                        else ZERO
                    )
                    grad_x[j] += by_x * value
                    grad_y[j] += by_y * value + through
            if low <= slot < high:
                grad_row = grad_rows[slot]
                for j in range(len(row)):
                    value = _value(row[j], y[j], rectify)
                    grad_row[j] += (
                        ZERO
                        if rectify and value == 0
                        else by_x * x[j] + by_y * y[j] + by_itself * value
                    )


@jit(parallel=True)
def _backward(
    inputs: tuple,
    rectify: bool,
    sparse: bool,
    parts: int,
    grad_queries: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    for part in numba.prange(parts):
        _gradients(inputs, rectify, sparse, np.int64(part), parts, grad_queries, grad_rows)


class _GatherDots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        second: Tensor,
        table: Tensor,
        index: Tensor,
        rectify: bool,
        sparse: bool,
    ) -> Tensor:
        ctx.save_for_backward(first, second, table, index)
        ctx.rectify, ctx.sparse = rectify, sparse
        check_range("The entity", index, len(table))
        out = first.new_empty(3, *index.shape)
        launch(_forward, first, second, table, index, rectify, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second, table, index = ctx.saved_tensors
        grad_queries = first.new_zeros(2, *first.shape)
        grad_rows = table.new_empty(index.numel() if ctx.sparse else len(table), table.size(1))
        inputs = tuple(map(array, (*ctx.saved_tensors, grad)))
        launch(
            _backward,
            inputs,
            ctx.rectify,
            ctx.sparse,
            torch.get_num_threads(),
            grad_queries,
            grad_rows,
        )
        if ctx.sparse:
            grad_rows = torch.sparse_coo_tensor(
                index.reshape(1, -1), grad_rows, table.shape, check_invariants=False
            )
        return grad_queries[0], grad_queries[1], grad_rows, None, None, None


def gather_dots(
    first: Tensor,
    second: Tensor,
    table: Tensor,
    index: Tensor,
    sparse: bool = False,
    rectify: bool = False,
) -> Tensor:
    """Returns ``[3, B, K]``: ``table[index]`` times ``first [B, d]``, ``second`` and itself.

    With ``rectify``, each row is first replaced by ``relu(row + second)``.
    """
    if applies(table) and applies(first):
        return _GatherDots.apply(first, second, table, index, rectify, sparse)
    rows = F.embedding(index, table, sparse=sparse).to(first.dtype)
    rows = F.relu(rows + second[:, None]) if rectify else rows
    dots = torch.stack([first, second], 1) @ rows.mT
    return torch.cat([dots.transpose(0, 1), rows.square().sum(-1)[None]])
