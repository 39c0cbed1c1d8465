"""The functions of squared norms in :mod:`hyperboloid`, each with its derivatives in one call.

In torch they are some forty small operations a step, whose overhead outweighs the products.
"""

import cmath
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import hyperboloid
from .compiled import applies, jit, launch
from .hyperboloid import MAX_NORM


@jit()
def _lift(squares: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for i in range(squares.shape[1]):
        square = float(squares[0, i])
        if square < 1e-4:  # The series, where the closed forms divide zero by zero.
            stretch, by_stretch = 2 + 4 / 3 * square, 4 / 3
            excess, by_excess = (2 + 2 / 3 * square) * square, 2.0
        else:
            norm = math.sqrt(square)
            uncapped = 1.0 if norm < MAX_NORM else 0.0
            grown = math.exp(2 * (MAX_NORM if norm > MAX_NORM else norm))
            stretch = (grown - 1 / grown) / (2 * norm)
            excess = (grown + 1 / grown) / 2 - 1
            by_stretch = (uncapped * (1 + excess) - stretch / 2) / square
            by_excess = uncapped * stretch
        values[0, i], slopes[0, 0, i] = stretch, by_stretch
        values[1, i], slopes[1, 0, i] = excess, by_excess


@jit()
def _halves(squares: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    # Differentiated by the complex step: the imaginary part of f(x + ih) is h f'(x).
    step = 1e-30
    for i in range(squares.shape[1]):
        if not math.isfinite(squares[0, i] + squares[1, i]):  # Complex division would raise.
            values[:, i], slopes[:, :, i] = np.nan, np.nan
            continue
        for by in range(2):
            first = complex(squares[0, i] + 1e-12, step * (by == 0))
            second = complex(squares[1, i] + 1e-12, step * (by == 1))
            norm = cmath.sqrt(first + second)
            shrink = cmath.tanh(complex(MAX_NORM) if norm.real > MAX_NORM else norm) / norm
            radius, stretch = shrink * cmath.sqrt(first), 2 / (1 - shrink * shrink * second)
            results = (
                shrink * cmath.atanh(radius) / radius,
                shrink * stretch,
                shrink * shrink * second * stretch,
            )
            for k in range(3):
                values[k, i], slopes[k, by, i] = results[k].real, results[k].imag / step


def _evaluate(squares: Tensor, kernel: Any, outputs: int) -> tuple[Tensor, Tensor]:
    values = squares.new_empty(outputs, squares.size(1))
    slopes = squares.new_empty(outputs, *squares.shape)
    launch(kernel, squares, values, slopes)
    return values, slopes


def _pointwise(squares: Tensor, kernel: Any, outputs: int) -> Tensor:
    if squares.requires_grad:
        return _Pointwise.apply(squares, kernel, outputs)
    return _evaluate(squares, kernel, outputs)[0]


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, squares: Tensor, kernel: Any, outputs: int) -> Tensor:
        values, ctx.slopes = _evaluate(squares, kernel, outputs)
        return values

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return (ctx.slopes * grad[:, None]).sum(0), None, None


def lift(square: Tensor) -> Tensor:
    """:func:`hyperboloid.lift`, stacked: ``[2, ...]``."""
    if applies(square):
        return _pointwise(square.reshape(1, -1), _lift, 2).view(2, *square.shape)
    return torch.stack(hyperboloid.lift(square))


def relation_halves(v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    r"""Halves :math:`\exp_0(v)`. Returns :math:`\log_0` of one half, and the other's V and m."""
    if not applies(v):
        vectors, excess = hyperboloid.lift_halves(v)
        return hyperboloid.unlift(vectors[:, 0], excess[:, 0]), vectors[:, 1], excess[:, 1]
    halves = v.view(len(v), 2, v.size(1) // 2)
    squares = torch.linalg.vecdot(halves, halves)
    factors, excess = _pointwise(squares.T, _halves, 3).T.split(2, 1)
    first, second = (halves * factors[..., None]).unbind(1)
    return first, second, excess
