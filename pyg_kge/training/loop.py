"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import Triples
from ..kernels.devices import device_of, own_randomness, seed_generators
from ..nn import Scorer
from ..nn.adapters import as_trainable, declarations
from ..recipes.settings import Plan
from .callbacks import Callback, Epoch
from .capture import CapturedStep
from .distributed import World
from .frozen_rows import FrozenRows
from .optimizers import Optimizer
from .progress import Checkpoint, Diverged, Progress
from .stages import Stage, plan_stages
from .validation import Validation

# Steps this small gain little from threads, and stall with them if another program holds a core.
SERIAL_NODES, SERIAL_WEIGHTS = 1_000, 500_000
# The loss is read, and the processes confer, about this often.
SECONDS_PER_CHECK = 0.25
# Training runs this many times as long as the last checkpoint took, before it takes another.
CHECKPOINT_SPACING = 50


class Recorder(Protocol):
    """Where a run is saved as it goes."""

    def write_checkpoint(self, checkpoint: Checkpoint) -> None: ...

    def append_history(self, line: dict[str, Any]) -> None: ...


class Trainer:
    """Trains a model in place. A step's randomness comes from its number, so any can resume."""

    def __init__(self, model: KGEModel, graph: KnowledgeGraph, plan: Plan, world: World) -> None:
        self.name, self.model, self.graph, self.world = plan.model, model, graph, world
        self.settings, self.device = plan.settings, device_of(model)
        self.trainable = as_trainable(model)
        self.step = CapturedStep(self.trainable, self.settings.precision == "bfloat16")
        self.stages = plan_stages(declarations(model), plan)
        self.progress = Progress()
        self.optimizer = self._new_optimizer()
        self.frozen_rows = FrozenRows(model, graph, self.settings.freeze_entity_vectors)
        self.best: dict[str, Tensor] = {}
        self.failure: str | None = None

        self.shuffler = torch.Generator()
        triples = (index.to(self.device) for index in graph.triples("train"))
        self.loader = model.loader(
            *triples, batch_size=self.settings.batch_size, shuffle=True, generator=self.shuffler
        )
        wanted_steps = math.ceil(self.settings.epoch_size / self.settings.batch_size)
        self.steps = min(wanted_steps or len(self.loader), len(self.loader))  # In an epoch.
        self.validation = Validation(graph, world.size > 1) if graph.valid.num_edges else None
        self.recorder: Recorder | None = None
        self.callbacks: Sequence[Callback] = ()
        self.clock, self.next_checkpoint = time.perf_counter(), 0.0

    @property
    def stage(self) -> Stage:
        return self.stages[self.progress.stage]

    def _new_optimizer(self) -> Optimizer:
        return Optimizer(declarations(self.model), self.stage.parameters, self.settings)

    def save_checkpoint(self) -> None:
        if self.recorder:
            began = time.perf_counter()
            tensors = self.model.state_dict(), self.best, self.optimizer.state()
            self.recorder.write_checkpoint(Checkpoint(self.progress, *tensors))
            self.next_checkpoint = began + CHECKPOINT_SPACING * (time.perf_counter() - began)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
        self.model.load_state_dict(checkpoint.model)
        self.best = {name: tensor.clone() for name, tensor in checkpoint.best.items()}
        self.optimizer = self._new_optimizer()
        self.optimizer.restore(checkpoint.optimizer)

    def train(self, minutes: float | None, show: Callable[[float, Progress], None]) -> str:
        """Returns "finished", "diverged" or "paused", with the best weights so far in the model."""
        try:
            with self._prepared():
                status = self._train_until(minutes, show)
        except FloatingPointError as error:
            self.failure = str(error) if isinstance(error, Diverged) else "the scores became NaN"
            if not self.best:
                raise FloatingPointError(f"Training diverged: {self.failure}. Lower lr.") from None
            status = "diverged"
        if self.best:
            self.model.load_state_dict(self.best)
        self.model.eval()
        return status

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        """Sets the objective, the threads and the generators for training, and then undoes that."""
        threads, objective = torch.get_num_threads(), self.settings.objective
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        if self.graph.num_nodes < SERIAL_NODES and weights < SERIAL_WEIGHTS:
            torch.set_num_threads(1)
        if isinstance(self.trainable, Scorer):
            degrees = self.graph.degrees.to(self.device)
            self.trainable.objective = replace(objective, target_frequency=degrees / degrees.sum())
        try:
            with own_randomness(self.device):
                yield
        finally:
            torch.set_num_threads(threads)
            if isinstance(self.trainable, Scorer):
                self.trainable.objective = objective
            self._freeze_all_but(self.stages[0].parameters)
            self.model.zero_grad()

    def _train_until(self, minutes: float | None, show: Callable[[float, Progress], None]) -> str:
        self.clock = time.perf_counter()
        deadline = self.clock + 60 * minutes if minutes else math.inf
        planned_epochs = sum(stage.epochs for stage in self.stages)
        for _ in self._advance():
            now = self._count_time()
            epochs_done = self.progress.total_epochs + self.progress.step / self.steps
            show(epochs_done / planned_epochs, self.progress)
            out_of_time = self.world.any(now > deadline)
            if out_of_time or now > self.next_checkpoint:
                self.save_checkpoint()
            if out_of_time:
                return "paused"
        self.progress.check_end(chance_loss=math.log(self.graph.num_nodes))
        return "finished"

    def _count_time(self) -> float:
        now = time.perf_counter()
        self.progress.seconds += now - self.clock
        self.clock = now
        return now

    def _freeze_all_but(self, parameters: list[Parameter]) -> None:
        moving = set(parameters)
        for parameter in self.stages[0].parameters:
            parameter.requires_grad_(parameter in moving)

    def _advance(self) -> Iterator[None]:
        """Trains through the stages, and yields wherever a checkpoint may be taken."""
        yield from self._train_stage()
        while self.progress.stage + 1 < len(self.stages) and not self.progress.stopped:
            self.progress.epochs.append(0)
            self.model.load_state_dict(self.best)
            self.optimizer = self._new_optimizer()
            yield from self._train_stage()

    def _train_stage(self) -> Iterator[None]:
        stage, progress = self.stage, self.progress
        self._freeze_all_but(stage.parameters)
        while progress.epochs[-1] < stage.epochs and not progress.stopped:
            if stage.patience and progress.epochs_since_best >= stage.patience:
                break
            yield from self._train_epoch()
            progress.epochs[-1] += 1
            epochs_left = stage.epochs - progress.epochs[-1]
            self._close_epoch(validate=epochs_left % stage.validate_every == 0)
            yield

    def _train_epoch(self) -> Iterator[None]:
        progress, steps = self.progress, self.steps
        self.trainable.train()
        passes, epochs_in_pass = divmod(progress.total_epochs, len(self.loader) // steps)
        self.shuffler.manual_seed(self._seed(passes, stream=0))
        first = epochs_in_pass * steps
        # Reading a loss waits for the device, so they are read in ever larger groups.
        unread_losses: list[Tensor] = []
        group_size, last_read = 1, time.perf_counter()
        for batch in islice(self.loader, first + progress.step, first + steps):
            step_of_run = progress.total_epochs * steps + progress.step
            step_of_stage = progress.epochs[-1] * steps + progress.step
            seed_generators(self.device, self._seed(step_of_run, stream=self.world.rank + 1))
            unread_losses.append(self.backward(batch))
            with self.frozen_rows.kept():
                self.optimizer.step(self.stage.lr_at(step_of_stage, steps))
            progress.step += 1

            if len(unread_losses) == group_size or progress.step == steps:
                total = self.world.total(torch.stack(unread_losses).double().sum())
                progress.add_loss(float(total), steps)
                if not self.world.any(time.perf_counter() - last_read > SECONDS_PER_CHECK / 2):
                    group_size *= 2
                unread_losses, last_read = [], time.perf_counter()
                if progress.step < steps:
                    yield

    def _seed(self, count: int, stream: int) -> int:
        # Python's hash of a tuple of integers is the same in every process.
        return hash((self.settings.seed, count, stream)) % 2**63

    def backward(self, batch: Triples) -> Tensor:
        """Leaves the whole batch's gradients on every process, and returns its part of the loss."""
        own, weight = self.world.own_part(batch)
        loss = self.step(*own)
        self.world.sum_gradients(self.optimizer.parameters, weight)
        return loss if weight == 1 else loss * weight

    def _validate(self, validate: bool) -> dict[str, Any] | None:
        """Keeps the weights if they are the best so far, and returns any validation metrics."""
        progress, valid = self.progress, None
        if validate and self.validation:
            valid = self.validation.measure(self.model)
            if progress.best_mrr is None or valid["mrr"] >= progress.best_mrr:
                progress.best_mrr = valid["mrr"]
                self._keep_weights()
        elif validate or not self.best:  # With nothing to choose by, the latest weights are best.
            if not all(parameter.sum().isfinite() for parameter in self.stages[0].parameters):
                raise Diverged("the weights are no longer finite")
            self._keep_weights()
        self._count_time()
        return valid

    def _call_back(self, valid: dict[str, Any] | None) -> bool:
        """Returns whether to stop. Under torchrun, the first process asks for all."""
        progress = self.progress
        loss = progress.loss / progress.step
        epoch = Epoch(self.name, self.model, progress.total_epochs, loss, progress.seconds, valid)
        for callback in self.callbacks if self.world.is_first else ():
            callback(epoch)
        return self.world.any(epoch.stopped)

    def _close_epoch(self, validate: bool) -> None:
        progress, valid = self.progress, self._validate(validate)
        progress.stopped = self._call_back(valid)
        if progress.stopped and not validate:  # The last weights may be the best.
            valid = self._validate(True)
        line = {
            "epoch": progress.total_epochs,
            "loss": progress.loss / progress.step,
            "seconds": progress.seconds,
            "stage": progress.stage,
            "valid": valid,
        }
        progress.history.append(line)
        progress.step, progress.loss = 0, 0.0
        if self.recorder:
            self.recorder.append_history(line)

    def _keep_weights(self) -> None:
        self.progress.mark_best()
        self.best.clear()  # Before the copy is made, since a large model has no room for both.
        for name, tensor in self.model.state_dict().items():
            self.best[name] = tensor.to("cpu", copy=True)
