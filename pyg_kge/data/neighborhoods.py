"""RiQ-KGC's neighbourhoods: typed first-hop edges, and samples of hops 2 to 4."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .adjacency import Adjacency
from .hops import sample_hops

# As in HittER, a step's first-hop neighbours are drawn from at most this many.
POOL = 300
# Routes are dropped by the position of their first edge, modulo this.
_ROUTE_DRAWS = 64


class FarHops(NamedTuple):
    """The entities ``[B, sum(hop_sizes)]`` of hops 2 to 4, and which of them are visible."""

    entity: Tensor
    live: Tensor


def _random_positions(degree: Tensor, pool: int, count: int) -> Tensor:
    """Draws ``count`` positions below ``pool`` for each row, those below its ``degree`` first."""
    order = torch.rand(len(degree), pool, device=degree.device)
    order += torch.arange(pool, device=degree.device) >= degree
    return order.topk(count, largest=False).indices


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
        self.pool = min(POOL, int(adjacency.start.diff().max()))
        entity = np.full((adjacency.num_nodes, sum(hop_sizes)), -1, dtype=np.int32)
        first_edge = entity.copy()
        if sampler and any(hop_sizes):
            sample_hops(adjacency, hop_sizes, sampler, entity, first_edge)
        self.register_buffer("entity", torch.from_numpy(entity))
        self.register_buffer("first_edge", torch.from_numpy(first_edge))

    def first_hop(
        self, source: Tensor, rel: Tensor, target: Tensor | None, count: int, drawn: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Returns edges ``[B, ?]``, and marks ``count`` visible ones: the first, or ``drawn``."""
        adjacency = self.adjacency
        # The spare edges move up when one is hidden, so a full list shows no hole.
        width = count + (0 if target is None else adjacency.most_parallel)
        start = adjacency.start[source, None]
        degree = adjacency.start[source + 1, None] - start
        if drawn and 0 < count < self.pool:
            position = _random_positions(degree, max(width, self.pool), width)
        else:
            position = torch.arange(width, device=source.device)
        live = position < degree
        edge = (start + position) * live
        if target is not None:
            live &= ~adjacency.hidden(edge, source[:, None], rel[:, None], target[:, None])
        return edge, live & (live.cumsum(1) <= count)

    def far_hops(
        self, source: Tensor, rel: Tensor, target: Tensor | None, dropout: float = 0.0
    ) -> FarHops:
        """``dropout`` hides whole routes at random, just as a query's own is hidden."""
        adjacency, entity, edge = self.adjacency, self.entity[source], self.first_edge[source]
        live = entity >= 0
        if dropout:
            kept = torch.rand(len(source), _ROUTE_DRAWS, device=source.device) >= dropout
            live &= kept.gather(1, edge.long() % _ROUTE_DRAWS)
        if target is not None:
            hidden = adjacency.hidden(edge, source[:, None], rel[:, None], target[:, None])
            # Routes are untyped, so one that could begin with a visible parallel edge stays.
            only_way = adjacency.hide_pairs | ~adjacency.parallel[edge]
            live &= ~(hidden & only_way)
        return FarHops(entity, live)
