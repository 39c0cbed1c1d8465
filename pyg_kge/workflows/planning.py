"""From what the user gave, to a plan and a model that is ready to train."""

import warnings
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.adjacency import HIDING_ARGUMENTS
from ..data.provenance import adjacencies, check_compatible, provenance_of
from ..data.triples import sorted_unique
from ..nn import Objective
from ..nn.adapters import declarations
from ..nn.entity_vectors import start_from_vectors
from ..recipes import memory
from ..recipes.checking import check_names
from ..recipes.registry import CUSTOM, ModelSpec, recipe_for
from ..recipes.settings import SETTING_TYPES, Plan, objective_settings
from ..runs import Run, growing
from ..training.progress import Checkpoint
from .choosing import Choice, choose
from .job import Job


def _own_objective(spec: ModelSpec) -> dict[str, Any]:
    """Returns the settings of an objective that the user set, on a model or on its class."""
    if isinstance(spec, str):
        return {}
    owners: list[Any] = [] if isinstance(spec, type) else [spec]
    if recipe_for(spec).name.startswith(CUSTOM):  # A registered class has a recipe of its own.
        ancestors = (spec if isinstance(spec, type) else type(spec)).__mro__
        owners += [cls for cls in ancestors if not cls.__module__.startswith("pyg_kge.")]
    objectives = [vars(owner).get("objective") for owner in owners]
    return next((objective_settings(one) for one in objectives if isinstance(one, Objective)), {})


def _starting_values(
    job: Job,
    spec: ModelSpec,
    graph: KnowledgeGraph,
    preset: str | None,
    given: dict[str, Any],
    old: Run | None,
) -> tuple[Choice, str]:
    """A grown run keeps the earlier one's model, and its settings too unless a preset is named."""
    recipe, name = recipe_for(spec), preset or "default"
    if old is None and isinstance(spec, KGEModel):  # Its arguments are fixed: nothing to choose.
        return Choice(recipe.values(graph, name, job.device, given)), name
    if old is None:
        return choose(job, recipe, graph, name, given), name
    if recipe.name != old.plan.model:
        raise ValueError(f"The run to start from holds {old.plan.model}, not {recipe.name}.")
    # What to hide depends on the graph, and is decided anew.
    kept = {
        name: value for name, value in old.plan.arguments.items() if name not in HIDING_ARGUMENTS
    }
    if preset is None:
        return Choice(old.plan.settings.flat() | kept | given), old.plan.preset
    return Choice(recipe.values(graph, preset, job.device, kept | given)), preset


def _prepare_instance(model: KGEModel, graph: KnowledgeGraph) -> KnowledgeGraph:
    """Returns the graph to train on: one that holds out nothing that the weights have seen."""
    check_compatible(model, graph)
    if provenance := provenance_of(model):
        seen = KnowledgeGraph.from_triples(
            graph.entities, graph.relations, {"train": provenance.triples}
        )
        seen.retired = provenance.retired
        graph = growing.resplit(graph, seen)
    for adjacency in adjacencies(model):
        if not torch.equal(sorted_unique(graph.keys(adjacency.triples())), graph.key_set("train")):
            raise ValueError(
                "The model's edges are not this graph's training triples. Build it on graph.train."
            )
        adjacency.decide(graph)
    return graph


def prepare(
    job: Job,
    spec: ModelSpec,
    graph: KnowledgeGraph,
    preset: str | None,
    given: dict[str, Any],
    old: Run | None = None,
) -> tuple[KGEModel, KnowledgeGraph, Plan, Checkpoint | None]:
    """Returns the model, its graph, the plan, and any trial of it. Nothing is written yet."""
    recipe = recipe_for(spec)
    check_names(given, SETTING_TYPES if isinstance(spec, KGEModel) else recipe.names())
    given = _own_objective(spec) | given
    if old is not None:
        graph = growing.grown_graph(graph, old.graph)
    (values, trained), preset = _starting_values(job, spec, graph, preset, given, old)

    if isinstance(spec, KGEModel):
        model, graph = spec, _prepare_instance(spec, graph)
        plan = recipe.plan_for_instance(values, declarations(model).arguments(), preset, graph)
        memory.check_fits(recipe, plan, graph, job.device)
        if graph.vectors is not None:
            start_from_vectors(model, graph.vectors)
        for text in plan.about_lacking():
            warnings.warn(text, stacklevel=4)
    else:
        plan = recipe.plan(values, preset, graph)
        model = job.build(recipe, plan, graph)
        for adjacency in adjacencies(model):
            plan.arguments |= {
                name: x for name, x in adjacency.hiding.items() if name in recipe.names()
            }
    plan.grown = old is not None or provenance_of(model) is not None
    if old is not None:
        growing.transfer(old.model, old.graph, model, graph)
    return model, graph, plan, trained
