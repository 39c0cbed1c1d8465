"""The path model's recipe."""

from collections.abc import Mapping
from typing import Any

import torch

from ..data import KnowledgeGraph
from .base import Recipe, SearchSpace
from .scaling import MEDIUM_FROM, scaled_epochs


class PathsRecipe(Recipe):
    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        return {
            "epochs": scaled_epochs(graph, 3, 30),
            "batch_size": 128 if graph.train.num_edges < 50_000 else 256,
            "negatives": None if graph.num_nodes < MEDIUM_FROM else 2048,
            "max_fan_out": 1024 if best else 128,
            "lr": 0.05,
            "regularization": 1.0,
        }

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        return super().search_space(start) | {"max_fan_out": [32, 128, 512]}
