"""Profiles: how many edges of each relation an entity has. They stand in for type and fame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .adjacency import Adjacency
from .triples import expand_ranges, scramble


class Profiles(torch.nn.Module):
    """Entities with equal counts are of one ``kind``, and share the entries of that kind.

    Kind ``k`` has ``count[i]`` edges of ``rel[i]``, for i in ``start[k]:start[k + 1]``. ``kind``
    has a spare entry at N, for padding.
    """

    kind: Tensor
    start: Tensor
    rel: Tensor
    count: Tensor

    def __init__(self, adjacency: Adjacency) -> None:
        super().__init__()
        self.span, size = 2 * adjacency.num_relations, adjacency.num_nodes
        source, rel, _ = adjacency.edges()
        keys, count = (source * self.span + rel).unique(return_counts=True)
        entity, rel = keys // self.span, keys % self.span

        # Sums of 63-bit hashes, which two different profiles are most unlikely to share.
        fingerprint = entity.new_zeros(size).index_add_(0, entity, scramble(rel, count))
        fingerprints, kind = fingerprint.unique(return_inverse=True)
        example = torch.zeros_like(fingerprints).scatter_(0, kind, torch.arange(size, device="cpu"))
        first, stop = torch.searchsorted(entity, torch.stack([example, example + 1]))
        _, entry = expand_ranges(first, stop)
        self.register_buffer("kind", F.pad(kind, (0, 1)).int(), persistent=False)
        self.register_buffer("start", F.pad((stop - first).cumsum(0), (1, 0)), persistent=False)
        self.register_buffer("rel", rel[entry], persistent=False)
        self.register_buffer("count", count[entry], persistent=False)

    @property
    def num_kinds(self) -> int:
        return len(self.start) - 1

    def counts(self, entity: Tensor) -> Tensor:
        """Returns some entities' counts in full, ``[E, 2R]``."""
        kind = self.kind[entity]
        row, entry = expand_ranges(self.start[kind], self.start[kind + 1])
        counts = self.count.new_zeros(len(entity), self.span)
        return counts.index_put_((row, self.rel[entry]), self.count[entry])
