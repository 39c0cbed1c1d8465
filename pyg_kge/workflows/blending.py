"""Combines finished runs into one."""

import os
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..files import as_path
from ..kernels.devices import choose_device
from ..nn import Blend
from ..ranking.blend_weights import fit_blend_weights
from ..recipes.registry import BLEND, CUSTOM
from ..recipes.settings import Plan, Settings
from ..runs import Run, load
from ..runs.growing import inherit_entity_table
from ..runs.writer import RunWriter
from ..training.distributed import World
from .job import Job


def _common_graph(runs: Sequence[Run]) -> KnowledgeGraph:
    """The parts have the same triples, but perhaps only some have names or types."""
    return reduce(inherit_entity_table, (run.graph for run in runs))


def blend_runs(
    job: Job, runs: Sequence[Run], writer: RunWriter | None, given: dict[str, Any]
) -> Run:
    """``given`` holds the settings that the parts were all trained with, if they were."""
    graph, first = _common_graph(runs), runs[0].plan
    model = Blend(graph.num_nodes, graph.num_relations, [run.model for run in runs]).to(job.device)
    model.weight.detach().copy_(fit_blend_weights(model, graph))
    job.world.copy_from_first(model)

    parts = [run.plan for run in runs]
    plan = Plan(BLEND, given, Settings(seed=first.settings.seed), first.preset, parts=parts)
    plan.grown = first.grown
    history = [line | {"part": run.plan.model} for run in runs for line in run.history]
    run = Run(model.eval(), graph, plan, job.folder, history, None)
    return job.finish(run, writer, summarize_parts(runs))


def summarize_parts(runs: Sequence[Run]) -> dict[str, Any]:
    parts = [run.metrics or {} for run in runs]
    about = {
        "status": "finished",
        "seconds": sum(part["seconds"] for part in parts),
        "parts": parts,
    }
    for run, part in zip(runs, parts):
        if part["status"] == "diverged":
            about |= {"status": "diverged", "failure": f"the blend's part {run.plan.model} failed"}
    return about


def blend(
    runs: Sequence[str | os.PathLike | Run],
    *,
    out: str | os.PathLike | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    test: bool = True,
) -> Run:
    """Combines finished runs, with weights for each relation that are fitted on validation.

    Args:
        runs: At least two runs, or their folders, on one graph and split.
        out, device, overwrite, test: As for :func:`fit`.

    Returns:
        One run, which needs none of the others.

    Example:
        >>> graph = datasets.load("example")
        >>> blend([fit(name, graph, epochs=2) for name in ("complex", "paths")]).plan.model
        'blend'
    """
    if isinstance(runs, str) or len(runs) < 2:
        raise ValueError("A blend takes at least two runs.")
    folder = None if out is None else as_path(out)
    job = Job(folder, choose_device(device), World(), overwrite, test=test)
    job.check_folder()
    opened = [run if isinstance(run, Run) else load(run) for run in runs]
    for run in opened:
        if run.graph != opened[0].graph:
            raise ValueError(
                "These runs are on different graphs or splits, "
                "so one may have trained on another's test."
            )
        if run.metrics is None or not run.graph.valid.num_edges:
            raise ValueError("A blend needs finished runs with validation triples.")
        if run.is_saved_at(job.folder):
            raise ValueError("A blend needs its own `out`, which is none of its parts'.")
        if folder and run.plan.model.startswith(CUSTOM):
            raise ValueError("To save a blend, register the class of each of its parts.")
    with job.new_run(_common_graph(opened)) as writer:
        return blend_runs(job, opened, writer, {})
