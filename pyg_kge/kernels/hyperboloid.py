r"""Points of the unit Poincaré ball, held on the hyperboloid as :math:`(1 + m, V)`.

Unlike ball coordinates, these do not round away near the boundary, and Möbius addition is linear.
"""

import torch
from torch import Tensor

# Tangent norms are capped here, 1e-5 from the boundary, so that every score and gradient is finite.
MAX_NORM = 6.0
_TINY = 1e-30


def squared_norm(x: Tensor) -> Tensor:
    return torch.linalg.vecdot(x, x)[..., None]


def _root(square: Tensor) -> Tensor:
    return square.clamp(min=_TINY).sqrt()


def arcosh1p(excess: Tensor) -> Tensor:
    r"""Returns the distance :math:`d` with :math:`\cosh d - 1` given."""
    return 2 * _root(excess / 2).asinh()


def lift(square: Tensor) -> tuple[Tensor, Tensor]:
    r"""Places :math:`\exp_0(v)` on the hyperboloid, at :math:`(1 + m, \sigma v)`.

    Takes :math:`\|v\|^2`, and returns :math:`\sigma` and :math:`m`.
    """
    norm = _root(square)
    sinh = norm.clamp(max=MAX_NORM).sinh()
    excess = 2 * sinh * sinh
    return sinh * (4 + 2 * excess).sqrt() / norm, excess


def lift_halves(v: Tensor) -> tuple[Tensor, Tensor]:
    r"""Splits :math:`\exp_0(v)` into two points, and places each on the hyperboloid.

    For ``v [n, 2d]``, returns their vectors ``[n, 2, d]`` and their :math:`m` ``[n, 2, 1]``.
    """
    halves = v.unflatten(1, (2, -1))
    squares = squared_norm(halves)
    norm = _root(squares.sum(1, keepdim=True))
    capped = norm.clamp(max=MAX_NORM)
    shrink = capped.tanh() / norm
    squares = squares * shrink.square()
    # One half's 1 - |q|² is the whole's sech² plus the other half's |q|²: no subtraction.
    stretch = 2 / (capped.cosh().pow(-2) + squares.flip(1))
    return halves * (shrink * stretch), squares * stretch


def unlift(vector: Tensor, excess: Tensor) -> Tensor:
    r"""Returns :math:`\log_0` of a point on the hyperboloid."""
    sinh = _root(excess * (excess + 2))
    return vector * (sinh.asinh() / (2 * sinh))


def boost(h: Tensor, m_h: Tensor, q: Tensor, m_q: Tensor) -> tuple[Tensor, Tensor]:
    r"""Möbius addition :math:`h \oplus q` for points on the hyperboloid."""
    hq = torch.linalg.vecdot(h, q)[..., None]
    return q + h * (1 + m_q + hq / (2 + m_h)), m_h * (1 + m_q) + m_q + hq
