"""``fit``: decides between a new run, a blend of new runs, and resuming."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..kernels.devices import device_of
from ..recipes.checking import as_json, check_names
from ..recipes.registry import BLEND, ModelSpec, recipe_for
from ..recipes.settings import Plan, Settings
from ..runs import Run, load
from ..runs import folder as folders
from ..runs.rebuilding import saved_recipe
from ..runs.storage import SavedRun
from ..runs.writer import RunWriter
from .blending import blend_runs
from .job import Job
from .planning import prepare
from .resuming import check_same_graph, check_same_request, resume_training

DEFAULT_MODEL = "cope"
BLEND_PARTS = ("cope", "complex", "paths")
_ONE_STEP = 1e-9  # Minutes.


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
    job = Job.open(out, device, overwrite=overwrite, minutes=minutes, progress=progress, test=test)
    return _fit(job, model, graph, preset, settings, resume, start_from)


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
        return _resume(job, job.folder, model, graph, preset, settings, start_from is not None)
    if graph is None and resume:
        raise ValueError(f"{job.folder} holds no run yet. Give the data too, to start it.")
    if not isinstance(graph, KnowledgeGraph):
        raise ValueError("fit needs a KnowledgeGraph: see KnowledgeGraph.read and .from_pyg.")
    job.check_folder()
    if start_from is not None:
        old = _run_to_grow(job, start_from, model)
        model = saved_recipe(old.plan).name if model is None else model
        return job.train(*prepare(job, model, graph, preset, settings, old))
    if model == BLEND:
        return _start_blend(job, graph, preset or "default", settings)
    return job.train(
        *prepare(job, DEFAULT_MODEL if model is None else model, graph, preset, settings)
    )


def _run_to_grow(job: Job, start_from: str | os.PathLike | Run, model: ModelSpec | None) -> Run:
    model_class = model if isinstance(model, type) else None
    old = start_from if isinstance(start_from, Run) else load(start_from, model_class)
    if old.plan.model == BLEND or model == BLEND:
        raise ValueError("A blend cannot grow. Grow its parts' runs, and blend those.")
    if job.would_replace(old):
        raise ValueError("A grown run needs its own `out`, so that the earlier one is kept.")
    return old


def _resume(
    job: Job,
    folder: Path,
    model: ModelSpec | None,
    graph: KnowledgeGraph | None,
    preset: str | None,
    settings: dict[str, Any],
    growing: bool,
) -> Run:
    with job.holding_folder():
        saved, plan = SavedRun.open(folders.latest_run(folder) or folder)
        saved_graph = saved.read_graph()
        check_same_request(plan, model, preset, settings)
        if growing and not plan.grown:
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
        return _train_blend(job, saved.folder, saved_graph, plan, writer)


def _start_blend(job: Job, graph: KnowledgeGraph, preset: str, settings: dict[str, Any]) -> Run:
    check_names(settings, ["seed", "epochs"])
    if not graph.valid.num_edges:
        raise ValueError("A blend is fitted on validation triples, and this graph has none.")
    for recipe in map(recipe_for, BLEND_PARTS):  # Before anything is written or trained.
        recipe.plan(recipe.values(graph, preset, job.device, settings), preset, graph)
    plan = Plan(BLEND, as_json(settings), Settings(seed=int(settings.get("seed", 0))), preset)
    with job.new_run(graph) as writer:
        if writer:
            writer.start(plan)
        job.world.wait_for_all()
        return _train_blend(job, job.folder and folders.latest_run(job.folder), graph, plan, writer)


def _train_blend(
    job: Job, folder: Path | None, graph: KnowledgeGraph, plan: Plan, writer: RunWriter | None
) -> Run:
    """Trains the parts as runs of their own inside the folder, so that each can resume."""
    runs, began = [], time.monotonic()
    for name in BLEND_PARTS:
        minutes = None
        if job.minutes:  # One budget covers all the parts.
            minutes = max(job.minutes - (time.monotonic() - began) / 60, _ONE_STEP)
        part_folder = folder / folders.PARTS / name if folder else None
        part_job = replace(job, folder=part_folder, overwrite=False, minutes=minutes, test=False)
        runs.append(_fit(part_job, name, graph, plan.preset, plan.arguments, resume=True))
        if runs[-1].metrics is None:
            return runs[-1]
    return blend_runs(job, runs, writer, plan.arguments)
