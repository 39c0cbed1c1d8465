"""A last fit on every known triple."""

import copy
import os
from dataclasses import replace

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import sorted_unique, unpack
from ..nn import Blend
from . import folder as folders
from . import growing
from .run import Run, load
from .session import Session, fresh_model
from .settings import Plan


def finalize(
    run: str | os.PathLike | Run,
    *,
    out: str | os.PathLike | None = None,
    model: KGEModel | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Run:
    """Trains again on every triple, with a run's settings, stopping where its validation did.

    Nothing is left to measure on, so the metrics are the held-out run's, and say so. For your own class,
    pass a new instance as ``model``.
    """
    old = run if isinstance(run, Run) else load(run, copy.deepcopy(model))
    if old.metrics is None or old.plan.held_out_metrics is not None:
        raise ValueError("Only a finished run, and not a final one, can be finalized.")
    session = Session.open(out, device, overwrite=overwrite, progress=progress)
    if session.writes_to:
        if old.path and old.path.resolve() == session.writes_to.resolve():
            raise ValueError("A final run needs its own --out, since its metrics rest on the held-out run.")
        folders.check_available(session.writes_to, overwrite)
    everything = unpack(
        sorted_unique(old.graph.keys(old.graph.triples())), old.graph.num_nodes, old.graph.num_relations
    )
    graph = KnowledgeGraph.from_triples(old.graph.entities, old.graph.relations, {"train": everything})
    graph.retired = old.graph.retired
    return _refit(session, old.model, replace(old.plan, held_out_metrics=old.metrics), graph, model)


def _refit(session: Session, old: KGEModel, plan: Plan, graph: KnowledgeGraph, model: KGEModel | None = None) -> Run:
    if isinstance(old, Blend):
        assert plan.held_out_metrics
        parts = [
            _refit(replace(session, folder=None), part, replace(own, held_out_metrics=metrics), graph).model
            for part, own, metrics in zip(old.parts, plan.parts, plan.held_out_metrics["parts"])
        ]
        model = Blend(graph.num_nodes, graph.num_relations, parts).to(session.device)
        model.weight.data.copy_(old.weight)
        return session.save(Run(model, graph, plan, session.folder, [], None))
    model = model or fresh_model(plan, graph, session.device)
    if plan.grown and plan.model != "paths":  # Its epochs assumed a head start.
        growing.transfer(old, graph, model, graph)
    return session.train(model, graph, plan)
