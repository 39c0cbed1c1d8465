"""What each preset means, for a model, a graph and a device."""

import difflib
import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from ..data import KnowledgeGraph
from . import papers
from .registry import MODELS, default_arguments
from .settings import Plan, Settings

PRESETS = ("default", "best", "paper")
SETTING_NAMES = tuple(spec.name for spec in fields(Settings))
# Numbers of entities from which a graph is treated differently.
SAMPLED_FROM, MEDIUM_FROM, SPARSE_FROM, NARROW_FROM = 1_000, 10_000, 30_000, 100_000


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _epochs(graph: KnowledgeGraph, at_codex_s: float, most: int) -> int:
    """Scales the epochs that suit 33,000 triples, so that the time grows as the square root of the size."""
    return max(1, min(most, round(at_codex_s * math.sqrt(33_000 / graph.train.num_edges))))


def _shallow(graph: KnowledgeGraph, width: int, epochs: float, device: torch.device) -> dict[str, Any]:
    nodes, triples = graph.num_nodes, graph.train.num_edges
    # A step's cost grows with the square of the batch, which the largest graphs cannot afford.
    medium = MEDIUM_FROM <= nodes < NARROW_FROM
    sparse = nodes >= (SPARSE_FROM if device.type == "cpu" else NARROW_FROM)
    return {
        "hidden_channels": width if nodes < NARROW_FROM else 64,
        "sparse": sparse,
        "epochs": _epochs(graph, epochs, int(5 * epochs)),
        # Dense Adam needs large batches to pay for its pass over the table.
        "batch_size": 128 if triples < 10_000 else 256 if not medium else 512 if sparse else 1024,
        "negatives": None if nodes < SAMPLED_FROM else 512 if medium else 256 if nodes < NARROW_FROM else 128,
    }


