"""A trained run: its folder and format, its exports and its report."""

from .loading import load
from .run import Run

__all__ = ["Run", "load"]
