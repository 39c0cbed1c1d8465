"""Which device this is, and what follows from that."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from torch import Tensor
from torch.nn import Module

HOST_TYPES = ("cpu",)
SUPPORTED_TYPES = ("cpu", "cuda")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class WorkSizes(NamedTuple):
    """How much to compute at a time. A CPU wants it in its cache; a GPU wants few launches."""

    queries: int  # Ranked together.
    scores: int  # In one block of queries by entities.
    activations: int  # Queries times dimension, in one pass of a Transformer.


HOST_SIZES = WorkSizes(queries=256, scores=2**22, activations=2**14)
ACCELERATOR_SIZES = WorkSizes(queries=1024, scores=2**26, activations=2**18)


def is_host(device: torch.device) -> bool:
    """Whether reading a value back is free. On an accelerator it means waiting for the queue."""
    return device.type in HOST_TYPES


def needs_fixed_shapes(device: torch.device) -> bool:
    """Whether this is a training step on an accelerator, in which no shape may depend on data."""
    return not is_host(device) and torch.is_grad_enabled()


def work_sizes(device: torch.device) -> WorkSizes:
    return HOST_SIZES if is_host(device) else ACCELERATOR_SIZES


def device_of(model: Module) -> torch.device:
    return next(model.parameters()).device


def choose_device(device: str | torch.device | None) -> torch.device:
    """Returns the device asked for. By default a GPU if there is one: under torchrun, our own."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if chosen.type not in SUPPORTED_TYPES:
            raise RuntimeError(f"use {' or '.join(SUPPORTED_TYPES)}.")
        if chosen.type == "cuda" and chosen.index is None:
            chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.empty(1, device=chosen)
    except (AssertionError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The device {str(device)!r} is not available: {cause}") from None
    return chosen


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    return min(free, int(limit)) if limit.isdecimal() else free


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning a step's tensors to the system, only to fault them in again.

    It keeps freed blocks up to the largest size that it has seen freed, so it is shown a large one.
    That block is never touched, and costs nothing with another allocator.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def autocast(device: torch.device, bfloat16: bool) -> AbstractContextManager:
    """Runs products in bfloat16, or in their inputs' own precision."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    if not bfloat16 and not torch.is_autocast_enabled(device.type):
        return nullcontext()
    # Cached casts of the weights would go stale in a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, bfloat16, cache_enabled=is_host(device))


def full_precision(device: torch.device) -> AbstractContextManager:
    return autocast(device, bfloat16=False)


def product_dtype(x: Tensor) -> torch.dtype:
    """Returns the precision in which a product with ``x`` would run."""
    kind = x.device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    return x.dtype


def own_randomness(device: torch.device) -> AbstractContextManager:
    """Leaves the generators of the CPU and the device as it found them."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def seed_generators(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
