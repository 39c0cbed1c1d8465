"""The training loop, optimisers, captured steps, and many processes."""

from .capture import CapturedStep

__all__ = ["CapturedStep"]
