"""Knowledge-graph link prediction for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.1"

if TYPE_CHECKING:
    from .data import KnowledgeGraph, datasets, inspect
    from .nn import CoEE, CoPE, Paths, RiQKGC
    from .ranking import Classifier, evaluate
    from .training import Run, blend, finalize, fit, load, tune

__all__ = [
    "Classifier",
    "CoEE",
    "CoPE",
    "KnowledgeGraph",
    "Paths",
    "RiQKGC",
    "Run",
    "blend",
    "datasets",
    "evaluate",
    "finalize",
    "fit",
    "inspect",
    "load",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Importing PyG takes seconds, which `pyg-kge --help` must not pay.
    if name in __all__:
        for layer in ("data", "nn", "ranking", "training"):
            module = import_module(f".{layer}", __name__)
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
