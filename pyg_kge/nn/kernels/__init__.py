"""Hot loops, compiled by Numba for float32 on a CPU. Each is tested against the torch code it replaces."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Lets sums be vectorised. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}


def jit(**options: Any) -> Callable[[Callable], Any]:
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)


def applies(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def launch(kernel: Any, *arguments: Any) -> Any:
    """Calls a kernel on torch's number of threads, with tensors passed as arrays."""
    threads = torch.get_num_threads()
    if "parallel" in kernel.targetoptions and numba.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        # Starting Numba's pool resets the count in the OpenMP runtime that it shares with torch.
        torch.set_num_threads(threads)
    return kernel(*[array(value) if isinstance(value, Tensor) else value for value in arguments])
