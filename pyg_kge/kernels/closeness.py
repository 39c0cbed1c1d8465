r"""CoPE's scores from inner products, in one pass.

On the hyperboloid, Möbius addition is a Lorentz boost. Write a point as :math:`(1 + m, V)`. For the
query :math:`X`, the relation :math:`Q` and an entity :math:`H = \sigma e`,

.. math::
    \cosh d(x, h \oplus q) - 1 = m_x + (1 + m_x)(m_h (1 + m_q) + m_q + \langle H, Q \rangle)
    - \langle X, Q \rangle - \langle X, H \rangle (1 + m_q + \langle H, Q \rangle / (2 + m_h))
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from . import hyperboloid
from .compiled import REORDER, applies, jit, launch
from .devices import needs_fixed_shapes

# Terms this many times their sum leave float32 about three digits.
CANCELLATION = np.float32(1024)
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
COLUMNS = 512
# A training step on a GPU cannot wait to count the imprecise pairs, and redoes this many a query.
EXACT_PER_QUERY = 8
_EXACT_PAIRS = 2**14


@register_jitable(inline="always")
def _excess(xe: Any, qe: Any, stretch: Any, m_h: Any, m_x: Any, m_q: Any, xq: Any) -> Any:
    """The formula above, for numbers and for tensors."""
    hq, q_0 = qe * stretch, ONE + m_q
    return m_x + (ONE + m_x) * (m_h * q_0 + m_q + hq) - xq - xe * stretch * (q_0 + hq / (TWO + m_h))


@jit(inline="always")
def _distance(excess: Any) -> tuple[Any, Any]:
    """Returns the distance and its sinh. With libm's logarithm, the loop would not vectorise."""
    excess = ZERO if excess < ZERO else excess
    sinh = np.sqrt(excess * (excess + TWO))
    bits = np.float32(ONE + excess + sinh).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    s = (mantissa - ONE) / (mantissa + ONE)
    z = s * s
    series = np.float32(2 / 3) + z * (
        np.float32(2 / 5) + z * (np.float32(2 / 7) + z * np.float32(2 / 9))
    )
    # The last term carries NaN, which the bit arithmetic loses.
    return np.float32(np.int32(exponent)) * np.float32(np.log(2)) + s * (
        TWO + z * series
    ) + ZERO * sinh, sinh


@jit(parallel=True)
def _forward(
    xe: np.ndarray,
    qe: np.ndarray,
    slot: np.ndarray,
    queries: np.ndarray,
    head: np.ndarray,
    entities: np.ndarray,
    tail: np.ndarray,
    out: np.ndarray,
) -> int:
    cancelled = 0
    for i in numba.prange(len(xe)):
        cancelled += _forward_row(
            xe[i], qe[slot[i]], queries[i], head[i], entities, tail, i % len(tail), out[i]
        )
    return cancelled


@jit()
def _forward_row(
    xe: np.ndarray,
    qe: np.ndarray,
    query: np.ndarray,
    head: int,
    entities: np.ndarray,
    tails: np.ndarray,
    row: int,
    out: np.ndarray,
) -> int:
    m_x, m_q, xq, head_bias, loop_bias = query[0], query[1], query[2], query[3], query[4]
    stretch, m_h, tail_bias, tail = entities[0, row], entities[1, row], entities[2, row], tails[row]
    size = (ONE + m_x) * (ONE + m_q) / CANCELLATION
    cancelled = 0
    for j in range(len(out)):
        excess = _excess(xe[j], qe[j], stretch[j], m_h[j], m_x, m_q, xq)
        distance, _ = _distance(excess)
        score = (
            head_bias
            + tail_bias[j]
            + (loop_bias if tail[j] == head else ZERO)
            - distance * distance
        )
        lost = size * (ONE + m_h[j]) > ONE + excess
        out[j] = np.float32(np.inf) if lost else score
        cancelled += lost
    return cancelled


@jit(parallel=True, fastmath=REORDER)
def _backward(
    xe: np.ndarray,
    qe: np.ndarray,
    slot: np.ndarray,
    queries: np.ndarray,
    head: np.ndarray,
    entities: np.ndarray,
    tails: np.ndarray,
    grad: np.ndarray,
    grad_xe: np.ndarray,
    grad_qe: np.ndarray,
    grad_queries: np.ndarray,
    grad_entities: np.ndarray,
) -> None:
    # Threads take columns, so that no two add to one entity's gradient.
    for part in numba.prange(len(grad_queries)):
        start = np.uint64(part * COLUMNS)
        stop = np.uint64(min((part + 1) * COLUMNS, xe.shape[1]))
        for i in range(len(xe)):
            m_x, m_q, xq = queries[i, 0], queries[i, 1], queries[i, 2]
            x_0, q_0, row, rel, source = ONE + m_x, ONE + m_q, i % len(tails), slot[i], head[i]
            by_m_x = by_m_q = by_xq = by_head = by_loop = ZERO
            for j in range(start, stop):
                a, p, g = xe[i, j], qe[rel, j], grad[i, j]
                stretch, m_h = entities[0, row, j], entities[1, row, j]
                distance, sinh = _distance(_excess(a, p, stretch, m_h, m_x, m_q, xq))
                by_excess = -TWO * g * (distance / sinh if sinh > np.float32(0.01) else ONE)
                xh, hq, w = a * stretch, p * stretch, ONE / (TWO + m_h)
                by_xh, by_hq = -by_excess * (q_0 + hq * w), by_excess * (x_0 - xh * w)
                grad_xe[i, j] = by_xh * stretch
                grad_qe[rel, j] += by_hq * stretch
                grad_entities[0, row, j] += by_xh * a + by_hq * p
                grad_entities[1, row, j] += by_excess * (x_0 * q_0 + xh * hq * w * w)
                grad_entities[2, row, j] += g
                by_m_x += by_excess * (q_0 * (ONE + m_h) + hq)
                by_m_q += by_excess * (x_0 * (ONE + m_h) - xh)
                by_xq -= by_excess
                by_head += g
                by_loop += g if tails[row, j] == source else ZERO
            sums = grad_queries[part, i]
            sums[0], sums[1], sums[2], sums[3], sums[4] = by_m_x, by_m_q, by_xq, by_head, by_loop


