"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.inspection import degrees
from ..data.triples import Triples, fixed_sample
from ..nn import QueryModel
from ..nn.adapters import as_trainable
from ..ranking.blocks import device_of
from ..ranking.evaluation import rank_triples
from ..ranking.known import KnownAnswers
from . import storage
from .distributed import World
from .optimizers import Optimizer
from .settings import Plan
from .storage import under

# Validation while training uses a fixed sample of at most this many triples, and of scores a side.
VALIDATION_TRIPLES, VALIDATION_SCORES = 5_000, 10**9
# Steps this small gain little from threads, and are many times slower with them if another program holds a core.
SERIAL_NODES, SERIAL_WEIGHTS = 1_000, 500_000
FINE_TUNING_PATIENCE = 3
# An epoch whose mean loss is this many times the first step's has diverged, even if it is still finite.
DIVERGED = 1_000
# The loss is read, and the processes confer, about this often.
SECONDS_A_CHECK = 0.25
# Training runs this many times as long as the last checkpoint took before it takes another.
CHECKPOINT_SPACING = 50


class Stage(NamedTuple):
    parameters: list[Parameter]
    lr: float
    epochs: int


@dataclass
class Progress:
    """Where training stands. With the weights and the optimiser's state, all that resuming needs."""

    epochs: list[int] = field(default_factory=lambda: [0])  # Finished, for each stage begun.
    step: int = 0  # Within the epoch.
    loss: float = 0.0  # Summed over those steps.
    first_loss: float | None = None
    seconds: float = 0.0
    best_mrr: float | None = None
    kept_epochs: list[int] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


