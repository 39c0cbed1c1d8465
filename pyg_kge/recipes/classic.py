"""The recipes of PyG's four models."""

from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from .base import Recipe, SearchSpace
from .scaling import (
    MEDIUM_FROM,
    NARROW_FROM,
    SAMPLED_FROM,
    fast_precision,
    has_low_degree,
    scaled_epochs,
    scaled_sizes,
    wants_sparse,
)


class ClassicRecipe(Recipe):
    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        space = super().search_space(start)
        if "logit_scale" in start:
            space["logit_scale"] = (start["logit_scale"] / 4, start["logit_scale"] * 4)
        return space | {"relation_prediction": [0.0, 0.1, 0.5, 1.0]}


class DistMultRecipe(ClassicRecipe):
    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        values = scaled_sizes(graph, 512 if best else 256, 45 if best else 27)
        values |= {"sparse": wants_sparse(graph, device), "precision": fast_precision(device)}
        values |= {"lr": 0.015, "regularization": 0.008}
        if best and graph.num_nodes < MEDIUM_FROM:  # More epochs would only overfit.
            values |= {"epochs": scaled_epochs(graph, 25, 125), "batch_size": 512}
            values |= {"lr": 0.02, "regularization": 0.007}

        if has_low_degree(graph):  # Little is known of each entity.
            return values | {"lr": 0.01, "regularization": 0.1}
        if graph.num_nodes >= NARROW_FROM:
            return values | {"lr": 0.01, "regularization": 0.002}
        if graph.num_relations > 100:  # Telling so many relations apart is a signal of its own.
            return values | {"lr": 0.02, "regularization": 0.03, "relation_prediction": 0.5}
        if graph.num_nodes >= MEDIUM_FROM:
            return values | {"regularization": 0.015, "relation_prediction": 0.05}
        return values


class ComplExRecipe(DistMultRecipe):
    tables_per_entity = 2


class TransERecipe(ClassicRecipe):
    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        values = scaled_sizes(graph, 512 if best else 256, 50 if best else 20)
        values["sparse"] = wants_sparse(graph, device)
        # Telling a few entities apart takes only a small range of logits, and a large one overfits.
        logit_scale = 3 if graph.num_nodes < SAMPLED_FROM else 20
        return values | {"p_norm": 2, "lr": 1e-2, "logit_scale": logit_scale}


class RotatERecipe(ClassicRecipe):
    tables_per_entity = 2

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        values = scaled_sizes(graph, 256 if best else 128, 50 if best else 20)
        values["sparse"] = wants_sparse(graph, device)
        return values | {"lr": 1e-2, "logit_scale": 3, "regularization": 0.01}
