"""Data-parallel training under ``torchrun``. With one process, everything here does nothing."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module, Parameter

from ..data.triples import Triples, select
from .storage import checksum

_LOST_PEER = ("Connection reset", "Connection closed", "Broken pipe", "Timed out", "NCCL")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "World":
        if not (dist.is_available() and dist.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", 1)) == 1:
                return cls()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return cls(dist.get_rank(), dist.get_world_size())

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if self.size > 1 and any(sign in str(error) for sign in _LOST_PEER):
                raise ConnectionError("Another process of this job has stopped. Continue with --resume.") from error
            raise

    def share(self, batch: Triples) -> tuple[Triples, float]:
        """Returns this process's triples, and their weight in the batch's mean loss."""
        if self.size == 1:
            return batch, 1.0
        own = select(batch, slice(self.rank, None, self.size))
        # A process that a short batch leaves empty-handed must still take part.
        return (own, len(own[0]) / len(batch[0])) if len(own[0]) else (select(batch, slice(1)), 0.0)

    def total(self, value: Tensor) -> Tensor:
        if self.size > 1:
            value = value.clone()
            dist.all_reduce(value)
        return value

    def any(self, *flags: bool) -> list[bool]:
        """Returns which flags some process has raised."""
        return (self.total(torch.tensor(flags, dtype=torch.int32, device="cpu")) > 0).tolist()

    def _gather(self, value: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(value) for _ in range(self.size)]
        dist.all_gather(parts, value.contiguous())
        return parts

    def sum_gradients(self, parameters: list[Parameter]) -> None:
        """Sums dense gradients in one message, and exchanges only the rows of sparse ones."""
        if self.size == 1:
            return
        dense = [p.grad for p in parameters if p.grad is not None and not p.grad.is_sparse]
        if dense:
            total = torch.cat([grad.flatten() for grad in dense])
            dist.all_reduce(total)
            for grad, part in zip(dense, total.split([grad.numel() for grad in dense])):
                grad.copy_(part.view_as(grad))
        for parameter in parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                index, values = parameter.grad._indices()[0], parameter.grad._values()
                sizes = [int(size) for size in self._gather(index.new_tensor([len(index)]))]
                joined = []
                for own in (index, values):
                    padded = torch.cat([own, own.new_zeros(max(sizes) - len(own), *own.shape[1:])])
                    joined.append(torch.cat([part[:size] for part, size in zip(self._gather(padded), sizes)]))
                parameter.grad = torch.sparse_coo_tensor(
                    joined[0][None], joined[1], parameter.shape, check_invariants=False
                )

    def copy_from_first(self, model: Module) -> None:
        if self.size > 1:
            for parameter in model.parameters():
                dist.broadcast(parameter.detach(), 0)

    def check_same(self, model: Module) -> None:
        if self.size > 1:
            sums = self._gather(torch.tensor([checksum(dict(model.named_parameters()))], device="cpu"))
            if len({int(one) for one in sums}) > 1:
                raise RuntimeError("The processes ended with different weights.")
