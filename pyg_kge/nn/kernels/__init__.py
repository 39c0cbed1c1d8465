"""Hot loops, compiled by Numba for float32 on a CPU. Each is tested against the torch code it replaces."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

# Lets sums be vectorised. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}
AHEAD = 4

# glibc returns large freed blocks to the system, so each step would fault its pages in again. Once it has seen
# a block of this size freed, it keeps smaller ones. The block is never touched, and costs nothing elsewhere.
np.empty(31 * 2**20, np.uint8)


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), whole(0), whole(3), whole(1)])

    return numba.void(numba.intp), generate


@numba.njit(inline="always")
def prefetch(table: np.ndarray, row: int) -> None:
    """Asks for a row ahead of its use. Random rows of a large table otherwise wait on memory one by one."""
    start = np.intp(table.ctypes.data) + row * table.strides[0]
    for offset in range(0, table.strides[0], 64):
        _prefetch(start + offset)  # type: ignore[call-arg]


def jit(**options: Any) -> Callable[[Callable], Any]:
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)


@cache
def _serial(kernel: Any) -> Any:
    """A threaded kernel without its threads. It compiles faster, and unlike OpenMP it survives a fork."""
    function = FunctionType(kernel.py_func.__code__, kernel.py_func.__globals__)
    function.__qualname__ += "_serial"  # Numba's disk cache goes by name.
    return jit(fastmath=kernel.targetoptions.get("fastmath", False))(function)


def applies(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def launch(kernel: Any, *arguments: Any) -> Any:
    """Calls a kernel on torch's number of threads, with tensors passed as arrays."""
    threads = torch.get_num_threads()
    if "parallel" in kernel.targetoptions and threads == 1:
        kernel = _serial(kernel)
    elif "parallel" in kernel.targetoptions and numba.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        # Starting Numba's pool resets the count in the OpenMP runtime that it shares with torch.
        torch.set_num_threads(threads)
    return kernel(*[array(value) if isinstance(value, Tensor) else value for value in arguments])
