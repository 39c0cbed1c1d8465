"""Whole jobs: fitting, resuming, growing, finalizing, tuning and blending."""

from .blending import blend
from .finalizing import finalize
from .fitting import fit
from .tuning import tune

__all__ = ["blend", "finalize", "fit", "tune"]
