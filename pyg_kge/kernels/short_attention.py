"""Attention within very short sequences, on a CPU. torch's kernels are made for long ones."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from .compiled import REORDER, jit, launch


@jit(parallel=True, fastmath=REORDER)
def _forward(
    q: np.ndarray,
    kv: np.ndarray,
    q_bounds: np.ndarray,
    kv_bounds: np.ndarray,
    keep: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, channels = q.shape[1], q.shape[2]
    scale = np.float32(1 / math.sqrt(channels))
    for sequence in numba.prange(len(kv_bounds) - 1):
        first, length = kv_bounds[sequence], kv_bounds[sequence + 1] - kv_bounds[sequence]
        for i in range(q_bounds[sequence], q_bounds[sequence + 1]):
            for head in range(heads):
                query, weight, result = q[i, head], weights[i, head], out[i, head]
                highest = np.float32(-np.inf)
                for j in range(length):
                    key, dot = kv[first + j, 0, head], np.float32(0)
                    for c in range(channels):
                        dot += query[c] * key[c]
                    weight[j] = dot * scale
                    highest = max(highest, weight[j])
                total = np.float32(0)
                for j in range(length):
                    weight[j] = np.exp(weight[j] - highest)
                    total += weight[j]
                for j in range(length):
                    weight[j] /= total
                    value, kept = kv[first + j, 1, head], weight[j] * keep[i, head, j]
                    for c in range(channels):
                        result[c] += kept * value[c]


@jit(parallel=True, fastmath=REORDER)
def _backward(
    q: np.ndarray,
    kv: np.ndarray,
    q_bounds: np.ndarray,
    kv_bounds: np.ndarray,
    keep: np.ndarray,
    weights: np.ndarray,
    grad: np.ndarray,
    grad_q: np.ndarray,
    grad_kv: np.ndarray,
) -> None:
    heads, channels = q.shape[1], q.shape[2]
    scale = np.float32(1 / math.sqrt(channels))
    for sequence in numba.prange(len(kv_bounds) - 1):
        first, length = kv_bounds[sequence], kv_bounds[sequence + 1] - kv_bounds[sequence]
        grad_weight = np.empty(length, np.float32)
        for i in range(q_bounds[sequence], q_bounds[sequence + 1]):
            for head in range(heads):
                weight, grad_out = weights[i, head], grad[i, head]
                expected = np.float32(0)
                for j in range(length):
                    value, dot = kv[first + j, 1, head], np.float32(0)
                    for c in range(channels):
                        dot += grad_out[c] * value[c]
                    grad_weight[j] = dot * keep[i, head, j]
                    expected += weight[j] * grad_weight[j]
                query, grad_query = q[i, head], grad_q[i, head]
                for j in range(length):
                    grad_dot = scale * weight[j] * (grad_weight[j] - expected)
                    key, kept = kv[first + j, 0, head], weight[j] * keep[i, head, j]
                    grad_key, grad_value = grad_kv[first + j, 0, head], grad_kv[first + j, 1, head]
                    for c in range(channels):
                        grad_query[c] += grad_dot * key[c]
                    for c in range(channels):
                        grad_key[c] += grad_dot * query[c]
                    for c in range(channels):
                        grad_value[c] += kept * grad_out[c]


class _ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        q, *_, keep = inputs
        weights, out = keep.new_empty(keep.shape), q.new_zeros(q.shape)
        launch(_forward, *inputs, weights, out)
        ctx.save_for_backward(*inputs, weights)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, kv, *_ = ctx.saved_tensors
        grad_q, grad_kv = q.new_zeros(q.shape), kv.new_zeros(kv.shape)
        launch(_backward, *ctx.saved_tensors, grad, grad_q, grad_kv)
        return grad_q, grad_kv, None, None, None


def short_attention(
    q: Tensor, kv: Tensor, q_bounds: Tensor, kv_bounds: Tensor, keep: Tensor
) -> Tensor:
    """Lets ``q [Q, heads, c]`` attend to ``kv [T, 2, heads, c]``, all in float32.

    Sequence ``s`` has the rows ``bounds[s]:bounds[s + 1]`` of each. ``keep [Q, heads, longest]``
    multiplies the weights, for dropout.
    """
    return _ShortAttention.apply(q, kv, q_bounds, kv_bounds, keep)