class Trainer:
    """Trains a model in place. Each step's randomness comes from its number, so it can resume at any step."""

    def __init__(self, model: KGEModel, graph: KnowledgeGraph, plan: Plan, folder: Path | None, world: World) -> None:
        self.model, self.graph, self.folder, self.world = model, graph, folder, world
        self.fixed_epochs = plan.held_out_metrics["kept_epochs"] if plan.held_out_metrics else None
        self.settings, self.device = plan.settings, device_of(model)
        self.trainable, self.progress = as_trainable(model), Progress()
        self.best: dict[str, Tensor] = {}
        self.order = torch.Generator()
        triples = (index.to(self.device) for index in graph.triples("train"))
        self.loader = model.loader(*triples, batch_size=self.settings.batch_size, shuffle=True, generator=self.order)
        self.stages = [
            Stage([p for p in model.parameters() if p.requires_grad], self.settings.lr, self.settings.epochs)
        ]
        if self.settings.fine_tune_epochs:
            self.stages += [Stage(own, lr, self.settings.fine_tune_epochs) for own, lr in model.fine_tuning_stages()]
        self.optimizer = Optimizer(model, self.stages[0].parameters, self.settings)
        self.next_checkpoint, self.clock = 0.0, time.perf_counter()
        self.saved_epochs = self.progress.kept_epochs

        valid = graph.triples("valid")
        size = min(VALIDATION_TRIPLES, max(100, VALIDATION_SCORES // graph.num_nodes))
        self.valid = fixed_sample(valid, size)
        if len(valid[0]):
            self.known = KnownAnswers(graph, torch.cat([self.valid[0], self.valid[2]]))

    def checkpoint(self) -> None:
        if self.folder is None or self.world.rank:
            return
        began = time.perf_counter()
        tensors = _prefixed("model.", self.model.state_dict()) | _prefixed("best.", self.best)
        tensors |= _prefixed("optimizer.", self.optimizer.state())
        storage.write_tensors(self.folder / storage.CHECKPOINT, tensors, asdict(self.progress))
        if self.best and self.saved_epochs != self.progress.kept_epochs:
            storage.write_tensors(self.folder / storage.WEIGHTS, self.best)
            self.saved_epochs = self.progress.kept_epochs
        self.next_checkpoint = began + CHECKPOINT_SPACING * (time.perf_counter() - began)

    def restore(self, tensors: Mapping[str, Tensor], progress: dict[str, Any]) -> None:
        self.progress = Progress(**progress)
        self.model.load_state_dict(under("model.", tensors))
        self.best = {name: tensor.clone() for name, tensor in under("best.", tensors).items()}
        self.optimizer = Optimizer(self.model, self.stages[len(self.progress.epochs) - 1].parameters, self.settings)
        self.optimizer.restore(under("optimizer.", tensors))

    def train(self, minutes: float | None, show: Callable[[float, Progress], None]) -> str:
        """Returns ``"finished"``, ``"diverged"`` or ``"paused"``, with the best weights so far in the model."""
        deadline = time.perf_counter() + 60 * minutes if minutes else math.inf
        planned, status = sum(self.fixed_epochs or [stage.epochs for stage in self.stages]), "finished"
        if isinstance(self.trainable, QueryModel):
            degree = degrees(self.graph).to(self.device)
            self.trainable.objective = self.settings.objective(degree / degree.sum())
        self.clock, threads = time.perf_counter(), torch.get_num_threads()
        if self.graph.num_nodes < SERIAL_NODES and sum(p.numel() for p in self.model.parameters()) < SERIAL_WEIGHTS:
            torch.set_num_threads(1)
        try:
            for _ in self._advance():
                now = self._tick()
                show((sum(self.progress.epochs) + self.progress.step / len(self.loader)) / planned, self.progress)
                due, late = self.world.any(now > self.next_checkpoint and not self.world.rank, now > deadline)
                if due or late:
                    self.checkpoint()
                if late:
                    status = "paused"
                    break
        except FloatingPointError:
            if not self.best:
                raise FloatingPointError("The loss diverged before any weights were worth keeping. Lower lr.") from None
            status = "diverged"
        finally:
            torch.set_num_threads(threads)
            if isinstance(self.trainable, QueryModel):
                self.trainable.objective = self.settings.objective()
            self._unfreeze(self.stages[0].parameters)
            self.model.zero_grad()
        if self.best:
            self.model.load_state_dict(self.best)
        self.model.eval()
        return status

    def _tick(self) -> float:
        now = time.perf_counter()
        self.progress.seconds, self.clock = self.progress.seconds + now - self.clock, now
        return now

    def _unfreeze(self, parameters: list[Parameter]) -> None:
        moving = set(parameters)
        for parameter in self.stages[0].parameters:
            parameter.requires_grad_(parameter in moving)

    def _advance(self) -> Iterator[None]:
        """Trains through the stages, yielding wherever a checkpoint may be taken."""
        progress, fixed = self.progress, self.fixed_epochs
        for number, stage in list(enumerate(self.stages))[len(progress.epochs) - 1 :]:
            if number == len(progress.epochs):
                progress.epochs.append(0)
                self.model.load_state_dict(self.best)
                self.optimizer = Optimizer(self.model, stage.parameters, self.settings)
            self._unfreeze(stage.parameters)
            limit = stage.epochs if fixed is None else (fixed + [0] * number)[number]
            while progress.epochs[-1] < limit:
                kept = (progress.kept_epochs + [0] * number)[number] if number else 0
                if number and progress.epochs[-1] - kept >= FINE_TUNING_PATIENCE:
                    break
                yield from self._epoch(stage, scheduled=not number and self.settings.schedule == "linear")
                progress.epochs[-1] += 1
                self._close_epoch(number > 0 or (limit - progress.epochs[-1]) % self.settings.validate_every == 0)
                yield

    def _epoch(self, stage: Stage, scheduled: bool) -> Iterator[None]:
        progress, settings, length = self.progress, self.settings, len(self.loader)
        self.trainable.train()
        self.model.train()
        self.order.manual_seed(self._seed(sum(progress.epochs), 0))
        steps, rising = stage.epochs * length, settings.warmup * stage.epochs * length
        losses: list[Tensor] = []
        stride, checked = 1, time.perf_counter()
        for batch in islice(self.loader, progress.step, None):
            done = progress.epochs[-1] * length + progress.step
            share = min((done + 1) / (rising + 1), (steps - done) / max(steps - rising, 1)) if scheduled else 1
            seed = self._seed(sum(progress.epochs) * length + progress.step, self.world.rank + 1)
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.default_generators[self.device.index].manual_seed(seed)
            losses.append(self.backward(batch))
            self.optimizer.step(stage.lr * share)
            progress.step += 1
            if len(losses) == stride or progress.step == length:
                progress.loss += float(self.world.total(torch.stack(losses).double().sum()))
                if progress.first_loss is None:
                    progress.first_loss = progress.loss
                if not abs(progress.loss) < DIVERGED * length * max(1, abs(progress.first_loss)):
                    raise FloatingPointError
                (slow,) = self.world.any(time.perf_counter() - checked > SECONDS_A_CHECK / 2)
                losses, stride, checked = [], stride * (1 if slow else 2), time.perf_counter()
                if progress.step < length:
                    yield

    def _seed(self, count: int, stream: int) -> int:
        # Python's hash of a tuple of integers is the same in every process.
        return hash((self.settings.seed, count, stream)) % 2**63

    def backward(self, batch: Triples) -> Tensor:
        """Leaves the whole batch's gradients on every process, and returns this one's part of the loss."""
        own, weight = self.world.share(batch)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.settings.precision == "bfloat16"):
            loss = self.trainable.loss(*own)
        if weight != 1:
            loss = loss * weight
        loss.backward()
        self.world.sum_gradients(self.optimizer.parameters)
        return loss.detach()

    def _close_epoch(self, validate: bool) -> None:
        progress, valid = self.progress, None
        if validate and len(self.valid[0]):
            metrics = rank_triples(self.model, self.graph, self.valid, self.known, distributed=self.world.size > 1)
            valid = {**metrics.summary(), "by_category": {name: part.mrr for name, part in metrics.by_category.items()}}
            if progress.best_mrr is None or metrics.mrr >= progress.best_mrr:
                progress.best_mrr = metrics.mrr
                self._keep()
        elif validate or not self.best:  # With nothing to choose by, the latest sound weights are the best.
            if not all(parameter.sum().isfinite() for parameter in self.stages[0].parameters):
                raise FloatingPointError
            self._keep()
        self._tick()
        line = {"epoch": sum(progress.epochs), "loss": progress.loss / progress.step, "seconds": progress.seconds}
        progress.history.append({**line, "stage": len(progress.epochs) - 1, "valid": valid})
        progress.step, progress.loss = 0, 0.0
        if self.folder is not None and not self.world.rank:
            storage.append_history(self.folder, progress.history[-1])

    def _keep(self) -> None:
        progress = self.progress
        earlier = (progress.kept_epochs + [0] * len(progress.epochs))[: len(progress.epochs) - 1]
        progress.kept_epochs = [*earlier, progress.epochs[-1]]
        self.best.clear()  # Before the copy is made, since a large model has no room for both.
        self.best.update({name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()})
