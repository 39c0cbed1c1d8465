"""Distances from one row of a table to all its rows, without copying the table."""

import torch
from torch import Tensor

from ..kernels.devices import work_sizes
from ..kernels.gather import gather_dots
from ..kernels.indexing import as_indices


def distances_from(table: Tensor, index: int, p: float) -> Tensor:
    """Returns each row's distance from one. Blocks keep the differences in a CPU's cache."""
    blocks = table.split(max(1, work_sizes(table.device).scores // (32 * table.size(1))))
    return torch.cat([torch.linalg.vector_norm(x - table[index], p, dim=1) for x in blocks])


def cosine_distances(parts: list[Tensor], index: int) -> Tensor:
    """Returns 1 minus each row's cosine with one, for a table that is held in ``parts``."""
    every = as_indices(slice(None), len(parts[0]), parts[0].device)[None]
    sums = (gather_dots(part[index, None], part[index, None], part, every) for part in parts)
    dots, _, squares = torch.stack(list(sums)).sum(0)[:, 0]
    return 1 - dots / (squares * squares[index]).sqrt().clamp(min=1e-30)
