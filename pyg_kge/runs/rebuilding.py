"""Builds a saved run's model again, and makes sure that it is the same model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.adjacency import HIDING_ARGUMENTS
from ..data.triples import select, with_inverses
from ..nn import Blend
from ..nn.adapters import declarations
from ..ranking import Predictor
from ..recipes import Recipe
from ..recipes.checking import as_json
from ..recipes.registry import CUSTOM, RECIPES, recipe_for
from ..recipes.settings import Plan
from .tensor_files import under

_PROBE_TRIPLES = 16


def saved_recipe(plan: Plan, model_class: type[KGEModel] | None = None) -> Recipe:
    """Returns the recipe of a saved run's model. A run holds no code, not even a class."""
    if model_class is not None:
        return recipe_for(model_class)
    if plan.model not in RECIPES:
        raise ValueError(
            f"This run's model is your own class {plan.model.removeprefix(CUSTOM)}. "
            "In Python, register it, or pass the class or an instance as model=."
        )
    return RECIPES[plan.model]


def rebuild(
    plan: Plan,
    graph: KnowledgeGraph,
    weights: Mapping[str, Tensor],
    model_class: type[KGEModel] | None = None,
) -> KGEModel:
    """Constructs the model that is about to load ``weights``."""
    if plan.parts:
        parts = [
            rebuild(part, graph, under(f"parts.{i}.", weights)) for i, part in enumerate(plan.parts)
        ]
        return Blend(graph.num_nodes, graph.num_relations, parts)
    return saved_recipe(plan, model_class).build(graph, plan.arguments, weights)


def saved_arguments(plan: Plan) -> dict[str, Any]:
    """Returns a run's arguments, with the defaults of its class if that is known."""
    defaults = RECIPES[plan.model].default_arguments() if plan.model in RECIPES else {}
    return defaults | plan.arguments


def differing_arguments(model: KGEModel, plan: Plan) -> list[str]:
    """Describes each argument of an instance that is not the run's."""
    saved = saved_arguments(plan)
    differences = []
    for name, value in as_json(declarations(model).arguments()).items():
        left_to_the_graph = name in HIDING_ARGUMENTS and value is None
        if name in saved and value != saved[name] and not left_to_the_graph:
            differences.append(f"{name}={value!r} where the run has {saved[name]!r}")
    return differences


def _probe_scores(run: Predictor) -> Tensor:
    graph = run.graph
    spread_out = slice(None, None, 1 + graph.train.num_edges // _PROBE_TRIPLES)
    triples = select(graph.triples("train"), spread_out)
    return run.triple_scores(with_inverses(*triples, graph.num_relations)).double()


def _agree(scores: Tensor, saved: Tensor) -> bool:
    # Another device, or another version of torch, changes the last digits.
    tolerance = 1e-3 * float(saved.std()) + 1e-4
    return torch.allclose(scores, saved, rtol=1e-3, atol=tolerance)


def make_probe(run: Predictor) -> list[float] | None:
    """Scores a few triples, by which any later change to the model shows, declared or not."""
    scores = _probe_scores(run)
    return scores.tolist() if _agree(_probe_scores(run), scores) else None  # Unless it is random.


def check_same_model(run: Predictor, plan: Plan, probe: list[float] | None) -> None:
    differences = differing_arguments(run.model, plan)
    if probe is None:
        same = not differences
    else:
        same = _agree(_probe_scores(run), torch.tensor(probe, dtype=torch.float64, device="cpu"))
    if not same:
        cause = "; ".join(differences) or "it gives other scores with the same weights"
        raise ValueError(f"This is not the model that the run trained: {cause}.")
