"""Dropout with a mask from a vectorised hash. torch's CPU sampler costs more than a small layer."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .compiled import jit, launch
from .devices import is_host

_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}


@jit()
def _fill(mask: np.ndarray, kept: np.ndarray, threshold: int, seed: int) -> None:
    value, limit, start = kept[0], np.uint32(threshold), np.uint32(seed)
    for i in range(len(mask)):
        state = np.uint32(np.uint32(i) * np.uint32(0x9E3779B1) + start)
        state = np.uint32((state ^ (state >> np.uint32(16))) * np.uint32(0x7FEB352D))
        state = np.uint32((state ^ (state >> np.uint32(15))) * np.uint32(0x846CA68B))
        mask[i] = value if state >= limit else 0


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or rate == 0:
        return x
    if not is_host(x.device) or x.dtype not in _BITS or not 0 < rate < 1:
        return F.dropout(x, rate)
    # NumPy has no bfloat16, so the mask is written as bit patterns.
    mask, kept = x.new_empty(x.shape), x.new_full((1,), 1 / (1 - rate)).view(_BITS[x.dtype])
    seed = int(torch.randint(2**32, (), device="cpu"))
    launch(_fill, mask.view(-1).view(kept.dtype), kept, int(rate * 2**32), seed)
    return x * mask
