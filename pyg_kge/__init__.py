"""Knowledge-graph link prediction for PyTorch Geometric.

Example:
    >>> import pyg_kge
    >>> run = pyg_kge.fit("cope", pyg_kge.datasets.load("example"), epochs=2)
    >>> len(run.predict(head="Lisbon", relation="located_in", k=3))
    3
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.1"

if TYPE_CHECKING:
    from . import nn, recipes
    from .data import KnowledgeGraph, datasets, inspect
    from .nn import CoEE, CoPE, PathNet, Paths, RiQKGC
    from .ranking import Classifier, evaluate
    from .runs import Run, load
    from .training import CapturedStep, Epoch, TensorBoard
    from .workflows import blend, compare, finalize, fit, tune

__all__ = [
    "CapturedStep",
    "Classifier",
    "CoEE",
    "CoPE",
    "Epoch",
    "KnowledgeGraph",
    "PathNet",
    "Paths",
    "RiQKGC",
    "Run",
    "TensorBoard",
    "blend",
    "compare",
    "datasets",
    "evaluate",
    "finalize",
    "fit",
    "inspect",
    "load",
    "nn",
    "recipes",
    "tune",
]

# Each imports only from those before it.
_LAYERS = ("data", "kernels", "nn", "ranking", "recipes", "training", "runs", "workflows")


def _import_layer(layer: str) -> Any:
    try:
        return import_module(f".{layer}", __name__)
    except AttributeError as error:
        # Left as it is, Python would take this to mean that the name asked for does not exist.
        raise ImportError(f"{__name__}.{layer} could not be imported: {error}") from error


def __getattr__(name: str) -> Any:
    # Importing PyG takes seconds, which `pyg-kge --help` must not pay.
    if name in _LAYERS:
        return _import_layer(name)
    if name in __all__:
        for layer in _LAYERS:
            module = _import_layer(layer)
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
