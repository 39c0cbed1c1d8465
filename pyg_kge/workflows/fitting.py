"""``fit``: decides between a new run, a blend of new runs, and resuming."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.io.entity_vectors import Vectors, read_entity_vectors
from ..kernels.devices import device_of
from ..nn.entity_vectors import has_entity_tables
from ..recipes.blend import blend_parts
from ..recipes.checking import as_json, check_names
from ..recipes.registry import BLEND, ModelSpec, recipe_for, usual_name
from ..recipes.settings import Plan, Settings
from ..runs import Run, growing, load
from ..runs import folder as folders
from ..runs.rebuilding import saved_recipe
from ..runs.storage import SavedRun
from ..runs.writer import RunWriter
from ..training.callbacks import Callback
from .blending import blend_runs
from .job import Job, minutes_left
from .planning import prepare
from .resuming import check_same_graph, check_same_request, resume_training

DEFAULT_MODEL = "cope"


def fit(
    model: ModelSpec | None = None,
    graph: KnowledgeGraph | None = None,
    *,
    out: str | os.PathLike | None = None,
    preset: str | None = None,
    device: str | torch.device | None = None,
    start_from: str | os.PathLike | Run | None = None,
    resume: bool = False,
    overwrite: bool = False,
    minutes: float | None = None,
    test: bool = True,
    progress: bool | None = None,
    callbacks: Sequence[Callback] = (),
    entity_vectors: Vectors | None = None,
    **settings: Any,
) -> Run:
    """Trains a model, keeps the weights that did best on validation, and evaluates them.

    Args:
        model: A name (``"cope"`` by default), a ``KGEModel`` class to build by its recipe, or an
            instance to train in place.
        graph: What to train on.
        out: The run folder. Without one, nothing is saved.
        preset: ``"default"``, ``"best"`` or ``"paper"``.
        device: By default a GPU if there is one, or the instance's own.
        start_from: An earlier run or its folder, whose settings and weights carry over, matched
            by label. ``graph`` must hold its facts as well as the new ones.
        resume: Continues the run in ``out``, or starts it if there is none. Whatever else is
            given must match it.
        overwrite: Replaces the run in ``out``, once the new one has finished.
        minutes: Pauses after this much training, for ``resume`` to continue.
        test: With ``False`` the test split is not looked at, as tuning requires.
        progress: Whether to show progress; by default, in a terminal.
        callbacks: Each is called with an :class:`Epoch` after every epoch, and may stop training.
        entity_vectors: What entities start from, matched by id or name: a DataFrame with the labels
            as its index or first column, a dict, or a file such as ``export`` writes. Vectors of
            another dimension than the model's are projected. The setting
            ``freeze_entity_vectors`` keeps them fixed.
        settings: Training settings such as ``epochs`` and ``lr``, and for a name or a class, the
            constructor's arguments. They override the preset.

    Returns:
        The run. Its ``metrics`` are ``None`` if it paused.

    Example:
        >>> run = fit("cope", datasets.load("example"), epochs=2, hidden_channels=32)
        >>> run.metrics["status"]
        'finished'
    """
    if resume and (overwrite or out is None):
        raise ValueError("`resume=True` needs `out`, and cannot go with `overwrite=True`.")
    if minutes is not None and not minutes > 0:
        raise ValueError("`minutes` must be above 0.")
    if device is None and isinstance(model, KGEModel):
        device = device_of(model)
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise TypeError("`callbacks` takes a list of functions.")
    model = usual_name(model)
    if entity_vectors is not None:
        graph = _with_vectors(graph, entity_vectors, model, start_from)
    elif isinstance(graph, KnowledgeGraph) and graph.vectors is not None:  # Another run's.
        graph = replace(graph, vectors=None)
    choices = {"overwrite": overwrite, "minutes": minutes, "progress": progress, "test": test}
    job = Job.open(out, device, callbacks=callbacks, **choices)
    return _fit(job, model, graph, preset, settings, resume, start_from)


def _with_vectors(
    graph: KnowledgeGraph | None, vectors: Vectors, model: ModelSpec | None, start_from: object
) -> KnowledgeGraph:
    if graph is None or start_from is not None:
        raise ValueError("`entity_vectors` needs the data, and cannot go with `start_from`.")
    if model not in (None, BLEND) and not has_entity_tables(recipe_for(model).model_class):
        raise ValueError(f"{recipe_for(model).name} has no embeddings for `entity_vectors`.")
    rows = read_entity_vectors(vectors, graph.entity_labels)
    given, (size, dimension) = int((~rows[:, 0].isnan()).sum()), rows.shape
    note = f"Vectors of dimension {dimension} for {given:,} of {size:,} entities."
    return replace(graph, vectors=rows, notes=[*graph.notes, note])


def _fit(
    job: Job,
    model: ModelSpec | None,
    graph: KnowledgeGraph | None,
    preset: str | None,
    settings: dict[str, Any],
    resume: bool,
    start_from: str | os.PathLike | Run | None = None,
) -> Run:
    if job.folder and resume and job.world.any(folders.latest_run(job.folder) is not None):
        return _resume(job, job.folder, model, graph, preset, settings, start_from)
    if graph is None and resume:
        raise ValueError(f"{job.folder} holds no run yet. Give the data too, to start it.")
    if not isinstance(graph, KnowledgeGraph):
        raise ValueError("fit needs a KnowledgeGraph: see KnowledgeGraph.read and .from_pyg.")
    job.check_folder()
    old = None if start_from is None else _run_to_grow(job, start_from, model)
    if model is None and old is not None:
        model = BLEND if old.plan.model == BLEND else saved_recipe(old.plan).name
    if model == BLEND:
        return _start_blend(job, graph, preset, settings, old)
    model = DEFAULT_MODEL if model is None else model
    return job.train(*prepare(job, model, graph, preset, settings, old))


def _run_to_grow(job: Job, start_from: str | os.PathLike | Run, model: ModelSpec | None) -> Run:
    model_class = model if isinstance(model, type) else None
    old = start_from if isinstance(start_from, Run) else load(start_from, model_class)
    if model == BLEND and old.plan.model != BLEND:
        raise ValueError(f"The run to start from holds {old.plan.model}, not a blend.")
    if old.is_saved_at(job.folder):
        raise ValueError("A grown run needs its own `out`, so that the earlier one is kept.")
    return old


def _resume(
    job: Job,
    folder: Path,
    model: ModelSpec | None,
    graph: KnowledgeGraph | None,
    preset: str | None,
    settings: dict[str, Any],
    start_from: str | os.PathLike | Run | None,
) -> Run:
    with job.holding_folder():
        saved, plan = SavedRun.open(folders.latest_run(folder) or folder)
        saved_graph = saved.read_graph()
        check_same_request(plan, model, preset, settings)
        if start_from is not None and not plan.grown:
            raise ValueError(f"Cannot resume with `start_from`: {folder} did not grow from a run.")
        if graph is not None:
            check_same_graph(graph, saved_graph, plan)
        writer = RunWriter(folder, saved) if job.writes_to else None
        if folders.is_finished(saved.folder):
            if writer:
                writer.publish()
            job.world.wait_for_all()
            return load(folder, None if isinstance(model, str) else model, job.device)
        if plan.model != BLEND:
            return resume_training(job, saved, plan, saved_graph, model, writer)
        old = None if start_from is None else _run_to_grow(job, start_from, BLEND)
        return _train_blend(job, saved.folder, saved_graph, plan, writer, old)


def _check_blend_request(
    graph: KnowledgeGraph, device: torch.device, preset: str, settings: dict[str, Any]
) -> None:
    check_names(settings, ["seed", "epochs"])
    if not graph.valid.num_edges:
        raise ValueError("A blend is fitted on validation triples, and this graph has none.")
    for name in blend_parts(graph):
        check_request(name, graph, device, preset, **settings)


def check_request(
    model: str | type[KGEModel],
    graph: KnowledgeGraph,
    device: torch.device,
    preset: str | None = None,
    callbacks: object = None,
    entity_vectors: object = None,
    **settings: Any,
) -> None:
    """Refuses a wrong name or setting, before anything is written or trained."""
    preset = preset or "default"
    if usual_name(model) == BLEND:
        _check_blend_request(graph, device, preset, settings)
    else:
        recipe = recipe_for(model)
        recipe.plan(recipe.values(graph, preset, device, settings), preset, graph)


def _start_blend(
    job: Job, graph: KnowledgeGraph, preset: str | None, settings: dict[str, Any], old: Run | None
) -> Run:
    if old is not None:
        graph = growing.grown_graph(graph, old.graph)
    named = preset or (old.plan.preset if old else "default")
    _check_blend_request(graph, job.device, named, settings)
    seed = int(settings.get("seed", old.plan.settings.seed if old else 0))
    plan = Plan(BLEND, as_json(settings), Settings(seed=seed), named, grown=old is not None)
    plan.parts_to_train = [part.model for part in old.plan.parts] if old else blend_parts(graph)
    with job.new_run(graph) as writer:
        if writer:
            writer.start(plan)
        job.world.wait_for_all()
        folder = job.folder and folders.latest_run(job.folder)
        return _train_blend(job, folder, graph, plan, writer, old)


class _Part(NamedTuple):
    folder_name: str
    model: str
    preset: str | None
    start_from: Run | None = None


def _parts_to_train(plan: Plan, old: Run | None) -> list[_Part]:
    if old is None:
        if plan.grown:
            raise ValueError("To resume a growing blend, give `start_from` again.")
        names = plan.parts_to_train or [part.model for part in plan.parts]
        return [_Part(name, name, plan.preset) for name in names]
    preset = None if plan.preset == old.plan.preset else plan.preset  # None keeps its settings.
    return [
        _Part(
            f"{number}-{own.model}", own.model, preset, Run(model, old.graph, own, None, [], None)
        )
        for number, (model, own) in enumerate(zip(old.model.parts, old.plan.parts))
    ]


def _train_blend(
    job: Job,
    folder: Path | None,
    graph: KnowledgeGraph,
    plan: Plan,
    writer: RunWriter | None,
    old: Run | None,
) -> Run:
    """Trains the parts as runs of their own inside the folder, so that each can resume."""
    runs, began = [], time.monotonic()
    for part in _parts_to_train(plan, old):
        part_folder = folder / folders.PARTS / part.folder_name if folder else None
        minutes = minutes_left(job.minutes, began)
        part_job = replace(job, folder=part_folder, overwrite=False, minutes=minutes, test=False)
        request = part.model, graph, part.preset, plan.arguments
        runs.append(_fit(part_job, *request, resume=True, start_from=part.start_from))
        if runs[-1].metrics is None:
            return runs[-1]
    return blend_runs(job, runs, writer, plan.arguments)
