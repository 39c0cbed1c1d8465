"""Data-parallel training under ``torchrun``. With one process, everything here does nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..data.triples import Triples, select
from ..files import checksum
from ..kernels import collectives
from ..kernels.indexing import sparse_rows

_LOST_PEER = ("Connection reset", "Connection closed", "Broken pipe", "Timed out", "NCCL")


@dataclass(frozen=True)
class World:
    """This process, among those of its job."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "World":
        return cls(*collectives.join_group(device))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Turns the loss of another process into a plain error."""
        try:
            yield
        except RuntimeError as error:
            if self.size > 1 and any(sign in str(error) for sign in _LOST_PEER):
                message = "Another process of this job has stopped. Continue with `resume=True`."
                raise ConnectionError(message) from error
            raise

    def own_part(self, batch: Triples) -> tuple[Triples, float]:
        """Returns this process's triples, and their weight in the batch's mean loss."""
        if self.size == 1:
            return batch, 1.0
        own = select(batch, slice(self.rank, None, self.size))
        if not len(own[0]):  # A process that a short batch leaves without any must still take part.
            return select(batch, slice(1)), 0.0
        return own, len(own[0]) / len(batch[0])

    def total(self, value: Tensor) -> Tensor:
        return value if self.size == 1 else collectives.sum_in_place(value.clone())

    def any(self, flag: bool) -> bool:
        """Whether some process has raised the flag."""
        return bool(self.total(torch.tensor([int(flag)], device="cpu")))

    def wait_for_all(self) -> None:
        self.any(False)

    def sum_gradients(self, parameters: list[Parameter], weight: float) -> None:
        """Replaces each gradient by its weighted sum over the processes."""
        if self.size == 1:
            return
        dense = []
        for parameter in parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = _sum_sparse(parameter.grad, weight)
            elif parameter.grad is not None:
                dense.append(parameter.grad)
        if dense:  # In one message.
            total = collectives.sum_in_place(torch.cat([grad.flatten() for grad in dense]) * weight)
            for grad, part in zip(dense, total.split([grad.numel() for grad in dense])):
                grad.copy_(part.view_as(grad))

    def copy_from_first(self, model: Module) -> None:
        if self.size > 1:
            for parameter in model.parameters():
                collectives.copy_from_first(parameter)

    def check_same(self, model: Module) -> None:
        if self.size > 1:
            own = torch.tensor([checksum(dict(model.named_parameters()))], device="cpu")
            if any(int(other) != int(own) for other in collectives.gather(own)):
                raise RuntimeError("The processes ended with different weights.")


def _sum_sparse(grad: Tensor, weight: float) -> Tensor:
    """Exchanges only the rows that each process touched."""
    rows, values = sparse_rows(grad)
    sizes = [int(size) for size in collectives.gather(rows.new_tensor([len(rows)]))]

    def from_all(own: Tensor) -> Tensor:
        padded = torch.cat([own, own.new_zeros(max(sizes) - len(own), *own.shape[1:])])
        return torch.cat([part[:size] for part, size in zip(collectives.gather(padded), sizes)])

    rows, values = from_all(rows), from_all(values * weight)
    return torch.sparse_coo_tensor(rows[None], values, grad.shape, check_invariants=False)
