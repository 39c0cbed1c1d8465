"""One call's work on a run: holding its folder, training, evaluating and saving."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.provenance import record_provenance
from ..files import as_path
from ..kernels.devices import choose_device
from ..nn.entity_vectors import start_from_vectors
from ..ranking import evaluate
from ..recipes import Recipe, memory
from ..recipes.settings import Plan
from ..runs import Run
from ..runs import folder as folders
from ..runs.writer import RunWriter
from ..training.callbacks import Callback
from ..training.display import progress_bar
from ..training.distributed import World
from ..training.loop import Trainer
from ..training.progress import Checkpoint

_ONE_STEP = 1e-9  # Minutes.


def minutes_left(minutes: float | None, began: float) -> float | None:
    """What remains of one budget for several runs, which began at that ``time.monotonic()``."""
    return minutes and max(minutes - (time.monotonic() - began) / 60, _ONE_STEP)


@dataclass(frozen=True)
class Job:
    """The choices that do not affect the weights. Under torchrun, only the first process writes."""

    folder: Path | None
    device: torch.device
    world: World
    overwrite: bool = False
    minutes: float | None = None
    progress: bool | None = None
    test: bool = True
    callbacks: Sequence[Callback] = ()

    @classmethod
    def open(
        cls, out: str | os.PathLike | None, device: str | torch.device | None, **choices: Any
    ) -> "Job":
        chosen = choose_device(device)
        return cls(None if out is None else as_path(out), chosen, World.join(chosen), **choices)

    @property
    def writes_to(self) -> Path | None:
        return self.folder if self.world.is_first else None

    def check_folder(self) -> None:
        if self.writes_to:
            folders.check_available(self.writes_to, self.overwrite)

    @contextmanager
    def holding_folder(self) -> Iterator[None]:
        with folders.locked(self.writes_to) if self.writes_to else nullcontext():
            if self.writes_to:
                folders.recover(self.writes_to)
            with self.world.watching():
                yield

    @contextmanager
    def new_run(self, graph: KnowledgeGraph) -> Iterator[RunWriter | None]:
        """Takes the folder for a new run, and gives its writer if this process writes."""
        folder = self.writes_to
        saving = RunWriter.new_run(folder, graph, self.overwrite) if folder else nullcontext()
        with saving as writer, self.world.watching():
            yield writer

    def build(self, recipe: Recipe, plan: Plan, graph: KnowledgeGraph) -> KGEModel:
        """Builds a plan's model from its seed, if it fits in memory."""
        memory.check_fits(recipe, plan, graph, self.device)
        model = recipe.build(graph, plan.arguments, seed=plan.settings.seed)
        if graph.vectors is not None:
            start_from_vectors(model, graph.vectors)
        return model

    def trainer(self, model: KGEModel, graph: KnowledgeGraph, plan: Plan) -> Trainer:
        return Trainer(model.to(self.device), graph, plan, self.world)

    def train(
        self, model: KGEModel, graph: KnowledgeGraph, plan: Plan, trial: Checkpoint | None = None
    ) -> Run:
        """Makes a new run, from the model's present weights or from a finished ``trial``."""
        trainer = self.trainer(model, graph, plan)
        if trial:
            trainer.restore(trial)
        with self.new_run(graph) as writer:
            self.world.copy_from_first(model)
            if writer:
                trainer.recorder = writer.saved
                writer.saved.write_history(trainer.progress.history)
                trainer.save_checkpoint()
                writer.start(plan)
            return self.complete(trainer, plan, writer)

    def complete(self, trainer: Trainer, plan: Plan, writer: RunWriter | None) -> Run:
        """Trains on from where the trainer stands, to the end or until the time is up."""
        # Now, in case training is interrupted.
        record_provenance(trainer.model, trainer.graph, plan.settings.objective.logit_scale)
        trainer.callbacks = self.callbacks
        with progress_bar(plan.model, self.progress if self.world.is_first else False) as show:
            status = trainer.train(self.minutes, show)
        progress = trainer.progress
        run = Run(trainer.model, trainer.graph, plan, self.folder, progress.history, None)
        if status == "paused":
            return run
        self.world.check_same(run.model)
        about = {"status": status, "kept_epochs": progress.kept_epochs, "seconds": progress.seconds}
        if progress.stopped:
            about["stopped_at"] = progress.total_epochs
        if trainer.failure:
            about["failure"] = trainer.failure
        return self.finish(run, writer, about)

    def finish(self, run: Run, writer: RunWriter | None, about: dict[str, Any]) -> Run:
        """Evaluates a run whose weights are final, and saves it as finished."""
        if writer and writer.would_replace_a_run and "failure" in about:
            writer.discard()
            raise FloatingPointError(
                f"Training diverged: {about['failure']}. The earlier run stays. Lower lr."
            )
        if writer:  # First, so that nothing in evaluation can cost the weights.
            writer.write_model(run, run.plan, run.history)
        metrics: dict[str, Any] = {"valid": None, "test": None, "measured_on": "this run"}
        if run.plan.held_out_metrics is not None:
            metrics = run.plan.held_out_metrics | {"measured_on": "the held-out run"}
        for split in ("valid", "test") if self.test else ("valid",):
            if getattr(run.graph, split).num_edges:
                found = evaluate(run.model, run.graph, split, distributed=self.world.size > 1)
                metrics[split] = found.to_dict()
        run.metrics = metrics | about | {"world_size": self.world.size}
        if writer:
            writer.finish(run.plan, run.metrics)
        return run
