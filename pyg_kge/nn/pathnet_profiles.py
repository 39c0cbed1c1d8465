"""The path network's vectors for entities, which it computes from their profiles."""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, Parameter, init

from ..data.profiles import Profiles
from ..data.triples import expand_ranges
from ..kernels.bags import bag_sums
from .inference import cached, in_inference
from .transformer import apply

# Keeps a profile from drowning the messages, before they have learnt anything.
SHIFT_SCALE = 0.3


class ProfileTable(NamedTuple):
    features: Tensor  # [P, 2d]: what the base score reads.
    shifts: Tensor  # [P, d]: what each layer adds to an entity's messages.


class ProfileEncoder(Module):
    """Turns ``log(1 + count)`` of each relation into a :class:`ProfileTable`."""

    def __init__(self, profiles: Profiles, channels: int) -> None:
        super().__init__()
        self.profiles = profiles
        self.bias = Parameter(torch.empty(2 * channels))
        self.norm, self.shift = LayerNorm(2 * channels), Linear(2 * channels, channels)

    def reset_parameters(self) -> None:
        init.normal_(self.bias, std=0.3)

    def from_sums(self, sums: Tensor) -> ProfileTable:
        features = self.norm(sums + self.bias)
        return ProfileTable(features, apply(self.shift, features.relu()) * SHIFT_SCALE)

    def of_kinds(self, weight: Tensor, kinds: Tensor | None = None) -> ProfileTable:
        """Encodes some kinds of profile, or all, with the relations' vectors ``weight``."""
        start, rel, count = self.profiles.start, self.profiles.rel, self.profiles.count
        if kinds is not None:
            _, entry = expand_ranges(start[kinds], start[kinds + 1])
            start = F.pad((start[kinds + 1] - start[kinds]).cumsum(0), (1, 0))
            rel, count = rel[entry], count[entry]
        return self.from_sums(bag_sums(weight, start, rel, count.to(weight.dtype).log1p()))


class BatchProfiles:
    """The profiles as a batch's queries see them.

    In training, a query's ``ends [B, 2]`` have ``counts [2B, 2R]`` without its hidden edges.
    """

    def __init__(
        self, encoder: ProfileEncoder, weight: Tensor, reach: int, ends: Tensor, counts: Tensor
    ) -> None:
        self.encoder, self.weight, self.ends = encoder, weight, ends
        self.own = encoder.from_sums(counts.to(weight.dtype).log1p() @ weight)
        # Where there are more kinds than a layer can ``reach``, it encodes only those that it does.
        self.encodes_all = in_inference() or encoder.profiles.num_kinds <= reach

    def _with_own(self, table: ProfileTable) -> ProfileTable:
        return ProfileTable(*map(torch.cat, zip(table, self.own))) if self.ends.numel() else table

    @cached_property
    def whole(self) -> ProfileTable:
        """A row for each kind, and then for each of the ends."""
        kinds = cached(self.encoder, "kinds", lambda: self.encoder.of_kinds(self.weight))
        return self._with_own(kinds)

    def own_rows(self, table: ProfileTable) -> Tensor:
        """Returns the ends' rows of a table, ``[B, 2]``."""
        size = len(table.features)
        rows = torch.arange(size - self.ends.numel(), size, device=self.ends.device)
        return rows.view_as(self.ends)

    def look_up(self, entity: Tensor) -> tuple[ProfileTable, Tensor]:
        """Returns a table, and the row of it for each of ``entity [B, K]``."""
        row = self.encoder.profiles.kind.index_select(0, entity.flatten()).view(entity.shape)
        if self.encodes_all:
            table = self.whole
        else:
            kinds, slot = row.unique(return_inverse=True)
            table, row = self._with_own(self.encoder.of_kinds(self.weight, kinds)), slot.int()
        for end, own_row in zip(self.ends.T, self.own_rows(table).int().T):
            row = torch.where(entity == end[:, None], own_row[:, None], row)
        return table, row
