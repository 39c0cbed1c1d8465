"""Continues a run that was paused, interrupted or killed."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.provenance import adjacencies
from ..recipes.checking import as_json
from ..recipes.registry import BLEND, ModelSpec, recipe_for
from ..recipes.settings import Plan
from ..runs import Run, growing
from ..runs.rebuilding import differing_arguments, rebuild, saved_arguments
from ..runs.storage import SavedRun
from ..runs.writer import RunWriter
from .job import Job


def _saved_values(plan: Plan) -> list[dict[str, Any]]:
    """A blend's settings are its parts'. Until they are trained, it has only those it was given."""
    if plan.parts:
        return [values for part in plan.parts for values in _saved_values(part)]
    if plan.model == BLEND:
        return [{"seed": plan.settings.seed} | plan.arguments]
    return [saved_arguments(plan) | plan.flat()]


def check_same_request(
    plan: Plan, spec: ModelSpec | None, preset: str | None, settings: dict[str, Any]
) -> None:
    """Whatever the user gives again must be what the run was given."""

    def check(name: str, value: Any, saved: Any) -> None:
        if value != saved:
            raise ValueError(
                f"Cannot resume with {name}={value}: the run has {saved}. "
                "To train on with other settings, use `start_from`."
            )

    if spec is not None:
        check("model", spec if isinstance(spec, str) else recipe_for(spec).name, plan.model)
    if preset is not None:
        check("preset", preset, plan.preset)
    for saved in _saved_values(plan):
        for name, value in as_json(settings).items():
            check(name, value, saved.get(name))
    if isinstance(spec, KGEModel) and (differences := differing_arguments(spec, plan)):
        raise ValueError(f"Cannot resume with {'; '.join(differences)}.")


def check_same_graph(graph: KnowledgeGraph, saved: KnowledgeGraph, plan: Plan) -> None:
    if plan.grown:  # Growing moved some of its held-out triples into training.
        graph = growing.resplit(graph, saved)
    if graph != saved:
        raise ValueError(
            "Cannot resume: the run was trained on another graph or split. "
            "To grow it, use `start_from` with a new `out`."
        )
    if graph.names not in (None, saved.names) or graph.types not in (None, saved.types):
        raise ValueError("Cannot resume with another `entity_table` than the run's.")
    if graph.vectors is not None and not _are_same(graph.vectors, saved.vectors):
        raise ValueError("Cannot resume with other `entity_vectors` than the run's.")


def _are_same(vectors: Tensor, saved: Tensor | None) -> bool:
    return saved is not None and torch.equal(vectors.nan_to_num(), saved.nan_to_num())


def resume_training(
    job: Job,
    saved: SavedRun,
    plan: Plan,
    graph: KnowledgeGraph,
    spec: ModelSpec | None,
    writer: RunWriter | None,
) -> Run:
    checkpoint = saved.read_checkpoint()
    if isinstance(spec, KGEModel):
        model = spec
        for adjacency in adjacencies(model):
            adjacency.decide(graph)
    else:
        model = rebuild(plan, graph, checkpoint.model, spec if isinstance(spec, type) else None)
    trainer = job.trainer(model, graph, plan)
    trainer.restore(checkpoint)
    del checkpoint  # A large model has no room for it too.
    if writer:
        trainer.recorder = saved
        saved.write_history(trainer.progress.history)
    return job.complete(trainer, plan, writer)
