"""RiQ-KGC's recipes."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..data.adjacency import HIDING_ARGUMENTS
from ..kernels.devices import is_host
from .base import DROPOUT_RATES, Recipe, SearchSpace
from .scaling import (
    MEDIUM_FROM,
    NARROW_FROM,
    SAMPLED_FROM,
    fast_precision,
    has_few_facts,
    scaled_sizes,
)

# For CoDEx-M, whose settings any other graph borrows. The class's defaults are the rest.
PAPER = {
    "hidden_channels": 320,
    "epochs": 300,
    "batch_size": 256,
    "lr": 0.01,
    "optimizer": "adamax",
    "eps": 1e-6,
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
# What `best` changes in the paper's recipe, on a GPU.
ADAMW = {
    "optimizer": "adam",
    "lr": 3e-3,
    "layer_lr_share": 0.2,
    "beta2": 0.99,
    "weight_decay": 0.05,
    "batch_size": 512,
    "fine_tune_epochs": 0,
    "route_dropout": 0.3,
}
# An hour at 36 ms a step, which leaves a data-centre GPU time to validate.
STEPS_IN_AN_HOUR = 100_000
COMPACT = {
    "layers": [1, 1, 1],
    "heads": 4,
    "neighbor_dropout": 0.2,
    "route_dropout": 0.2,
    "loop_bias": True,
    "shortcut": True,
    "dropout": 0.0,
    "recovery_weight": 0.0,
    "warmup": 0.1,
    "weight_decay": 0.05,
    "clip": 1.0,
}
# Where an entity has few facts, its neighbours say more than its own embedding can. Masking the
# source makes the model read them, and a small output leaves an answer's neighbours near it.
WITH_FEW_FACTS = {
    "source_noise": [0.3, 0, 0],
    "num_neighbors": 4,
    "hop_sizes": [20, 30, 30],
    "feed_forward": 64,
    "embedding_dropout": 0.1,
    "regularization": 0.02,
    "output_penalty": 1.0,
    "lr": 1e-2,
    "layer_lr_share": 0.2,
}
# Otherwise the embedding already knows them, so the context is kept small.
WITH_MANY_FACTS = {
    "source_noise": [0, 0, 0],
    "num_neighbors": 2,
    "hop_sizes": [10, 10, 10],
    "feed_forward": 32,
    "embedding_dropout": 0.0,
    "regularization": 0.2,
    "lr": 1e-2,
    "layer_lr_share": 0.03,
}
# A few entities are soon learnt by heart, and each has enough triples to train the layers too.
WITH_FEW_ENTITIES = {
    "hidden_channels": 64,
    "feed_forward": 128,
    "embedding_dropout": 0.4,
    "regularization": 0.1,
    "layer_lr_share": 0.3,
    "precision": "float32",
    "batch_size": 128,
}


def _compact(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    few_facts = SAMPLED_FROM <= graph.num_nodes < NARROW_FROM and has_few_facts(graph)
    if few_facts:
        values = scaled_sizes(graph, 96, 48 if best else 36) | WITH_FEW_FACTS
    else:
        values = scaled_sizes(graph, 128, 28 if best else 16) | WITH_MANY_FACTS
    values |= COMPACT | {"precision": fast_precision(device)}
    if few_facts and best:  # A second layer lets T_m choose its neighbours by the relation.
        values |= {"layers": [1, 1, 2], "num_neighbors": 8, "source_noise": [0.5, 0, 0]}
    if graph.num_nodes < SAMPLED_FROM:
        return values | WITH_FEW_ENTITIES
    if graph.num_nodes < MEDIUM_FROM:
        if best and not few_facts:  # Only here does a sample hold a fair part of the second hop.
            values |= {"hop_bias": True, "hop_sizes": [60, 10, 10]}
        return values | {"negatives": 128}
    values |= {"batch_size": 512, "negatives": 256}
    # Each entity has fewer updates here, and so is slower to overfit.
    return values if few_facts else values | {"regularization": 0.1, "lr": 7e-3}


class RiQKGCRecipe(Recipe):
    equation_arguments = ("loop_bias", "normalize", "shortcut", "hop_bias", "ablation")
    incidental = (*Recipe.incidental, *HIDING_ARGUMENTS, "sampler")

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        # A CPU would need weeks for the paper's size, and a tiny graph cannot train it.
        if not best or is_host(device) or not SAMPLED_FROM <= graph.num_nodes < NARROW_FROM:
            return _compact(graph, best, device)
        values = self.paper(graph) | ADAMW | {"precision": fast_precision(device)}
        steps_an_epoch = math.ceil(graph.train.num_edges / values["batch_size"])
        values["epochs"] = max(1, min(500, STEPS_IN_AN_HOUR // steps_an_epoch))
        if not has_few_facts(graph):
            values |= {"num_neighbors": 16, "source_noise": [0.25, 0, 0]}
        return values

    def paper(self, graph: KnowledgeGraph) -> dict[str, Any]:
        return PAPER | PAPER_BY_GRAPH.get(graph.name, {})

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        space = super().search_space(start)
        space.pop("hidden_channels", None)  # A wider model would use up the budget.
        return space | {
            "embedding_dropout": DROPOUT_RATES,
            "dropout": DROPOUT_RATES[:3],
            "neighbor_dropout": [0.0, 0.2, 0.5],
        }

    def extra_floats(self, values: Mapping[str, Any], graph: KnowledgeGraph, queries: int) -> float:
        dimension, depths = values["hidden_channels"], values.get("layers", ())
        pairs = 1 + values.get("num_neighbors", 0) * (1 - values.get("neighbor_dropout", 0))
        tokens_by_transformer = 7, 2 * pairs, 4 + pairs
        token_layers = sum(tokens * depth for tokens, depth in zip(tokens_by_transformer, depths))
        weights = 6 * 12 * sum(depths) * dimension**2
        hop_tables = 4 * graph.num_nodes * sum(values.get("hop_sizes", ()))
        return weights + 20 * queries * dimension * token_layers + hop_tables
