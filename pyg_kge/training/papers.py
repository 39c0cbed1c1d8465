"""The published recipes, and how a plan departs from them."""

from dataclasses import asdict
from typing import Any

from ..data import KnowledgeGraph
from .registry import default_arguments
from .settings import Plan, Settings

_COPE = {
    "hidden_channels": 200,
    "epochs": 500,
    "batch_size": 64,
    "lr": 1e-4,
    "schedule": "constant",
    "loss": "bce",
    "negatives": 50,
}
_COPE_BY_GRAPH: dict[str | None, dict[str, Any]] = {
    "codex-m": {"hidden_channels": 400, "lr": 3e-4},
    "nations": {"negatives": 10},
}
_RIQ = {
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
_SPARSE_NEIGHBORS = {"neighbor_dropout": 0.5, "hop_sizes": [30, 100, 250]}
_RIQ_BY_GRAPH: dict[str | None, dict[str, Any]] = {
    "wn18rr": {
        **_SPARSE_NEIGHBORS,
        "num_neighbors": 30,
        "source_noise": [0.48, 0.1, 0.22],
        "label_smoothing": 0.1,
        "epochs": 500,
    },
    "codex-l": {**_SPARSE_NEIGHBORS, "num_neighbors": 20},
}
# These change the score itself; everything else is a matter of size or training.
_EQUATIONS = ("gates", "loop_bias", "normalize", "shortcut", "variant", "ablation", "activation", "learn_curvature")
_INCIDENTAL = ("seed", "validate_every", "hide_pairs", "sampler")


def recipe(name: str | None, graph: KnowledgeGraph) -> dict[str, Any]:
    """A graph that the paper did not use borrows CoDEx-S's settings for CoPE, and CoDEx-M's for RiQ-KGC."""
    if name in ("cope", "coee"):
        return _COPE | _COPE_BY_GRAPH.get(graph.name, {})
    if name == "riq-kgc":
        return _RIQ | _RIQ_BY_GRAPH.get(graph.name, {})
    raise ValueError("The paper preset exists for cope, coee and riq-kgc only.")


def departures(plan: Plan, graph: KnowledgeGraph) -> list[str]:
    if plan.model not in ("cope", "coee", "riq-kgc"):
        return []
    published = default_arguments(plan.model) | asdict(Settings()) | recipe(plan.model, graph)
    return sorted(
        f"{'equation' if key in _EQUATIONS else 'recipe'}: {key}={value} (paper: {published[key]})"
        for key, value in plan.flat().items()
        if key not in _INCIDENTAL and value != published[key]
    )
