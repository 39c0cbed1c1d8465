"""A trained model with its graph."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.io.cells import Source
from ..data.provenance import record_provenance
from ..files import as_path, write_new
from ..ranking import Predictor
from ..recipes.settings import Plan
from . import export, extending, report
from .writer import RunWriter

EARLIER_RUN = "the earlier run"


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
        notes += self.plan.about_lacking()
        if "stopped_at" in metrics:
            notes.append(f"A callback stopped training after epoch {metrics['stopped_at']}.")
        if metrics.get("measured_on") == EARLIER_RUN:
            notes.append("The metrics are the earlier run's, on that run's graph.")
        elif self.plan.held_out_metrics:
            notes.append("This run trained on every triple. The metrics are the held-out run's.")
        if not (metrics["valid"] or metrics["test"]):
            notes.append("Nothing could be held out, so there are no metrics.")
        if self.plan.parts:
            notes.append(
                "The blend's weights were fitted on validation, which flatters that split."
            )
        return notes + (metrics["test"] or metrics["valid"] or {}).get("notes", [])

    def on(self, graph: KnowledgeGraph) -> "Run":
        """Uses a model without entity weights, such as ``pathnet``, on other entities.

        Args:
            graph: Its relations must be among this run's. The model reads its training split.

        Returns:
            An unsaved run, to predict with or to ``evaluate``. Its ``metrics`` are this run's.

        Example:
            >>> network = fit("pathnet", datasets.load("example"), epochs=1)
            >>> facts = [("Oslo", "located_in", "Norway"), ("Ida", "lives_in", "Oslo")]
            >>> len(network.on(KnowledgeGraph.read(facts)).predict("Ida", "located_in"))
            3
        """
        if extending.has_entity_weights(self.model):
            raise ValueError(
                f"{self.plan.model} has weights for each entity, so it cannot answer about others. "
                "Add them with extend, or train with `model='pathnet'`."
            )
        other = self._moved_to(extending.with_relations_of(self.graph, graph))
        # That graph may lack a relation which the model knows.
        other._untrained_relations = self._untrained_relations
        return other

    def extend(
        self,
        facts: Source,
        *,
        out: str | os.PathLike | None = None,
        overwrite: bool = False,
        entity_table: Source | None = None,
        **read_options: Any,
    ) -> "Run":
        """Adds facts and entities, in seconds. Only the new entities' embeddings are fitted.

        Args:
            facts: The new triples alone, by id or by name. None of them is held out.
            out, overwrite: As for :func:`fit`. This run stays as it is.
            entity_table: Names and types for the new entities.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            A run that knows them. Its ``metrics`` are this run's.

        Example:
            >>> larger = run.extend([("Porto Alto", "located_in", "Portugal")])
            >>> len(larger.predict(head="Porto Alto", relation="located_in", k=3))
            3
        """
        folder = None if out is None else as_path(out)
        if self.is_saved_at(folder):
            raise ValueError("An extended run needs its own `out`, so that this one is kept.")
        graph = extending.with_facts(self.graph, facts, entity_table, read_options)
        with RunWriter.new_run(folder, graph, overwrite) if folder else nullcontext() as writer:
            run = self._moved_to(graph, folder)
            if writer and run.metrics:
                writer.saved.write_history(run.history)
                writer.write_model(run, run.plan, run.history)
                writer.finish(run.plan, run.metrics)
        return run

    def _moved_to(self, graph: KnowledgeGraph, path: Path | None = None) -> "Run":
        if self.metrics is None:
            raise ValueError(self.notes[0])
        model = extending.moved_model(self.model, self.plan, self.graph, graph)
        metrics = self.metrics | {"measured_on": EARLIER_RUN}
        return Run(model, graph, self.plan, path, self.history, metrics)

    def is_saved_at(self, folder: Path | None) -> bool:
        """Whether that is this run's own folder."""
        return bool(folder and self.path and self.path.resolve() == folder.resolve())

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
        return "\n".join([f"Run({self.plan.model}, {self.graph})", *self.plan.about_lacking()])
