"""Recipes, the training loop, and the run folder."""

from .blending import blend
from .final import finalize
from .fitting import fit
from .run import Run, load
from .tuning import tune

__all__ = ["Run", "blend", "finalize", "fit", "load", "tune"]
