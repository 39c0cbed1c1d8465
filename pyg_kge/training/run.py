"""A trained model with its graph, and reading one back."""

import os
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..ranking import Predictor
from . import export, registry, report, storage
from .folder import as_folder
from .settings import Plan


class Run(Predictor):
    """What :func:`fit` and :func:`load` return.

    Attributes:
        metrics: As in ``metrics.json``; ``None`` while training is unfinished.
        history: One record an epoch.
    """

    def __init__(
        self,
        model: KGEModel,
        graph: KnowledgeGraph,
        plan: Plan,
        path: Path | None,
        history: list[dict[str, Any]],
        metrics: dict[str, Any] | None,
    ) -> None:
        model.trained_on = graph
        super().__init__(model, graph)
        self.plan, self.path, self.history, self.metrics = plan, path, history, metrics

    @property
    def settings(self) -> dict[str, Any]:
        """The model's arguments and the training settings, as ``fit`` takes them."""
        return self.plan.flat()

    @property
    def notes(self) -> list[str]:
        """What a reader of the metrics must know."""
        metrics = self.metrics
        if metrics is None:
            return ["Training is unfinished: these are the best weights so far. Continue it with --resume."]
        conditions = {
            "The loss diverged, so training stopped early and kept the best weights.": metrics["status"] == "diverged",
            "This run trained on every triple. The metrics are the held-out run's.": self.plan.held_out_metrics,
            "Nothing could be held out, so there are no metrics.": not (metrics["valid"] or metrics["test"]),
            "The blend's weights were fitted on validation, which flatters that split.": self.plan.parts,
        }
        caveats = (metrics["test"] or metrics["valid"] or {}).get("notes", [])
        return [note for note, holds in conditions.items() if holds] + caveats

    def export(self, path: str | os.PathLike, relations: bool = False, overwrite: bool = False) -> None:
        """Writes the labelled embeddings of the entities, or the relations, as .npz, .parquet, .tsv or .csv."""
        export.write_embeddings(self, as_folder(path), relations, overwrite)

    def report(self, path: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes one self-contained HTML page."""
        page = report.render(self)
        export.write_new(as_folder(path), lambda file: file.write_text(page, encoding="utf-8"), overwrite)

    def __repr__(self) -> str:
        return f"Run({self.plan.model}, {self.graph})"


def load(path: str | os.PathLike, model: KGEModel | None = None, device: str | torch.device = "cpu") -> Run:
    """Opens a run, with its best weights. For a run of your own class, pass a new instance as ``model``."""
    folder = as_folder(path)
    plan = storage.read_plan(folder)
    finished = (folder / storage.METRICS).exists()
    if not finished and not (folder / storage.WEIGHTS).exists():
        raise ValueError(f"{folder} stopped before it had trained weights. Continue it with --resume.")
    graph, (weights, _) = storage.read_graph(folder), storage.read_tensors(folder / storage.WEIGHTS)
    if model is None:
        with torch.random.fork_rng(devices=[]):
            model = registry.build(plan, graph, weights)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"The weights in {folder} do not fit the model. {error}") from None
    metrics = storage.read_json(folder / storage.METRICS) if finished else None
    return Run(model.to(choose_device(device)).eval(), graph, plan, folder, storage.read_history(folder), metrics)


def choose_device(device: str | torch.device | None) -> torch.device:
    """Returns the device asked for; by default a GPU if there is one, and under torchrun this process's own."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if chosen.type == "cuda" and chosen.index is None:
            chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.empty(1, device=chosen)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"The device {str(device)!r} is not available: {str(error).splitlines()[0]}") from None
    return chosen
