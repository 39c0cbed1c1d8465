"""Whole jobs: fitting, resuming, growing, finalizing, tuning, blending and comparing."""

from .blending import blend
from .comparing import compare
from .finalizing import finalize
from .fitting import fit
from .tuning import tune

__all__ = ["blend", "compare", "finalize", "fit", "tune"]
