"""``fit``: from what the user gave to a plan, a model and a session."""

import json
import os
import shutil
import time
from dataclasses import replace
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.adjacency import Adjacency, should_hide_pairs
from ..data.triples import sorted_unique
from ..ranking.blocks import device_of
from ..ranking.evaluation import check_compatible
from . import folder as folders
from . import growing, memory, recipes, registry, storage
from .blending import blend_in
from .run import Run, load
from .session import Session, fresh_model
from .settings import Plan

BLEND_PARTS = ("cope", "complex", "paths")


def fit(
    model: str | KGEModel | None = None,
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
        model: A name (``"cope"`` by default), or a ``KGEModel`` to train in place.
        out: The run folder. Without one, nothing is saved.
        preset: ``"default"``, ``"best"`` or ``"paper"``.
        start_from: An earlier run, whose settings and weights carry over, matched by label. For your own
            class, give the loaded run.
        resume: Continues the run in ``out``, or starts it if there is none. What is given must match it.
        overwrite: Replaces the run in ``out``.
        minutes: Pauses after this much training, for ``resume`` to continue.
        test: With ``False`` the test split is not looked at, as tuning requires.
        progress: Whether to show progress; by default, in a terminal.
        settings: Fields of :class:`Settings`, and for a named model, its constructor's arguments.
    """
    if resume and (overwrite or out is None):
        raise ValueError("--resume needs --out, and cannot go with --overwrite.")
    if minutes is not None and not minutes > 0:
        raise ValueError("minutes must be above 0.")
    if device is None and isinstance(model, KGEModel):
        device = device_of(model)
    session = Session.open(out, device, overwrite=overwrite, minutes=minutes, progress=progress, test=test)
    if session.folder and resume and session.world.any(folders.is_run(session.folder))[0]:
        return _resume(session, model, graph, preset, settings, grown=start_from is not None)
    if not isinstance(graph, KnowledgeGraph):
        problem = f"{out} holds no run yet. Repeat the whole command, with --resume." if resume else None
        raise ValueError(problem or "fit needs a KnowledgeGraph: see KnowledgeGraph.read and .from_pyg.")
    if session.writes_to:
        folders.check_available(session.writes_to, overwrite)
    if model == "blend" and start_from is None:
        return _fit_blend(session, graph, preset, resume, settings)

    old = start_from if start_from is None or isinstance(start_from, Run) else load(start_from)
    if old is not None:
        if old.plan.parts or model == "blend":
            raise ValueError("A blend cannot grow. Grow its parts' runs, and blend those.")
        if old.path and session.folder and old.path.resolve() == session.folder.resolve():
            raise ValueError("A grown run needs its own --out, so that a failure cannot cost the earlier one.")
        graph = growing.resplit(graph, old.graph)
    plan = _plan(model, graph, preset, settings, old, session.device)
    if isinstance(model, KGEModel):
        check_compatible(model, graph)
        memory.check_fits(plan, graph, session.device)
        if trained_on := getattr(model, "trained_on", None):  # Its weights know that graph's training triples.
            graph = growing.resplit(graph, trained_on)
            plan.grown = True
        _decide_hiding(model, graph, plan)
    else:
        model = fresh_model(plan, graph, session.device)
    if old is not None and plan.model != "paths":  # Its rules are mined anew, and it has no embeddings to keep.
        growing.transfer(old.model, old.graph, model, graph)
    return session.train(model, graph, plan)


def _plan(
    model: str | KGEModel | None,
    graph: KnowledgeGraph,
    preset: str | None,
    settings: dict[str, Any],
    old: Run | None,
    device: torch.device,
) -> Plan:
    if isinstance(model, KGEModel):
        (name, fixed), family = registry.describe(model), registry.family(model)
        recipes.check_names(settings, list(recipes.SETTING_NAMES))
    elif model is None or isinstance(model, str):
        name = family = model or (old.plan.model if old else "cope")
        recipes.check_names(settings, recipes.allowed_names(name))
    else:
        raise TypeError(f"Expected a model's name or a KGEModel, not {type(model).__name__}.")
    if old and name != old.plan.model:
        raise ValueError(f"The run to start from holds {old.plan.model}, not {name}.")
    if old and preset is None:
        values, preset = old.settings, old.plan.preset
    else:
        values = recipes.recipe(family, graph, preset or "default", device) | (old.plan.arguments if old else {})
    if settings.get("variant") == "A":  # It has no projection for these to act on.
        values = {key: value for key, value in values.items() if key not in ("gates", "dropout", "reflect")}
    if isinstance(model, KGEModel):
        values = {key: value for key, value in values.items() if key in recipes.SETTING_NAMES} | fixed
    plan = recipes.make_plan(name, values | settings, preset or "default", graph)
    if plan.settings.fine_tune_epochs and family != "riq-kgc":
        raise ValueError("fine_tune_epochs is for riq-kgc only.")
    return replace(plan, grown=old is not None)


def _decide_hiding(model: KGEModel, graph: KnowledgeGraph, plan: Plan) -> None:
    for module in model.modules():
        if isinstance(module, Adjacency):
            if not torch.equal(*(sorted_unique(graph.keys(t)) for t in (module.triples(), graph.triples("train")))):
                raise ValueError("The model's edges are not this graph's training triples. Build it on graph.train.")
            if module.undecided:
                module.hide_pairs.fill_(should_hide_pairs(graph))
                plan.arguments["hide_pairs"] = bool(module.hide_pairs)


def _resume(
    session: Session,
    model: str | KGEModel | None,
    graph: KnowledgeGraph | None,
    preset: str | None,
    settings: dict[str, Any],
    grown: bool,
) -> Run:
    assert session.folder
    folder = session.folder
    plan, saved_graph = storage.read_plan(folder), storage.read_graph(folder)
    saved = {"model": plan.model, "preset": plan.preset, **plan.flat()}
    name = registry.describe(model)[0] if isinstance(model, KGEModel) else model
    given = {key: value for key, value in {"model": name, "preset": preset}.items() if value} | settings
    for key, value in json.loads(json.dumps(given)).items():
        if saved.get(key) != value and not (plan.parts and key in settings):
            raise ValueError(f"Cannot resume with {key}={value}: the run has {saved.get(key)}. To go on, use --from.")
    if graph is not None and not (graph.has_labels_of(saved_graph) if grown else graph == saved_graph):
        raise ValueError(f"Cannot resume: {folder} was trained on another graph or split. To grow it, use --from.")
    instance = model if isinstance(model, KGEModel) else None
    if (folder / storage.METRICS).exists():
        return load(folder, instance, session.device)
    checkpoint = [storage.read_tensors(folder / storage.CHECKPOINT)]
    instance = instance or registry.build(plan, saved_graph, storage.under("model.", checkpoint[0][0]))
    return session.train(instance, saved_graph, plan, checkpoint.pop())


def _fit_blend(
    session: Session, graph: KnowledgeGraph, preset: str | None, resume: bool, settings: dict[str, Any]
) -> Run:
    """Trains the parts as runs of their own inside the folder, so that each can resume, and blends them."""
    recipes.check_names(settings, ["seed", "epochs"])
    if not graph.valid.num_edges:
        raise ValueError("A blend is fitted on validation triples, and this graph has none.")
    parts_folder, runs = session.folder and session.folder / "parts", []
    if folder := session.writes_to:
        with folders.locked(folder):
            folders.clear(folder, session.overwrite)
    settings = settings | {"preset": preset, "resume": resume, "overwrite": session.overwrite, "test": False}
    settings |= {"device": session.device, "progress": session.progress}
    began = time.monotonic()
    for name in BLEND_PARTS:
        # One budget covers all the parts. Once it is spent, the next part pauses after a step.
        left = session.minutes and max(session.minutes - (time.monotonic() - began) / 60, 1e-9)
        runs.append(fit(name, graph, out=parts_folder and parts_folder / name, minutes=left, **settings))
        if runs[-1].metrics is None:
            return runs[-1]
    run = blend_in(session, runs)
    if parts_folder and session.writes_to:
        for name in BLEND_PARTS:
            shutil.rmtree(parts_folder / name)
        if not any(parts_folder.iterdir()):
            parts_folder.rmdir()
    return run