def _cope(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    recipe = _shallow(graph, 400 if best else 200, 40 if best else 30, device) | {"loop_bias": True}
    if graph.num_nodes < SAMPLED_FROM:  # Few entities are soon memorised, and gain from the activation.
        return recipe | {"dropout": 0.4, "weight_decay": 1.0, "lr": 3e-3}
    if graph.num_nodes >= NARROW_FROM:  # A few passes cannot overfit, and leave no time to learn gates.
        # An entity's updates are as few in any large graph, so the shared weights must not travel further in a larger.
        recipe["dense_lr_share"] = round(min(1, 2_000_000 / graph.train.num_edges), 4)
        return recipe | {"reflect": True, "activation": "none", "layer_lr_share": 0.1, "lr": 5e-3}
    recipe |= {"gates": True, "reflect": True, "activation": "none", "layer_lr_share": 0.1}
    if best and graph.num_nodes >= MEDIUM_FROM:  # More epochs overfit here, and so does a W that is free to move.
        recipe |= {"epochs": _epochs(graph, 33, 165), "batch_size": 512, "layer_lr_share": 0.002}
        return recipe | {"dropout": 0.25, "regularization": 0.04, "lr": 5e-3}
    if best:
        return recipe | {"dropout": 0.15, "regularization": 0.15, "lr": 2.5e-3}
    return recipe | {"dropout": 0.2, "regularization": 0.1, "lr": 5e-3}


def _bilinear(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    recipe = _shallow(graph, 512 if best else 256, 45 if best else 27, device)
    recipe |= {"lr": 0.015, "regularization": 0.008, "precision": _fast_precision(device)}
    if best and graph.num_nodes < MEDIUM_FROM:  # More epochs would only overfit.
        recipe |= {"epochs": _epochs(graph, 25, 125), "batch_size": 512, "lr": 0.02, "regularization": 0.007}
    if graph.train.num_edges < 4 * graph.num_nodes:  # Little is known of each entity.
        return recipe | {"lr": 0.01, "regularization": 0.1}
    if graph.num_nodes >= NARROW_FROM:
        return recipe | {"lr": 0.01, "regularization": 0.002}
    if graph.num_relations > 100:  # Telling so many relations apart is a signal of its own.
        recipe |= {"lr": 0.02, "regularization": 0.03, "relation_prediction": 0.5}
    elif graph.num_nodes >= MEDIUM_FROM:
        recipe |= {"regularization": 0.015, "relation_prediction": 0.05}
    return recipe


def _transe(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    recipe = _shallow(graph, 512 if best else 256, 50 if best else 20, device)
    return recipe | {"p_norm": 2, "lr": 1e-2, "logit_scale": 20}


def _rotate(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    recipe = _shallow(graph, 256 if best else 128, 50 if best else 20, device)
    return recipe | {"lr": 1e-2, "logit_scale": 3, "regularization": 0.01}


def _riq_kgc(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    if device.type == "cuda" and graph.num_nodes < NARROW_FROM:
        shorter = {} if best else {"epochs": _epochs(graph, 100, 300), "fine_tune_epochs": 0}
        return papers.recipe("riq-kgc", graph) | {"precision": _fast_precision(device)} | shorter
    few = graph.num_nodes < SAMPLED_FROM
    recipe = _shallow(graph, 64 if few else 128, 26 if best else 12, device)
    del recipe["sparse"]
    return recipe | {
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
        "embedding_dropout": 0.4 if few else 0.2,
        "source_noise": [0, 0, 0],
        "recovery_weight": 0.0,
        "batch_size": 128 if few else 512,
        "lr": 1e-2 if few else 8e-3,
        "warmup": 0.1,
        "weight_decay": 0.05,
        "regularization": 0.1,
        "clip": 1.0,
        "precision": "float32" if few else _fast_precision(device),
    }


def _paths(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    return {
        "epochs": _epochs(graph, 3, 30),
        "batch_size": 128 if graph.train.num_edges < 50_000 else 256,
        "negatives": None if graph.num_nodes < MEDIUM_FROM else 2048,
        "max_fan_out": 1024 if best else 128,
        "lr": 0.05,
        "regularization": 1.0,
    }


def _custom(graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
    recipe = _shallow(graph, 0, 100 if best else 50, device)
    return {"lr": 1e-2} | {name: recipe[name] for name in ("epochs", "batch_size", "negatives")}


def _fast_precision(device: torch.device) -> str:
    return "bfloat16" if has_bfloat16(device) else "float32"


RECIPES = {
    "cope": _cope,
    "coee": _cope,
    "riq-kgc": _riq_kgc,
    "transe": _transe,
    "distmult": _bilinear,
    "complex": _bilinear,
    "rotate": _rotate,
    "paths": _paths,
}


def recipe(name: str | None, graph: KnowledgeGraph, preset: str, device: torch.device) -> dict[str, Any]:
    """Returns a preset's settings and model arguments together. ``None`` names a user's own class."""
    if preset not in PRESETS:
        raise ValueError(f"Unknown preset {preset!r}: use {', '.join(PRESETS)}.")
    if preset == "paper":
        return papers.recipe(name, graph)
    return RECIPES.get(name or "", _custom)(graph, preset == "best", device)


def check_names(given: Mapping[str, Any], allowed: list[str]) -> None:
    for key in given.keys() - allowed:
        close = difflib.get_close_matches(key, allowed, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(allowed)}."
        raise ValueError(f"Unknown setting {key!r}. {hint}")


def make_plan(name: str, values: Mapping[str, Any], preset: str, graph: KnowledgeGraph) -> Plan:
    """Sorts flat values into a plan, and notes where it departs from the model's paper."""
    # As JSON will give them back, so that nothing fails at saving and a resumed run compares equal.
    values = json.loads(json.dumps(values, default=lambda value: np.asarray(value).tolist()))
    settings = {key: value for key, value in values.items() if key in SETTING_NAMES}
    epochs = settings.get("epochs")
    settings.setdefault("validate_every", max(1, epochs // 10) if isinstance(epochs, int) else 1)
    arguments = {key: value for key, value in values.items() if key not in SETTING_NAMES}
    for key, value in arguments.items():
        if key.endswith("dropout") and not (isinstance(value, int | float) and 0 <= value < 1):
            raise ValueError(f"{key} must be a number from 0 to below 1, not {value!r}.")
    plan = Plan(name, arguments, Settings(**settings), preset)
    plan.departures = papers.departures(plan, graph)
    return plan


def allowed_names(name: str) -> list[str]:
    if name not in MODELS:
        raise ValueError(f"Unknown model {name!r}: use {', '.join(MODELS)} or blend.")
    return [*SETTING_NAMES, *default_arguments(name)]
