"""Ranks, metrics, predictions and triple classification for any ``KGEModel``."""

from .classification import Classifier
from .evaluation import evaluate
from .metrics import Metrics
from .prediction import Predictor

__all__ = ["Classifier", "Metrics", "Predictor", "evaluate"]
