"""Matrix products through oneDNN.

torch sends float32 products to MKL. oneDNN is twice as fast on AMD processors, and gives equal rows
equal bits wherever they stand in a product, which keeps ties tied.
"""

import platform
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import applies

AVAILABLE = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad, grad_weight = grad.contiguous(), None
        if ctx.needs_input_grad[1]:
            # The left operand is copied when transposed, so the smaller one goes there.
            wide = min(grad.shape) > x.size(1)
            grad_weight = _product(x.T, grad.T).T.contiguous() if wide else _product(grad.T, x.T)
        grad_x = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        return grad_x, grad_weight, grad.sum(0) if ctx.needs_input_grad[2] else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x [B, d] @ weight [K, d].T + bias``."""
    if not (AVAILABLE and applies(x) and x.numel() and weight.numel()) or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    x, weight = x.contiguous(), weight.contiguous()
    return _Linear.apply(x, weight, bias) if torch.is_grad_enabled() else _product(x, weight, bias)
