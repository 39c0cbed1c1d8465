"""A trained model with its graph."""

import os
from pathlib import Path
from typing import Any

from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.provenance import record_provenance
from ..files import as_path, write_new
from ..ranking import Predictor
from ..recipes.settings import Plan
from . import export, report


class Run(Predictor):
    """What :func:`fit` and :func:`load` return: a model to ask, and the record of its training.

    Args:
        model: The ``KGEModel``, with its best weights.
        graph: Its graph.
        plan: How it was trained, as in ``run.json``.
        path: Its folder, if it is saved.
        history: One record an epoch.
        metrics: As in ``metrics.json``; ``None`` while training is unfinished.

    Example:
        >>> run = fit("cope", datasets.load("example"), epochs=2)
        >>> len(run.history), run.metrics["test"]["queries"]
        (2, 274)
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
        record_provenance(model, graph, plan.settings.objective.logit_scale)
        super().__init__(model, graph, plan.settings.objective.logit_scale)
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
            return ["Training is unfinished. Continue it with `resume=True`."]
        notes = []
        if metrics["status"] == "diverged":
            cause = metrics.get("failure", "the loss rose")
            notes.append(
                f"Training diverged: {cause}. The best earlier weights are kept. Lower lr."
            )
        if self.plan.held_out_metrics:
            notes.append("This run trained on every triple. The metrics are the held-out run's.")
        if not (metrics["valid"] or metrics["test"]):
            notes.append("Nothing could be held out, so there are no metrics.")
        if self.plan.parts:
            notes.append(
                "The blend's weights were fitted on validation, which flatters that split."
            )
        return notes + (metrics["test"] or metrics["valid"] or {}).get("notes", [])

    def export(
        self, path: str | os.PathLike, relations: bool = False, overwrite: bool = False
    ) -> None:
        """Writes the embeddings with their labels.

        Args:
            path: A ``.npz``, ``.parquet``, ``.tsv`` or ``.csv`` file.
            relations: Writes the relations' embeddings, not the entities'.
            overwrite: Replaces a file that is there.

        Example:
            >>> run.export("entities.parquet")
        """
        export.write_embeddings(self, as_path(path), relations, overwrite)

    def report(self, path: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes one self-contained page: metrics, learning curves and sample predictions.

        Args:
            path: An HTML file.
            overwrite: Replaces a file that is there.

        Example:
            >>> run.report("report.html")
        """
        page = report.render(self, self.plan, self.history, self.metrics or {}, self.notes)
        write_new(as_path(path), lambda file: file.write_text(page, encoding="utf-8"), overwrite)

    def __repr__(self) -> str:
        return f"Run({self.plan.model}, {self.graph})"
