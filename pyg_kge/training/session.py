"""One sitting of a run: setting up its folder, training, and leaving its results."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.adjacency import should_hide_pairs
from ..ranking import evaluate
from . import folder as folders
from . import memory, registry, storage
from .display import progress_bar
from .distributed import World
from .loop import Trainer
from .run import Run, choose_device
from .settings import Plan


def fresh_model(plan: Plan, graph: KnowledgeGraph, device: torch.device) -> KGEModel:
    """Builds a plan's model from its seed, if it fits in memory."""
    memory.check_fits(plan, graph, device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.settings.seed)
        if "hide_pairs" in registry.default_arguments(plan.model) and plan.arguments.get("hide_pairs") is None:
            plan.arguments["hide_pairs"] = should_hide_pairs(graph)
        try:
            return registry.build(plan, graph)
        except TypeError as error:
            raise ValueError(f"{plan.model} cannot be built from {plan.arguments}: {error}") from None


@dataclass(frozen=True)
class Session:
    """The choices that do not affect the weights."""

    folder: Path | None
    device: torch.device
    world: World
    overwrite: bool = False
    minutes: float | None = None
    progress: bool | None = None
    test: bool = True

    @classmethod
    def open(cls, out: str | os.PathLike | None, device: str | torch.device | None, **choices: Any) -> "Session":
        chosen = choose_device(device)
        return cls(None if out is None else folders.as_folder(out), chosen, World.join(chosen), **choices)

    @property
    def writes_to(self) -> Path | None:
        return None if self.world.rank else self.folder

    def train(
        self,
        model: KGEModel,
        graph: KnowledgeGraph,
        plan: Plan,
        checkpoint: tuple[Mapping[str, Tensor], Any] | None = None,
    ) -> Run:
        """Trains from the model's weights, or from a checkpoint."""
        folder, gpus = self.writes_to, [self.device] if self.device.type == "cuda" else []
        model.trained_on = graph
        trainer = Trainer(model.to(self.device), graph, plan, folder, self.world)
        with folders.locked(folder), self.world.watching(), torch.random.fork_rng(devices=gpus):
            if checkpoint:
                trainer.restore(*checkpoint)
                if folder:
                    storage.write_history(folder, trainer.progress.history)
            else:
                self.world.copy_from_first(model)
                if folder:
                    with folders.starting(folder, self.overwrite):
                        storage.write_graph(folder, graph)
                        storage.write_history(folder, [])
                        trainer.checkpoint()
                        storage.write_plan(folder, plan)
            del checkpoint
            with progress_bar(plan.model, False if self.world.rank else self.progress) as show:
                status = trainer.train(self.minutes, show)
            progress = trainer.progress
            del trainer
            run = Run(model, graph, plan, self.folder, progress.history, None)
            if status != "paused":
                self.world.check_same(model)
                self.finish(run, status=status, kept_epochs=progress.kept_epochs, seconds=progress.seconds)
        return run

    def save(self, run: Run, **about: Any) -> Run:
        """Saves a run that needs no training."""
        with folders.locked(folder := self.writes_to):
            if folder is None:
                self.finish(run, **about)
            else:
                with folders.starting(folder, self.overwrite):
                    storage.write_graph(folder, run.graph)
                    storage.write_history(folder, run.history)
                    self.finish(run, **about)
                    storage.write_plan(folder, run.plan)
        return run

    def finish(self, run: Run, **about: Any) -> None:
        """Evaluates, and writes ``metrics.json``, which marks the run as finished."""
        if folder := self.writes_to:  # First, so that nothing in evaluation can cost the weights.
            storage.write_tensors(folder / storage.WEIGHTS, run.model.state_dict())
        metrics: dict[str, Any] = {"valid": None, "test": None, "measured_on": "this run"}
        if run.plan.held_out_metrics is not None:
            metrics = {**run.plan.held_out_metrics, "measured_on": "the held-out run"}
        for split in ("valid", "test") if self.test else ("valid",):
            if getattr(run.graph, split).num_edges:
                metrics[split] = evaluate(run.model, run.graph, split, distributed=self.world.size > 1).to_dict()
        run.metrics = {**metrics, **about, "world_size": self.world.size}
        if folder:
            storage.write_text(folder / storage.METRICS, json.dumps(run.metrics, indent=2))
            (folder / storage.CHECKPOINT).unlink(missing_ok=True)
