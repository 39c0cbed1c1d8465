"""RiQ-KGC's recipes."""

from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..data.adjacency import HIDING_ARGUMENTS
from ..kernels.devices import is_host
from .base import DROPOUT_RATES, Recipe, SearchSpace
from .scaling import NARROW_FROM, SAMPLED_FROM, fast_precision, scaled_sizes

# For CoDEx-M, whose settings any other graph borrows. The class's defaults are the rest.
PAPER = {
    "hidden_channels": 320,
    "epochs": 300,
    "batch_size": 128,
    "lr": 0.01,
    "optimizer": "adamax",
    "warmup": 0.1,
    "weight_decay": 0.01,
    "clip": 1.0,
    "regularization": 0.1,
    "fine_tune_epochs": 50,
}
_FEW_NEIGHBORS = {"neighbor_dropout": 0.5, "hop_sizes": [30, 100, 250]}
PAPER_BY_GRAPH: dict[str | None, dict[str, Any]] = {
    "wn18rr": {
        **_FEW_NEIGHBORS,
        "num_neighbors": 30,
        "source_noise": [0.48, 0.1, 0.22],
        "label_smoothing": 0.1,
        "epochs": 500,
    },
    "codex-l": {**_FEW_NEIGHBORS, "num_neighbors": 20},
}
COMPACT = {
    "layers": [1, 1, 1],
    "heads": 4,
    "feed_forward": 128,
    "num_neighbors": 4,
    "neighbor_dropout": 0.5,
    "hop_sizes": [10, 25, 60],
    "normalize": True,
    "loop_bias": True,
    "shortcut": True,
    "dropout": 0.0,
    "source_noise": [0, 0, 0],
    "recovery_weight": 0.0,
    "warmup": 0.1,
    "weight_decay": 0.05,
    "regularization": 0.1,
    "clip": 1.0,
}


class RiQKGCRecipe(Recipe):
    equation_arguments = ("loop_bias", "normalize", "shortcut", "ablation")
    incidental = (*Recipe.incidental, *HIDING_ARGUMENTS, "sampler")

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        if best and not is_host(device) and graph.num_nodes < NARROW_FROM:
            return self.paper(graph) | {"precision": fast_precision(device)}  # A CPU needs weeks.
        epochs = 26 if best else 12
        if graph.num_nodes < SAMPLED_FROM:
            values = scaled_sizes(graph, 64, epochs) | COMPACT
            return values | {"embedding_dropout": 0.4, "batch_size": 128, "lr": 1e-2}
        values = scaled_sizes(graph, 128, epochs) | COMPACT | {"precision": fast_precision(device)}
        return values | {"embedding_dropout": 0.2, "batch_size": 512, "lr": 8e-3}

    def paper(self, graph: KnowledgeGraph) -> dict[str, Any]:
        return PAPER | PAPER_BY_GRAPH.get(graph.name, {})

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        space = super().search_space(start)
        space.pop("hidden_channels", None)  # A wider model would use up the budget.
        return space | {
            "embedding_dropout": DROPOUT_RATES,
            "dropout": DROPOUT_RATES[:3],
            "neighbor_dropout": [0.3, 0.5, 0.7],
        }

    def extra_floats(self, values: Mapping[str, Any], graph: KnowledgeGraph, queries: int) -> float:
        dimension, depths = values["hidden_channels"], values.get("layers", ())
        pairs = 1 + values.get("num_neighbors", 0) * (1 - values.get("neighbor_dropout", 0))
        tokens_by_transformer = 7, 2 * pairs, 4 + pairs
        token_layers = sum(tokens * depth for tokens, depth in zip(tokens_by_transformer, depths))
        weights = 6 * 12 * sum(depths) * dimension**2
        hop_tables = 4 * graph.num_nodes * sum(values.get("hop_sizes", ()))
        return weights + 20 * queries * dimension * token_layers + hop_tables
