"""Packs a batch's live neighbours end to end, so that padding and dropped ones cost nothing."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.attention import TILE, Sequences

# A fixed number of slots is the batch's expected count, plus this many standard deviations.
SPARE_DEVIATIONS = 3


class NeighborCounts(NamedTuple):
    """How many live neighbours a training query has."""

    mean: float
    variance: float

    @classmethod
    def measure(cls, degree: Tensor, limit: int, drop_rate: float) -> "NeighborCounts":
        # An entity is the source of one query for each of its edges, which that query hides.
        frequency = degree.double() / degree.sum()
        listed = (degree - 1).clamp(0, limit).double()
        mean = (frequency * listed).sum()
        variance = (frequency * (listed - mean) ** 2).sum()
        kept = 1 - drop_rate
        return cls(float(kept * mean), float(kept**2 * variance + kept * drop_rate * mean))

    def slots(self, queries: int) -> int:
        """Returns enough slots for nearly every batch, in whole tiles."""
        needed = queries * self.mean + SPARE_DEVIATIONS * math.sqrt(queries * self.variance)
        return TILE * math.ceil(needed / TILE)


class Slots(NamedTuple):
    cell: Tensor  # [slots]: the position in ``live.flatten()`` that each slot holds.
    query: Tensor  # [slots]: ascending, and B for an unused slot.
    counts: Tensor  # [B]


def fill_slots(live: Tensor, slots: int) -> Slots:
    """Puts the neighbours ``live [B, W]`` in a given number of slots, reading nothing back.

    If there are too many, the longest lists lose their last ones.
    """
    by_column = live.T.flatten().cumsum(0).view(live.T.shape).T
    kept = live & (by_column <= slots)
    counts = kept.sum(1)

    cells = torch.arange(kept.numel(), device=live.device)
    destination = (kept.flatten().cumsum(0) - 1).masked_fill(~kept.flatten(), slots)
    cell = cells.new_zeros(slots + 1).scatter_(0, destination, cells)[:slots]
    unused = torch.arange(slots, device=live.device) >= counts.sum()
    return Slots(cell, (cell // live.size(1)).masked_fill(unused, len(live)), counts)


def interleave(
    fixed: Tensor, neighbors: Tensor, slots: Slots, most_neighbors: int
) -> tuple[Tensor, Sequences]:
    """Follows each query's tokens ``fixed [B, F, d]`` with its ``neighbors [slots, d]``."""
    batch, width, _ = fixed.shape
    queries = torch.arange(batch, device=fixed.device)
    start = width * queries + slots.counts.cumsum(0) - slots.counts
    fixed_position = start[:, None] + torch.arange(width, device=fixed.device)
    fixed_before = width * (slots.query + 1).clamp(max=batch)
    neighbor_position = fixed_before + torch.arange(len(neighbors), device=fixed.device)

    position = torch.cat([fixed_position.flatten(), neighbor_position])
    tokens = torch.arange(len(position), device=fixed.device)
    order = torch.empty_like(position).scatter_(0, position, tokens)
    packed = torch.cat([fixed.flatten(0, 1), neighbors]).index_select(0, order)
    sequence = torch.cat([tokens[: batch * width] // width, slots.query]).index_select(0, order)
    return packed, Sequences(sequence, start, width + most_neighbors)
