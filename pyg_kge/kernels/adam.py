"""Adam on just the rows that a sparse gradient touches."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from .compiled import PREFETCH_DISTANCE, applies, array, jit, launch, prefetch
from .indexing import sparse_rows


@jit()
def _update(
    tables: tuple, index: np.ndarray, order: np.ndarray, grads: np.ndarray, constants: np.ndarray
) -> None:
    """Visits the gradient's entries in ``order``, which keeps those of one row together."""
    weight, mean, square = tables
    step_size, mean_rate, square_rate, eps = constants[0], constants[1], constants[2], constants[3]
    total = np.zeros(grads.shape[1], np.float32)
    for k in range(len(order)):
        ahead = order[min(k + PREFETCH_DISTANCE, len(order) - 1)]
        prefetch(grads, ahead)
        prefetch(weight, index[ahead])
        prefetch(mean, index[ahead])
        prefetch(square, index[ahead])

        row, grad = index[order[k]], grads[order[k]]
        for j in range(len(total)):
            total[j] += grad[j]
        row_is_complete = k + 1 == len(order) or index[order[k + 1]] != row
        if row_is_complete:
            w, m, v = weight[row], mean[row], square[row]
            for j in range(len(total)):
                m[j] += mean_rate * (total[j] - m[j])
                v[j] += square_rate * (total[j] * total[j] - v[j])
                w[j] -= step_size * m[j] / (np.sqrt(v[j]) + eps)
                total[j] = 0


@jit(parallel=True)
def _update_in_parts(
    tables: tuple,
    index: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    grads: np.ndarray,
    constants: np.ndarray,
) -> None:
    for part in numba.prange(len(bounds) - 1):
        _update(tables, index, order[bounds[part] : bounds[part + 1]], grads, constants)


def _sort_by_row(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted rows and their order. Sorting packed pairs is faster than ``argsort``."""
    count = len(index)
    packed = np.sort(index * count + np.arange(count))
    return packed // count, packed % count


def _thread_bounds(sorted_rows: np.ndarray) -> np.ndarray:
    """Divides the entries evenly among the threads, but never within a row."""
    per_thread = math.ceil(len(sorted_rows) / torch.get_num_threads())
    first_rows = sorted_rows[::per_thread]
    return np.append(sorted_rows.searchsorted(first_rows), len(sorted_rows))


class RowAdam(torch.optim.SparseAdam):
    """``SparseAdam``, in one pass over the touched rows."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        weights = [(weight, group) for group in self.param_groups for weight in group["params"]]
        if closure or not all(applies(weight) for weight, _ in weights):
            return super().step(closure)
        for weight, group in weights:
            if weight.grad is not None:
                self._step_rows(weight, *sparse_rows(weight.grad), group)

    def _step_rows(self, weight: Tensor, rows: Tensor, grads: Tensor, group: dict) -> None:
        if not len(rows):
            return
        state = self.state[weight]
        if not state:
            state["step"] = 0
            state["exp_avg"] = torch.zeros_like(weight)
            state["exp_avg_sq"] = torch.zeros_like(weight)
        state["step"] += 1

        beta1, beta2 = group["betas"]
        step_size = group["lr"] * (1 - beta2 ** state["step"]) ** 0.5 / (1 - beta1 ** state["step"])
        constants = np.array([step_size, 1 - beta1, 1 - beta2, group["eps"]], np.float32)
        tables = tuple(
            array(table.view(len(table), -1))
            for table in (weight, state["exp_avg"], state["exp_avg_sq"])
        )
        sorted_rows, order = _sort_by_row(array(rows))
        bounds = _thread_bounds(sorted_rows)
        launch(
            _update_in_parts, tables, rows, order, bounds, grads.reshape(len(rows), -1), constants
        )
        torch.autograd.graph.increment_version(weight)
