"""Messages between processes, on a device that their process group can send from."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor


def join_group(device: torch.device) -> tuple[int, int]:
    """Returns this process's rank and the number of processes. Under torchrun, starts the group."""
    started = dist.is_available() and dist.is_initialized()
    if not started and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return 0, 1
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not started:
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave_group)
    return dist.get_rank(), dist.get_world_size()


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def message_device(device: torch.device) -> torch.device:
    """Returns ``device``, or another if the group cannot send from it: NCCL alone has no CPU."""
    served = [entry.split(":")[0] for entry in dist.get_backend_config().split(",")]
    return device if device.type in served else torch.device(served[0])


def _as_message(value: Tensor) -> Tensor:
    return value.detach().to(message_device(value.device)).contiguous()


def sum_in_place(value: Tensor) -> Tensor:
    message = _as_message(value)
    dist.all_reduce(message)
    return value.copy_(message)


def copy_from_first(value: Tensor) -> None:
    message = _as_message(value)
    dist.broadcast(message, 0)
    value.detach().copy_(message)


def gather(value: Tensor) -> list[Tensor]:
    """Returns every process's value. All must have the same shape."""
    message = _as_message(value)
    parts = [torch.empty_like(message) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, message)
    return [part.to(value.device) for part in parts]
