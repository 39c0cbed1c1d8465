"""Matrix products, by the fastest route on each device.

On a CPU, torch sends float32 products to MKL. oneDNN is twice as fast on AMD processors with
AVX-512, and gives equal rows equal bits wherever they stand in a product, which keeps ties tied.
"""

import platform
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .compiled import applies
from .devices import is_host, product_dtype

# A GPU's fast kernels need the result's width to be a multiple of this.
_ALIGNMENT = 8
# For smaller products, copying the table to pad it would cost more than it saves.
_PADDED_ROWS, _PADDED_COLUMNS = 64, 1024


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


@cache
def has_onednn() -> bool:
    """The operator is private to torch, so it is used only if it is there and gives the answer."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    weight, bias = x + 1, x[1, :2]
    try:
        return torch.equal(_product(x, weight, bias), F.linear(x, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


@cache
def onednn_trains_faster() -> bool:
    """Without AVX-512 it only matches MKL, and still compiles for a millisecond at a new shape."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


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
    if not is_host(x.device):
        missing = -len(weight) % _ALIGNMENT
        large = len(x) >= _PADDED_ROWS and len(weight) >= _PADDED_COLUMNS
        if missing and large and bias is None:
            return F.linear(x, F.pad(weight, (0, 0, 0, missing)))[:, : len(weight)]
        return F.linear(x, weight, bias)
    in_float32 = applies(x) and product_dtype(x) == torch.float32
    if not (in_float32 and x.numel() and weight.numel() and has_onednn()):
        return F.linear(x, weight, bias)
    if not torch.is_grad_enabled():
        return _product(x.contiguous(), weight.contiguous(), bias)
    if onednn_trains_faster():
        return _Linear.apply(x.contiguous(), weight.contiguous(), bias)
    return F.linear(x, weight, bias)
