"""A training step's forward and backward passes, replayed from a CUDA graph."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..kernels import graphs
from ..kernels.devices import autocast
from ..nn import Scorer


class CapturedStep:
    """Computes ``model.loss`` and its gradients. On CUDA, it records that work once and replays it.

    A small step otherwise spends most of its time in Python. A call *replaces* each parameter's
    ``grad``, so it needs no ``zero_grad`` and cannot accumulate. The optimiser stays outside.

    The step runs eagerly on a CPU, for a batch smaller than the largest so far, and for a model
    that does not declare ``fixed_shapes``. It is recorded anew when parameters are frozen or
    moved, or the objective is replaced. After any other change to the model, make a new one.

    Args:
        model: Any ``KGEModel``.
        bfloat16: Runs the products in that precision.

    Example:
        >>> graph = datasets.load("example")
        >>> model = CoPE.from_graph(graph, hidden_channels=16)
        >>> step, optimizer = CapturedStep(model), torch.optim.Adam(model.parameters())
        >>> for batch in model.loader(*graph.triples("train"), batch_size=128, shuffle=True):
        ...     loss = step(*batch)
        ...     optimizer.step()
    """

    def __init__(self, model: KGEModel, bfloat16: bool = False) -> None:
        self.model, self.bfloat16 = model, bfloat16
        self._parameters = list(model.parameters())
        self._recording: _Recording | None = None

    def __call__(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the batch's loss, detached, and leaves its gradients on the parameters."""
        batch = [head_index, rel_type, tail_index]
        if not graphs.can_record(head_index.device) or not isinstance(self.model, Scorer):
            return self._eagerly(batch)
        conditions = self._conditions()
        if self._recording and self._recording.is_outdated(conditions, len(head_index)):
            self._recording = None  # Frees its memory, before the next takes more.
        if self._recording is None and self.model.can_be_captured():
            self._recording = _Recording(self._eagerly, batch, self._parameters, conditions)
        if self._recording is None or len(head_index) < self._recording.batch_size:
            return self._eagerly(batch)
        return self._recording.replay(batch)

    def _conditions(self) -> list[Any]:
        weights = [(weight.data_ptr(), weight.requires_grad) for weight in self._parameters]
        objective = self.model.objective
        return [self.model.training, objective, id(objective), weights]

    def _eagerly(self, batch: list[Tensor]) -> Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        with autocast(batch[0].device, self.bfloat16):
            loss = self.model.loss(*batch)
        loss.backward()
        return loss.detach()


class _Recording:
    """A recorded step, with the tensors that it reads and writes at every replay."""

    def __init__(
        self,
        step: Callable[[list[Tensor]], Tensor],
        batch: list[Tensor],
        parameters: list[Tensor],
        conditions: list[Any],
    ) -> None:
        self.batch, self.batch_size = [index.clone() for index in batch], len(batch[0])
        self.parameters, self.conditions = parameters, conditions

        def work() -> None:
            self.loss = step(self.batch)

        self.run = graphs.record(work, batch[0].device)
        self.gradients = [parameter.grad for parameter in parameters]

    def is_outdated(self, conditions: list[Any], batch_size: int) -> bool:
        return conditions != self.conditions or batch_size > self.batch_size

    def replay(self, batch: list[Tensor]) -> Tensor:
        for recorded, index in zip(self.batch, batch):
            recorded.copy_(index)
        self.run()
        for parameter, gradient in zip(self.parameters, self.gradients):
            parameter.grad = gradient
        return self.loss.clone()