class _Closeness(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, bool]:
        ctx.save_for_backward(*inputs)
        out = inputs[0].new_empty(inputs[0].shape)
        return out, launch(_forward, *inputs, out) > 0

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
        inputs = xe, qe, _, queries, _, entities, _ = ctx.saved_tensors
        grad_xe, grad_qe = xe.new_empty(xe.shape), qe.new_zeros(qe.shape)
        grad_queries = queries.new_empty(-(-xe.size(1) // COLUMNS), *queries.shape)
        grad_entities = entities.new_zeros(entities.shape)
        launch(_backward, *inputs, grad, grad_xe, grad_qe, grad_queries, grad_entities)
        return grad_xe, grad_qe, None, grad_queries.sum(0), None, grad_entities, None


class Terms(NamedTuple):
    r"""What the scores ``[B, K]`` are made of.

    Args:
        xe: :math:`\langle X, e \rangle`, ``[B, K]``.
        qe: :math:`\langle Q, e \rangle`, with query ``i`` in row ``slot[i]``.
        queries: ``[B, 5]``: :math:`m_x`, :math:`m_q`, :math:`\langle X, Q \rangle`, the head's
            bias, and the bias for ``tail == head``.
        entities: ``[3, 1 or B, K]``: :math:`\sigma`, :math:`m_h` and the tail's bias.
        head, tail: Entity indices, ``[B]`` and ``[1 or B, K]``.
    """

    xe: Tensor
    qe: Tensor
    slot: Tensor
    queries: Tensor
    head: Tensor
    entities: Tensor
    tail: Tensor


def _in_torch(terms: Terms) -> tuple[Tensor, Tensor]:
    """Returns the scores, and each one's cosh(d) - 1."""
    m_x, m_q, xq, head_bias, loop_bias = terms.queries.T[..., None]
    stretch, m_h, tail_bias = terms.entities
    excess = _excess(terms.xe, terms.qe.index_select(0, terms.slot), stretch, m_h, m_x, m_q, xq)
    biases = head_bias + tail_bias + loop_bias * (terms.tail == terms.head[:, None])
    return biases - hyperboloid.arcosh1p(excess) ** 2, excess


def plain_closeness(terms: Terms) -> Tensor:
    """Returns biases minus squared distances ``[B, K]``, in the terms' own precision."""
    return _in_torch(terms)[0]


def closeness(terms: Terms, exact: Callable[[Tensor | None, Tensor], Tensor]) -> Tensor:
    """Like :func:`plain_closeness`, but close pairs near the boundary keep their digits.

    The formula cancels for those, so they are scored again by ``exact(rows, tails)``: the queries
    ``rows [n]``, or all of them, each against its ``tails [n, k]``, in float64.
    """
    if applies(terms.xe):
        scores, any_marked = _Closeness.apply(*terms)
        return _redo_all(scores, scores.isposinf(), terms, exact) if any_marked else scores
    scores, excess = _in_torch(terms)
    if scores.dtype == torch.float64:
        return scores
    cancellation = (1 + terms.entities[1].detach()) / (1 + excess.detach().clamp(min=0))
    if needs_fixed_shapes(scores.device):
        columns = cancellation.topk(min(EXACT_PER_QUERY, scores.size(1)), sorted=False).indices
        redone = exact(None, terms.tail.expand_as(scores).gather(1, columns))
        return scores.scatter(1, columns, redone.to(scores.dtype))
    m_x, m_q = terms.queries[:, 0, None], terms.queries[:, 1, None]
    imprecise = cancellation > float(CANCELLATION) / ((1 + m_x) * (1 + m_q))
    return _redo_all(scores, imprecise, terms, exact)


def _redo_all(
    scores: Tensor, imprecise: Tensor, terms: Terms, exact: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    row, column = imprecise.nonzero().unbind(1)
    if not len(row):
        return scores
    tail = terms.tail.expand_as(scores)[row, column, None]
    redone = [exact(*part) for part in zip(row.split(_EXACT_PAIRS), tail.split(_EXACT_PAIRS))]
    return scores.index_put((row, column), torch.cat(redone)[:, 0].to(scores.dtype))
