"""Softmax cross-entropy, for each row of a large matrix of logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import full_precision, is_host
from .fusion import Fused

_UNDERFLOW = 1e-30


class _TwoPasses(torch.autograd.Function):
    """Reads ``[B, K]`` twice, forward and backward together, where torch does five times."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, column: Tensor, smoothing: float) -> Tensor:
        slope, answer = logits.softmax(1), column[:, None]
        probability = slope.gather(1, answer)[:, 0].float()
        loss = -probability.log()
        underflowed = probability < _UNDERFLOW
        if underflowed.any():
            rows = logits[underflowed].float()
            loss[underflowed] = F.cross_entropy(rows, column[underflowed], reduction="none")
        if smoothing:
            loss += smoothing * (logits.gather(1, answer)[:, 0] - logits.mean(1)).float()
            slope -= smoothing / logits.size(1)
        slope.scatter_add_(1, answer, slope.new_full(answer.shape, smoothing - 1))
        ctx.save_for_backward(slope)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (slope,) = ctx.saved_tensors
        return slope * grad[:, None].to(slope.dtype), None, None


def _in_torch(logits: Tensor, column: Tensor, smoothing: float) -> Tensor:
    return F.cross_entropy(logits.float(), column, reduction="none", label_smoothing=smoothing)


_fused = Fused(_in_torch, min_size=2**24)


def cross_entropy(logits: Tensor, column: Tensor, smoothing: float) -> Tensor:
    """Returns each row's loss ``[B]``, given the ``column`` of its answer."""
    with full_precision(logits.device):
        if is_host(logits.device):
            return _TwoPasses.apply(logits, column, smoothing)
        return _fused(logits, column, smoothing)
