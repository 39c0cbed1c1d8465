"""Attention within many short sequences that are packed end to end."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.triples import expand_ranges
from . import REORDER, jit, launch

# Above this, torch's padded products beat plain loops.
LONGEST_MEAN = 12


@jit(parallel=True, fastmath=REORDER)
def _forward(
    q: np.ndarray,
    kv: np.ndarray,
    q_start: np.ndarray,
    kv_start: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    heads, size = q.shape[1], q.shape[2]
    scale = np.float32(size**-0.5)
    for s in numba.prange(len(q_start) - 1):
        first, count = np.uint64(kv_start[s]), np.uint64(kv_start[s + 1] - kv_start[s])
        for i in range(np.uint64(q_start[s]), np.uint64(q_start[s + 1])):
            for h in range(heads):
                top, total = np.float32(-np.inf), np.float32(0)
                for j in range(count):
                    dot = np.float32(0)
                    for c in range(size):
                        dot += q[i, h, c] * kv[first + j, 0, h, c]
                    weights[i, h, j] = dot
                    top = max(top, dot)
                for j in range(count):
                    weights[i, h, j] = np.exp((weights[i, h, j] - top) * scale)
                    total += weights[i, h, j]
                for j in range(count):
                    weight = weights[i, h, j] / total
                    weights[i, h, j] = weight
                    for c in range(size):
                        out[i, h, c] += weight * kv[first + j, 1, h, c]


@jit(parallel=True, fastmath=REORDER)
def _backward(
    q: np.ndarray,
    kv: np.ndarray,
    q_start: np.ndarray,
    kv_start: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    grad: np.ndarray,
    grad_q: np.ndarray,
    grad_kv: np.ndarray,
) -> None:
    heads, size = q.shape[1], q.shape[2]
    scale = np.float32(size**-0.5)
    for s in numba.prange(len(q_start) - 1):
        first, count = np.uint64(kv_start[s]), np.uint64(kv_start[s + 1] - kv_start[s])
        for i in range(np.uint64(q_start[s]), np.uint64(q_start[s + 1])):
            for h in range(heads):
                mean = np.float32(0)
                for c in range(size):
                    mean += grad[i, h, c] * out[i, h, c]
                for j in range(count):
                    weight, dot = weights[i, h, j], np.float32(0)
                    for c in range(size):
                        dot += grad[i, h, c] * kv[first + j, 1, h, c]
                    by_logit = weight * (dot - mean) * scale
                    for c in range(size):
                        grad_q[i, h, c] += by_logit * kv[first + j, 0, h, c]
                        grad_kv[first + j, 0, h, c] += by_logit * q[i, h, c]
                        grad_kv[first + j, 1, h, c] += weight * grad[i, h, c]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, kv: Tensor, q_start: Tensor, kv_start: Tensor, longest: int) -> Tensor:
        weights, out = q.new_empty(*q.shape[:2], longest), q.new_zeros(q.shape)
        launch(_forward, q, kv, q_start, kv_start, weights, out)
        ctx.save_for_backward(q, kv, q_start, kv_start, weights, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = [x.new_zeros(x.shape) for x in ctx.saved_tensors[:2]]
        launch(_backward, *ctx.saved_tensors, grad, *grads)
        return *grads, None, None, None


def _pad(tokens: Tensor, start: Tensor, length: int) -> tuple[Tensor, Tensor | None]:
    """Returns ``[S, length, ...]``, and each token's place in it unless nothing was added."""
    count = len(start) - 1
    if len(tokens) == count * length:
        return tokens.unflatten(0, (count, length)), None
    corner = torch.arange(count, device=start.device) * length
    place = expand_ranges(corner, corner + start.diff(), len(tokens))[1]
    padded = tokens.new_zeros(count * length, *tokens.shape[1:]).index_copy_(0, place, tokens)
    return padded.unflatten(0, (count, length)), place


def attend(q: Tensor, kv: Tensor, q_start: Tensor, kv_start: Tensor, lengths: tuple[int, int]) -> Tensor:
    """Lets the queries ``q [T, heads, c]`` of each sequence attend to its keys and values ``kv [T', 2, heads, c]``.

    Sequence ``s`` is ``start[s]:start[s + 1]`` in each; ``lengths`` bounds the two.
    """
    if q.is_cpu and q.dtype != torch.float64 and len(kv) <= LONGEST_MEAN * (len(kv_start) - 1):
        return _Attention.apply(q.float(), kv.float(), q_start, kv_start, lengths[1]).to(q.dtype)
    (queries, place), (pairs, padded) = _pad(q, q_start, lengths[0]), _pad(kv, kv_start, lengths[1])
    mask = None if padded is None else torch.arange(lengths[1], device=q.device) < kv_start.diff()[:, None, None, None]
    heads_first = (x.transpose(1, 2) for x in (queries, *pairs.unbind(2)))
    out = F.scaled_dot_product_attention(*heads_first, attn_mask=mask).transpose(1, 2).flatten(0, 1)
    return out if place is None else out.index_select(0, place)
