"""The training loop, optimisers, captured steps, and many processes."""

from .callbacks import Epoch, TensorBoard
from .capture import CapturedStep

__all__ = ["CapturedStep", "Epoch", "TensorBoard"]
