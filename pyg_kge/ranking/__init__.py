"""Ranks, metrics, predictions and triple classification for any ``KGEModel``."""

from .evaluation import evaluate
from .metrics import Metrics

__all__ = ["Metrics", "evaluate"]
