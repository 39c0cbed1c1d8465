"""The recipes of CoPE and CoEE."""

from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..nn import CoPE
from .base import DROPOUT_RATES, Recipe, SearchSpace
from .scaling import (
    MEDIUM_FROM,
    NARROW_FROM,
    SAMPLED_FROM,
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


class CoEERecipe(Recipe):
    equation_arguments = ("gates", "loop_bias", "activation", "variant", "learn_curvature")

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        values = scaled_sizes(graph, 400 if best else 200, 40 if best else 30)
        values |= {"sparse": wants_sparse(graph, device), "loop_bias": True}
        if graph.num_nodes < SAMPLED_FROM:  # Soon memorised, and helped by the activation.
            return values | {"dropout": 0.4, "weight_decay": 1.0, "lr": 3e-3}

        values |= {"reflect": True, "activation": "none", "layer_lr_share": 0.1}
        if graph.num_nodes >= NARROW_FROM:
            # A few passes cannot overfit, and leave no time to learn gates. An entity's updates
            # are as few in any large graph, so the shared weights must not travel further.
            dense_fraction = round(min(1, 2_000_000 / graph.train.num_edges), 4)
            return values | {"dense_lr_share": dense_fraction, "lr": 5e-3}

        values["gates"] = True
        if best and graph.num_nodes >= MEDIUM_FROM:  # More epochs overfit, and so does a free W.
            values |= {"epochs": scaled_epochs(graph, 33, 165), "batch_size": 512}
            values |= {"layer_lr_share": 0.002}
            return values | {"dropout": 0.25, "regularization": 0.04, "lr": 5e-3}
        if best:
            return values | {"dropout": 0.15, "regularization": 0.15, "lr": 2.5e-3}
        return values | {"dropout": 0.2, "regularization": 0.1, "lr": 5e-3}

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
            return ()
        return "gates", "dropout", "reflect", "activation"

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        return super().search_space(start) | {"curvature": [1.0, 0.3, 0.1]}
