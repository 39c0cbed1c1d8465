"""Lists the edges that training queries hide, without looking through a hub's."""

import torch
from torch import Tensor

from .adjacency import Adjacency
from .triples import expand_ranges, place_in_run, with_inverses


class EdgesByPair(torch.nn.Module):
    """An adjacency's edges, ordered by the two entities that they join."""

    keys: Tensor
    edge: Tensor

    def __init__(self, adjacency: Adjacency) -> None:
        super().__init__()
        source, _, neighbor = adjacency.edges()
        keys, edge = (source * adjacency.num_nodes + neighbor).sort()
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("edge", edge, persistent=False)

    def hidden(
        self, adjacency: Adjacency, source: Tensor, rel: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Lists the hidden edges that leave each query's source, as (query, edge)."""
        pairs = source * adjacency.num_nodes + target
        bounds = torch.searchsorted(self.keys, torch.stack([pairs, pairs + 1]))
        query, position = expand_ranges(*bounds)
        edge = self.edge[position]
        arguments = edge, source[query], rel[query], target[query]
        hidden = adjacency.hidden(*(x.to(adjacency.start.device) for x in arguments))
        return query[hidden.to(query.device)], edge[hidden.to(query.device)]

    def hidden_both_ways(
        self, adjacency: Adjacency, source: Tensor, rel: Tensor, target: Tensor
    ) -> Tensor:
        """Returns ``[B, 2, ?]``, padded with -1: the source's hidden edges, and the target's."""
        query, edge = self.hidden(
            adjacency, *with_inverses(source, rel, target, adjacency.num_relations)
        )
        table = edge.new_full((2 * len(source), adjacency.most_parallel), -1)
        table[query, place_in_run(query)] = edge
        return torch.stack(table.chunk(2), 1)
