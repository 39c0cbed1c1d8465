"""L1 distances to many entities, for ranking with TransE."""

import numba
import numpy as np
import torch
from torch import Tensor

from .compiled import applies, jit, launch
from .devices import is_host, work_sizes

WIDTH = 256


@jit(parallel=True)
def _distances(x: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for part in numba.prange(-(-len(table) // WIDTH)):
        _block(x, table, part * WIDTH, out)


@jit()
def _block(x: np.ndarray, table: np.ndarray, start: int, out: np.ndarray) -> None:
    # Vectorised across entities, four coordinates a pass, so each sum has the same order.
    count, size = min(WIDTH, len(table) - start), x.shape[1]
    columns = np.zeros((size, WIDTH), np.float32)
    for k in range(count):
        for j in range(size):
            columns[j, k] = table[start + k, j]
    for i in range(len(x)):
        total = np.zeros(WIDTH, np.float32)
        for j in range(0, size, 4):
            a, b, c, d = x[i, j], x[i, j + 1], x[i, j + 2], x[i, j + 3]
            p, q, r, s = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
            for k in range(WIDTH):
                total[k] += (abs(a - p[k]) + abs(b - q[k])) + (abs(c - r[k]) + abs(d - s[k]))
        for k in range(count):
            out[i, start + k] = total[k]


def distances(x: Tensor, table: Tensor, p: float) -> Tensor:
    """Returns the p-norm distances ``[B, K]`` between ``x [B, d]`` and ``table [K, d]``."""
    if p != 1 or torch.is_grad_enabled():
        return torch.cdist(x, table, p)
    if not is_host(x.device):  # There, cdist gives each distance a whole block of threads.
        step = max(1, 4 * work_sizes(x.device).scores // table.numel())
        norms = [torch.linalg.vector_norm(rows[:, None] - table, 1, 2) for rows in x.split(step)]
        return torch.cat(norms)
    if not applies(x):
        return torch.cdist(x, table, p)
    if extra := -x.size(1) % 4:
        x, table = (torch.nn.functional.pad(rows, (0, extra)) for rows in (x, table))
    out = x.new_empty(len(x), len(table))
    launch(_distances, x, table, out)
    return out
