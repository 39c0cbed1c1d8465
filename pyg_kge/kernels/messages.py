"""One layer of the path network, whose rows are too many to keep a vector for each.

``reference`` says what it computes. The kernels keep a logit for each row, and the states of the
best rows alone. The backward pass computes a state again, if it has a gradient.
"""

from functools import reduce
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from .compiled import REORDER, applies, jit, launch
from .fan_out import Fan

# Each thread adds up its own gradients for the tables, and more would cost more than they gain.
_MOST_THREADS = 8
_WIDEST_LOGIT, _HALVINGS = np.float32(32), 12
ZERO, ONE = np.float32(0), np.float32(1)


class Inputs(NamedTuple):
    sent: Tensor  # [B, K, d]: what each sender sends.
    relations: Tensor  # [2R + 1, d]
    profiles: Tensor  # [P, d]
    readout: Tensor  # [B, d]


class Received(NamedTuple):
    logits: Tensor  # [B, W]: 0 for padding.
    best: Tensor  # [B, K]: the rows with the highest logits, in order, and then any padding.
    states: Tensor  # [B, K, d]: theirs.


def reference(inputs: Inputs, fan: Fan, profile: Tensor, count: int) -> Received:
    """``profile [B, W]`` says which of the profiles each row has."""
    sent, relations, profiles, readout = inputs
    (batch, rows), channels = profile.shape, sent.size(2)

    def widened(index: Tensor) -> Tensor:
        return index.long()[..., None].expand(-1, -1, channels)

    sender, rel, row = fan.edges
    is_edge = torch.arange(row.size(1), device=sent.device) < fan.sizes[:, :1]
    is_row = torch.arange(rows, device=sent.device) < fan.sizes[:, 1:]
    messages = sent.gather(1, widened(sender)) * relations[rel] * is_edge[..., None]
    sums = sent.new_zeros(batch, rows, channels).scatter_add(1, widened(row), messages)
    # Not quite a normalisation, so that a trace remains of how many paths there were.
    scaled = sums * (1 + sums.square().mean(2, keepdim=True)).pow(-3 / 8)
    states = (scaled + profiles[profile]).relu() * is_row[..., None]
    logits = (states * readout[:, None]).sum(2)
    best = logits.masked_fill(~is_row, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return Received(logits, best[:, :count], states.gather(1, widened(best[:, :count])))


@jit(fastmath=REORDER)
def _scaled_sums(
    sent: np.ndarray, relations: np.ndarray, edges: tuple, num_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's sum of messages, 1 plus its mean square, and the scale that follows."""
    (sender, rel, row), channels = edges, sent.shape[1]
    sums, size = np.zeros((num_rows, channels), np.float32), np.empty(num_rows, np.float32)
    for e in range(len(row)):
        # Unsigned indices spare Numba its check for negative ones.
        j, k, r = np.uintp(row[e]), np.uintp(sender[e]), np.uintp(rel[e])
        for c in range(channels):
            sums[j, c] += sent[k, c] * relations[r, c]
    for i in range(num_rows):
        square = ZERO
        for c in range(channels):
            square += sums[i, c] * sums[i, c]
        size[i] = ONE + square / np.float32(channels)
    root = np.sqrt(size)
    return sums, size, np.sqrt(np.sqrt(root)) / root


@jit()
def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of the highest values, with ties in their order."""
    # Counting has no branches, so halving a range finds a bound much faster than sorting would.
    low, high = -_WIDEST_LOGIT, _WIDEST_LOGIT
    bound = np.float32(-np.inf)
    for _ in range(_HALVINGS):
        middle, reaching = np.float32((low + high) / 2), np.int32(0)
        for j in range(len(values)):
            reaching = np.int32(reaching + (values[j] >= middle))
        if reaching >= count:
            low = bound = middle
        else:
            high = middle
    near = np.nonzero(~(values < bound))[0]
    return near[np.argsort(-values[near], kind="mergesort")[:count]]


@jit(fastmath=REORDER)
def _forward_query(inputs: tuple, edges: tuple, profile: np.ndarray, out: tuple) -> None:
    (sent, relations, profiles, readout), (logits, best, states) = inputs, out
    sums, _, scale = _scaled_sums(sent, relations, edges, len(profile))
    for j in range(len(profile)):
        p, factor, logit = np.uintp(profile[j]), scale[j], ZERO
        for c in range(len(readout)):
            logit += max(factor * sums[j, c] + profiles[p, c], ZERO) * readout[c]
        logits[j] = logit
    for place, j in enumerate(_highest(logits[: len(profile)], min(len(best), len(profile)))):
        best[place], p, factor = j, np.uintp(profile[j]), scale[j]
        for c in range(len(readout)):
            states[place, c] = max(factor * sums[j, c] + profiles[p, c], ZERO)


@jit(fastmath=REORDER)
def _backward_query(
    inputs: tuple, edges: tuple, profile: np.ndarray, given: tuple, grads: tuple
) -> None:
    (sent, relations, profiles, readout), (best, grad_logits, grad_states) = inputs, given
    grad_sent, grad_relations, grad_profiles, grad_readout = grads
    # The rows that have a gradient are numbered anew, the best first.
    best, slot = best[: len(profile)], np.full(len(profile), -1, np.int32)
    slot[best] = np.arange(len(best))
    rows = np.concatenate((best, np.nonzero((slot < 0) & (grad_logits[: len(slot)] != 0))[0]))
    slot[rows] = np.arange(len(rows))
    used = np.nonzero(slot[edges[2]] >= 0)[0]
    sender, rel, row = edges[0][used], edges[1][used], slot[edges[2][used]]
    sums, size, scale = _scaled_sums(sent, relations, (sender, rel, row), len(rows))

    grad = np.zeros_like(sums)
    grad[: len(best)] = grad_states[: len(best)]
    for j in range(len(rows)):
        p, factor, grad_logit = np.uintp(profile[rows[j]]), scale[j], grad_logits[rows[j]]
        for c in range(len(readout)):
            state = max(factor * sums[j, c] + profiles[p, c], ZERO)
            grad_readout[c] += grad_logit * state
            grad[j, c] = (grad[j, c] + grad_logit * readout[c]) * np.float32(state > 0)
        along = ZERO
        for c in range(len(readout)):
            grad_profiles[p, c] += grad[j, c]
            along += grad[j, c] * sums[j, c]
        shrink = np.float32(2 * 3 / 8 / len(readout)) * along / size[j]
        for c in range(len(readout)):
            grad[j, c] = factor * (grad[j, c] - shrink * sums[j, c])
    for e in range(len(row)):
        i, k, r = np.uintp(row[e]), np.uintp(sender[e]), np.uintp(rel[e])
        for c in range(len(readout)):
            grad_sent[k, c] += grad[i, c] * relations[r, c]
            grad_relations[r, c] += grad[i, c] * sent[k, c]


@jit(parallel=True)
def _forward(
    sent: np.ndarray,
    relations: np.ndarray,
    profiles: np.ndarray,
    readout: np.ndarray,
    edges: np.ndarray,
    sizes: np.ndarray,
    profile: np.ndarray,
    logits: np.ndarray,
    best: np.ndarray,
    states: np.ndarray,
) -> None:
    for i in numba.prange(len(sent)):
        stop, rows = sizes[i, 0], sizes[i, 1]
        own_edges = edges[0, i, :stop], edges[1, i, :stop], edges[2, i, :stop]
        inputs = sent[i], relations, profiles, readout[i]
        _forward_query(inputs, own_edges, profile[i, :rows], (logits[i], best[i], states[i]))


@jit(parallel=True)
def _backward(
    sent: np.ndarray,
    relations: np.ndarray,
    profiles: np.ndarray,
    readout: np.ndarray,
    edges: np.ndarray,
    sizes: np.ndarray,
    profile: np.ndarray,
    best: np.ndarray,
    grad_logits: np.ndarray,
    grad_states: np.ndarray,
    grad_sent: np.ndarray,
    grad_relations: np.ndarray,
    grad_profiles: np.ndarray,
    grad_readout: np.ndarray,
) -> None:
    threads = len(grad_relations)
    for thread in numba.prange(threads):
        for i in range(np.intp(thread), len(sent), threads):
            stop, rows = sizes[i, 0], sizes[i, 1]
            own_edges = edges[0, i, :stop], edges[1, i, :stop], edges[2, i, :stop]
            inputs = sent[i], relations, profiles, readout[i]
            given = best[i], grad_logits[i], grad_states[i]
            grads = grad_sent[i], grad_relations[thread], grad_profiles[thread], grad_readout[i]
            _backward_query(inputs, own_edges, profile[i, :rows], given, grads)


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        sent, *_, profile = tensors
        logits = sent.new_zeros(profile.shape)
        best = torch.arange(count, device="cpu").repeat(len(sent), 1)
        states = sent.new_zeros(len(sent), count, sent.size(2))
        launch(_forward, *tensors, logits, best, states)
        ctx.save_for_backward(*tensors, best)
        ctx.mark_non_differentiable(best)
        return logits, best, states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_logits: Tensor, _: Tensor, grad_states: Tensor) -> tuple:
        sent, relations, profiles, readout = ctx.saved_tensors[:4]
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        shapes = sent.shape, (threads, *relations.shape), (threads, *profiles.shape), readout.shape
        grads = Inputs(*map(sent.new_zeros, shapes))
        launch(_backward, *ctx.saved_tensors, grad_logits, grad_states, *grads)
        tables = (reduce(Tensor.add_, table) for table in (grads.relations, grads.profiles))
        return None, grads.sent, *tables, grads.readout, None, None, None


def receive(inputs: Inputs, fan: Fan, profile: Tensor, count: int) -> Received:
    """Gives the numbers of :func:`reference`."""
    if not applies(inputs.sent):
        return reference(inputs, fan, profile, count)
    count = min(count, profile.size(1))
    return Received(*_Receive.apply(count, *inputs, fan.edges, fan.sizes, profile))
