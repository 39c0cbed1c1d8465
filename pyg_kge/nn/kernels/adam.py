"""Adam on just the rows that a sparse gradient touches."""

from typing import Any

import numba
import numpy as np
import torch

from . import AHEAD, applies, array, jit, launch, prefetch


@jit()
def _update(
    weight: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    index: np.ndarray,
    order: np.ndarray,
    grads: np.ndarray,
    constants: np.ndarray,
) -> None:
    step_size, mean_rate, square_rate, eps = constants[0], constants[1], constants[2], constants[3]
    total = np.zeros(grads.shape[1], np.float32)
    for k in range(len(order)):
        ahead = order[min(k + AHEAD, len(order) - 1)]
        prefetch(grads, ahead)
        prefetch(weight, index[ahead])
        prefetch(mean, index[ahead])
        prefetch(square, index[ahead])
        row, grad = index[order[k]], grads[order[k]]
        for j in range(len(total)):
            total[j] += grad[j]
        if k + 1 == len(order) or index[order[k + 1]] != row:
            w, m, v = weight[row], mean[row], square[row]
            for j in range(len(total)):
                m[j] += mean_rate * (total[j] - m[j])
                v[j] += square_rate * (total[j] * total[j] - v[j])
                w[j] -= step_size * m[j] / (np.sqrt(v[j]) + eps)
                total[j] = 0


@jit(parallel=True)
def _update_all(
    tables: tuple, index: np.ndarray, order: np.ndarray, bounds: np.ndarray, grads: np.ndarray, constants: np.ndarray
) -> None:
    for part in numba.prange(len(bounds) - 1):
        _update(tables[0], tables[1], tables[2], index, order[bounds[part] : bounds[part + 1]], grads, constants)


class RowAdam(torch.optim.SparseAdam):
    """``SparseAdam``, in one pass over the touched rows."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if closure or not all(applies(p) for group in self.param_groups for p in group["params"]):
            return super().step(closure)
        for group in self.param_groups:
            first, second = group["betas"]
            for weight in group["params"]:
                if weight.grad is None or not weight.grad._nnz():
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                state["step"] = step = int(state["step"]) + 1
                size = group["lr"] * (1 - second**step) ** 0.5 / (1 - first**step)
                constants = np.array([size, 1 - first, 1 - second, group["eps"]], np.float32)
                index, grads = array(weight.grad._indices()[0]), weight.grad._values()
                rows, order = np.divmod(np.sort(index * len(index) + np.arange(len(index))), len(index))
                # Threads split the entries between rows, never within one.
                bounds = np.append(rows.searchsorted(rows[:: -(-len(rows) // torch.get_num_threads())]), len(rows))
                tables = tuple(array(t.view(len(t), -1)) for t in (weight, state["exp_avg"], state["exp_avg_sq"]))
                launch(_update_all, tables, index, order, bounds, grads.reshape(len(index), -1), constants)
                torch.autograd.graph.increment_version(weight)
