"""Compiles and calls Numba's loops, which take float32 on a CPU."""

import threading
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

from .devices import is_host

# Lets sums be vectorised. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}
PREFETCH_DISTANCE = 4
# Numba's fallback thread pool aborts the process if two threads use it at once.
_POOL = threading.Lock()


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.inttoptr(arguments[0], pointer), whole(0), whole(3), whole(1)]
        )

    return numba.void(numba.intp), generate


@numba.njit(inline="always")
def prefetch(table: np.ndarray, row: int) -> None:
    """Asks for a row ahead of its use. Random rows otherwise wait on memory one by one."""
    start = np.intp(table.ctypes.data) + row * table.strides[0]
    for offset in range(0, table.strides[0], 64):
        _prefetch(start + offset)  # type: ignore[call-arg]


def jit(**options: Any) -> Callable[[Callable], Any]:
    """``numba.njit``, cached on disk if there is a folder to write to."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return decorate


@cache
def _serial(kernel: Any) -> Any:
    """A threaded kernel without threads. It compiles faster, and unlike OpenMP survives a fork."""
    function = FunctionType(kernel.py_func.__code__, kernel.py_func.__globals__)
    function.__qualname__ += "_serial"  # Numba's disk cache goes by name.
    return jit(fastmath=kernel.targetoptions.get("fastmath", False))(function)


def applies(tensor: Tensor) -> bool:
    return is_host(tensor.device) and tensor.dtype == torch.float32


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def launch(kernel: Any, *arguments: Any) -> Any:
    """Calls a kernel on torch's number of threads, with tensors passed as arrays."""
    arrays = [array(value) if isinstance(value, Tensor) else value for value in arguments]
    if "parallel" not in kernel.targetoptions:
        return kernel(*arrays)
    threads = torch.get_num_threads()
    if threads == 1:
        return _serial(kernel)(*arrays)
    with _POOL:
        if numba.get_num_threads() != threads:
            most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
            numba.set_num_threads(min(threads, most))
            # Starting Numba's pool resets the count in the OpenMP runtime that torch uses too.
            torch.set_num_threads(threads)
        return kernel(*arrays)
