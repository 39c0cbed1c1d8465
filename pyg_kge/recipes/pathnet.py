"""The path network's recipe."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from .base import Recipe, SearchSpace
from .scaling import MEDIUM_FROM, has_low_degree

# An answer is far away, at the end of one of few paths.
SPARSE = {"num_layers": 6, "num_senders": 64, "edge_budget": 1000, "lr": 0.01}
# Most entities are within three steps, and what counts is how many of the paths are seen.
DENSE = {"num_layers": 3, "num_senders": 128, "edge_budget": 6000, "lr": 0.012}
# No weight belongs to an entity, so a graph beyond this size needs no more training.
_ENOUGH_TRIPLES = 300_000
_FEWEST_EPOCHS, _MOST_PASSES = 5, 8
# On a sparse graph half the passes do as well, unless it is so small that they are few steps.
_HALF_PASSES_FROM = 4_000
# From here, scoring every entity would cost a query more than its edges do.
_SAMPLED_FROM = 200_000
# With fewer triples a relation, the network cannot learn which answers are usual for each.
_PRIOR_BELOW = 200
_WEIGHT_DECAY = 0.015


def _length(
    graph: KnowledgeGraph, factor: float, most_passes: int = _MOST_PASSES
) -> dict[str, int]:
    """The triples trained on grow as the square root of the graph's."""
    size = graph.train.num_edges
    total = factor * math.sqrt(min(size, _ENOUGH_TRIPLES) * _ENOUGH_TRIPLES)
    total = min(total, most_passes * size)
    if total >= _FEWEST_EPOCHS * size:
        return {"epochs": round(total / size)}
    return {"epochs": _FEWEST_EPOCHS, "epoch_size": round(total / _FEWEST_EPOCHS)}


def _sparse_preset(graph: KnowledgeGraph, best: bool) -> dict[str, Any]:
    if best:
        sizes = {"hidden_channels": 64, "num_layers": 7, "num_senders": 160, "edge_budget": 2500}
        return SPARSE | sizes | _length(graph, 4.3) | {"weight_decay": _WEIGHT_DECAY}
    if graph.train.num_edges < _HALF_PASSES_FROM:
        return SPARSE | _length(graph, 2)
    return SPARSE | _length(graph, 2, _MOST_PASSES // 2)


def _dense_preset(graph: KnowledgeGraph, best: bool) -> dict[str, Any]:
    if not best:
        return DENSE | _length(graph, 0.8)
    values = DENSE | {"edge_budget": 10_000}
    if graph.num_nodes < MEDIUM_FROM:  # More epochs would only overfit.
        return values | _length(graph, 1.6)
    return values | _length(graph, 3) | {"lr": 0.008, "weight_decay": _WEIGHT_DECAY}


class PathNetRecipe(Recipe):
    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        values: dict[str, Any] = {"hidden_channels": 32, "batch_size": 32, "clip": 1.0}
        if has_low_degree(graph):
            values |= _sparse_preset(graph, best)
        else:
            values |= _dense_preset(graph, best)
        values["negatives"] = None if graph.num_nodes < _SAMPLED_FROM else 512
        values["popularity_prior"] = graph.train.num_edges < _PRIOR_BELOW * graph.num_relations
        return values

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        return super().search_space(start) | {
            "num_layers": [3, 4, 6],
            "edge_budget": [1000, 3000, 9000],
        }

    def extra_floats(self, values: Mapping[str, Any], graph: KnowledgeGraph, queries: int) -> float:
        edges = min(values["edge_budget"], 2 * graph.train.num_edges)
        for_edges = 12 * edges + 12 * values["num_senders"] * values["hidden_channels"]
        return queries * values["num_layers"] * for_edges + 60 * graph.train.num_edges
