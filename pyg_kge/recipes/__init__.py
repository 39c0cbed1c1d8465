"""What is known about training each model: its presets, its search space and its memory."""

from .base import Recipe
from .registry import register

__all__ = ["Recipe", "register"]
