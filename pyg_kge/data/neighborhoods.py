"""RiQ-KGC's neighbourhoods: typed first-hop edges, and samples of hops 2 to 4."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .adjacency import Adjacency
from .hops import sample_hops


class Neighborhoods(torch.nn.Module):
    """Gives a query's context. In training, only what would be there without its triple.

    ``entity`` and ``first_edge`` are ``[N, sum(hop_sizes)]``, padded with -1: where each sampled
    route ends, and the edge that it begins with. With no sampler they stay empty.
    """

    entity: Tensor
    first_edge: Tensor

    def __init__(self, adjacency: Adjacency, hop_sizes: Sequence[int], sampler: str | None) -> None:
        super().__init__()
        self.adjacency, self.hop_sizes = adjacency, list(hop_sizes)
        entity = np.full((adjacency.num_nodes, sum(hop_sizes)), -1, dtype=np.int32)
        first_edge = entity.copy()
        if sampler and any(hop_sizes):
            sample_hops(adjacency, hop_sizes, sampler, entity, first_edge)
        self.register_buffer("entity", torch.from_numpy(entity))
        self.register_buffer("first_edge", torch.from_numpy(first_edge))

    def first_hop(
        self, source: Tensor, rel: Tensor, target: Tensor | None, count: int
    ) -> tuple[Tensor, Tensor]:
        """Returns edges ``[B, ?]``, and which are each source's first ``count`` visible ones."""
        adjacency = self.adjacency
        # The spare edges move up when one is hidden, so a full list shows no hole.
        width = count + (0 if target is None else adjacency.most_parallel)
        edge = adjacency.start[source, None] + torch.arange(width, device=source.device)
        live = edge < adjacency.start[source + 1, None]
        edge = edge * live
        if target is not None:
            live &= ~adjacency.hidden(edge, source[:, None], rel[:, None], target[:, None])
        return edge, live & (live.cumsum(1) <= count)

    def far_hops(self, source: Tensor, rel: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the entities ``[B, sum(hop_sizes)]`` of hops 2 to 4, and which are visible."""
        entity = self.entity[source]
        live = entity >= 0
        if target is not None:
            adjacency, edge = self.adjacency, self.first_edge[source]
            hidden = adjacency.hidden(edge, source[:, None], rel[:, None], target[:, None])
            # Routes are untyped, so one that could begin with a visible parallel edge stays.
            only_way = adjacency.hide_pairs | ~adjacency.parallel[edge]
            live &= ~(hidden & only_way)
        return entity, live
