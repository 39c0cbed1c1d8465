"""The Poincaré ball of curvature -k, as pure functions over the last dimension.

The equations' numbers are those of the CoPE paper.
"""

import torch
from torch import Tensor

from ..kernels.hyperboloid import MAX_NORM

Curvature = Tensor | float


def _norm(x: Tensor) -> Tensor:
    return x.norm(dim=-1, keepdim=True).clamp(min=1e-15)


def _inner(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _artanh(x: Tensor) -> Tensor:
    return x.clamp(max=1 - torch.finfo(x.dtype).eps).atanh()


def mobius_add(x: Tensor, y: Tensor, k: Curvature = 1.0) -> Tensor:
    r"""Eq. 4: :math:`x \oplus y`."""
    xy, xx, yy = _inner(x, y), _inner(x, x), _inner(y, y)
    return ((1 + 2 * k * xy + k * yy) * x + (1 - k * xx) * y) / (1 + 2 * k * xy + k**2 * xx * yy)


def distance(x: Tensor, y: Tensor, k: Curvature = 1.0) -> Tensor:
    """Eq. 5: the distance between two points."""
    return 2 / k**0.5 * _artanh(k**0.5 * _norm(mobius_add(-x, y, k))).squeeze(-1)


def log0(x: Tensor, k: Curvature = 1.0) -> Tensor:
    """Eq. 6: maps a point to the tangent space at the origin."""
    length = k**0.5 * _norm(x)
    return _artanh(length) * x / length


def exp0(v: Tensor, k: Curvature = 1.0) -> Tensor:
    """Eq. 7: maps a tangent vector into the ball, but no nearer its boundary than 1e-5."""
    length = k**0.5 * _norm(v)
    return length.clamp(max=MAX_NORM).tanh() * v / length
