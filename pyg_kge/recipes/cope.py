"""The recipes of CoPE and CoEE: four forms, and the rules that pick among them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..nn import CoPE
from .base import DROPOUT_RATES, Recipe, SearchSpace
from .scaling import (
    MEDIUM_FROM,
    NARROW_FROM,
    SAMPLED_FROM,
    has_few_facts,
    scaled_epochs,
    scaled_sizes,
    wants_sparse,
)

# For CoDEx-S, whose settings any other graph borrows. The paper's batch of 128 counts queries.
PAPER = {
    "hidden_channels": 200,
    "epochs": 500,
    "batch_size": 64,
    "lr": 1e-4,
    "schedule": "constant",
    "loss": "bce",
    "negatives": 50,
}
PAPER_BY_GRAPH: dict[str | None, dict[str, Any]] = {
    "codex-m": {"hidden_channels": 400, "lr": 3e-4},
    "nations": {"negatives": 10},
}


# Up to this many training triples, training the other forms too is cheap.
CHOICE_UP_TO = 20_000
Values = dict[str, Any]


def _plain(graph: KnowledgeGraph, best: bool) -> Values:
    """The paper's activation, held back hard, since a few entities are soon learnt by heart."""
    values = scaled_sizes(graph, 400 if best else 200, 40 if best else 30)
    values |= {"loss": "softmax", "loop_bias": True, "curvature": 1.0}
    values |= {"gates": False, "reflect": False, "activation": "relu", "layer_lr_share": 1.0}
    return values | {"dropout": 0.4, "regularization": 0.0, "weight_decay": 1.0, "lr": 3e-3}


def _gated(graph: KnowledgeGraph, best: bool) -> Values:
    """A linear map for each relation. The more entities share W, the slower it must move."""
    values = _plain(graph, best) | {"gates": True, "activation": "none", "weight_decay": 0.0}
    if graph.num_nodes < SAMPLED_FROM:
        return values | {"dropout": 0.3, "regularization": 0.01, "lr": 1e-2}
    values |= {"reflect": True, "layer_lr_share": 0.1, "lr": 5e-3}
    if not best:
        return values | {"dropout": 0.2, "regularization": 0.1}
    if graph.num_nodes < MEDIUM_FROM:
        return values | {"dropout": 0.15, "regularization": 0.15, "lr": 2.5e-3}
    values |= {"epochs": scaled_epochs(graph, 33, 165), "batch_size": 512}
    return values | {"dropout": 0.25, "regularization": 0.04, "layer_lr_share": 0.002}


def _close(graph: KnowledgeGraph, best: bool) -> Values:
    """The paper's loss, for entities with few facts, whose only evidence is what lies near them.

    A softmax pushes an answer's neighbours away, and dropout blurs the little that is known.
    Binary cross-entropy on a few random negatives leaves neighbours together.
    """
    values = _gated(graph, best) | {"loss": "bce", "negatives": 48 if best else 32}
    values |= {"hidden_channels": 256 if best else 128, "curvature": 0.3}
    values |= {"epochs": scaled_epochs(graph, 100 if best else 55, 150), "lr": 5e-3}
    if graph.num_nodes >= MEDIUM_FROM:
        values["batch_size"] = 1024
    return values | {"dropout": 0.0, "regularization": 0.0, "layer_lr_share": 0.002}


def _brief(graph: KnowledgeGraph, best: bool) -> Values:
    """A huge graph gets a few passes, which cannot overfit, and leave no time to learn gates."""
    values = _gated(graph, False) | scaled_sizes(graph, 64, 40 if best else 30)
    # An entity's updates are as few in any such graph, so the shared weights must not go further.
    values["dense_lr_share"] = round(min(1, 2_000_000 / graph.train.num_edges), 4)
    return values | {"gates": False, "dropout": 0.0, "regularization": 0.0}


def _forms(graph: KnowledgeGraph) -> list[Callable[[KnowledgeGraph, bool], Values]]:
    """Returns the forms that may suit a graph, the likeliest first."""
    if graph.num_nodes >= NARROW_FROM:
        return [_brief]
    if graph.num_nodes < SAMPLED_FROM:
        return [_plain, _gated, _close] if has_few_facts(graph) else [_plain, _gated]
    return [_close, _gated] if has_few_facts(graph) else [_gated, _close]


class CoEERecipe(Recipe):
    equation_arguments = ("gates", "loop_bias", "activation", "variant", "learn_curvature")

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> Values:
        values = _forms(graph)[0](graph, best)
        # Each query's own negatives touch most rows anyway.
        return values | {"sparse": wants_sparse(graph, device) and values["loss"] != "bce"}

    def alternatives(self, graph: KnowledgeGraph, best: bool) -> list[Values]:
        is_small = graph.train.num_edges <= CHOICE_UP_TO
        return [form(graph, best) for form in _forms(graph)[1:] if is_small]

    def inapplicable(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        return ("loss",) if given.get("negatives", 0) is None else ()  # Only a softmax takes that.

    def paper(self, graph: KnowledgeGraph) -> dict[str, Any]:
        return PAPER | PAPER_BY_GRAPH.get(graph.name, {})

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        return super().search_space(start) | {
            "dropout": DROPOUT_RATES,
            "activation": ["none", "relu", "tanh"],
            "gates": [False, True],
        }

    def extra_floats(self, values: Mapping[str, Any], graph: KnowledgeGraph, queries: int) -> float:
        return 6 * 2 * values["hidden_channels"] ** 2  # W, with its gradient and moments.


class CoPERecipe(CoEERecipe):
    def inapplicable(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        if CoPE.has_projection(given.get("variant")):
            return super().inapplicable(given)
        return *super().inapplicable(given), "gates", "dropout", "reflect", "activation"

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        return super().search_space(start) | {"curvature": [1.0, 0.3, 0.1]}
