"""A last fit on every known triple."""

import copy
import os
from dataclasses import replace

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.provenance import adjacencies
from ..data.triples import distinct
from ..nn.entity_vectors import start_from_vectors
from ..recipes.settings import Plan
from ..runs import Run, growing, load
from ..runs.rebuilding import saved_recipe
from .blending import summarize_parts
from .job import Job


def finalize(
    run: str | os.PathLike | Run,
    *,
    out: str | os.PathLike | None = None,
    model: KGEModel | type[KGEModel] | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Run:
    """Trains again on every triple, with a run's settings, stopping where its validation did.

    Args:
        run: A finished run, or its folder.
        model: For a class of your own that is not registered, the class or a new instance.
        out, device, overwrite, progress: As for :func:`fit`.

    Returns:
        The final run. Nothing is left to measure on, so its metrics are the held-out run's.

    Example:
        >>> finalize(run).metrics["measured_on"]
        'the held-out run'
    """
    old = run if isinstance(run, Run) else load(run, copy.deepcopy(model))
    if old.metrics is None or old.plan.held_out_metrics is not None:
        raise ValueError("Only a finished run, and not a final one, can be finalized.")
    if old.metrics["status"] == "diverged":
        raise ValueError("This run diverged, so its settings are not worth a final fit.")
    job = Job.open(out, device, overwrite=overwrite, progress=progress)
    if old.is_saved_at(job.folder):
        raise ValueError("A final run needs its own `out`: its metrics rest on the held-out run.")
    job.check_folder()
    everything = distinct(old.graph.triples(), old.graph.num_nodes, old.graph.num_relations)
    graph = old.graph.with_splits({"train": everything})
    return _refit(job, old.model, replace(old.plan, held_out_metrics=old.metrics), graph, model)


def _refit(
    job: Job,
    old: KGEModel,
    plan: Plan,
    graph: KnowledgeGraph,
    model: KGEModel | type[KGEModel] | None = None,
) -> Run:
    if plan.parts:
        return _refit_blend(job, old, plan, graph)
    if isinstance(model, KGEModel):
        for adjacency, earlier in zip(adjacencies(model), adjacencies(old)):
            adjacency.set_hiding(earlier.hiding)
        if graph.vectors is not None:
            start_from_vectors(model, graph.vectors)
    else:
        model = job.build(saved_recipe(plan, model), plan, graph)
    if plan.grown:  # Its epochs assumed a head start.
        growing.transfer(old, graph, model, graph)
    return job.train(model, graph, plan)


def _refit_blend(job: Job, old: KGEModel, plan: Plan, graph: KnowledgeGraph) -> Run:
    assert plan.held_out_metrics
    with job.new_run(graph) as writer:
        unsaved, runs = replace(job, folder=None), []
        for part, own_plan, metrics in zip(old.parts, plan.parts, plan.held_out_metrics["parts"]):
            runs.append(_refit(unsaved, part, replace(own_plan, held_out_metrics=metrics), graph))
        final = Run(old.with_parts([run.model for run in runs]), graph, plan, job.folder, [], None)
        return job.finish(final, writer, summarize_parts(runs))
