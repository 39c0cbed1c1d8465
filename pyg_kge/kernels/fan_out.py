"""Lists the edges that each query's senders send along, grouped by where they end."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from ..data.adjacency import Adjacency
from ..data.triples import expand_ranges, place_in_run
from .compiled import jit, launch
from .devices import is_host

_DIGIT_BITS = 8


class Fan(NamedTuple):
    """One layer's edges for each query. A row is an entity that they reach."""

    # [3, B, E]: each edge's sender, relation and row. From a sender to itself, the relation is 2R.
    edges: Tensor
    entity: Tensor  # [B, W]: each row's, in order, padded with N.
    sizes: Tensor  # [B, 2]: the numbers of edges and of rows.


@jit(inline="always")
def _sorted_by_top_half(keys: np.ndarray, top_half_below: int) -> np.ndarray:
    """A stable radix sort, which takes two or three passes where comparing would take twelve."""
    spare, place = np.empty_like(keys), np.empty(2**_DIGIT_BITS, np.int32)
    shift, mask = 32, 2**_DIGIT_BITS - 1
    while (top_half_below - 1) >> (shift - 32):
        place[:] = 0
        for key in keys:
            place[(key >> shift) & mask] += 1
        total = 0
        for digit in range(len(place)):
            place[digit], total = total, total + place[digit]
        for key in keys:
            digit = (key >> shift) & mask
            spare[place[digit]] = key
            place[digit] += 1
        keys, spare, shift = spare, keys, shift + _DIGIT_BITS
    return keys


@jit(inline="always")
def _is_among(value: int, values: np.ndarray) -> bool:
    found = False
    for i in range(len(values)):
        found |= values[i] == value
    return found


@jit(parallel=True)
def _fan_out(
    start: np.ndarray,
    edge_rel: np.ndarray,
    neighbor: np.ndarray,
    to_itself: int,
    senders: np.ndarray,
    quota: np.ndarray,
    hidden: np.ndarray,
    edges: np.ndarray,
    entity: np.ndarray,
    sizes: np.ndarray,
) -> None:
    num_nodes, width = len(start) - 1, entity.shape[1]
    for i in numba.prange(len(senders)):
        # A key is an edge's end, and then its place in these two lists.
        keys, size = np.empty(width, np.int64), 0
        senders_listed, rels_listed = np.empty(width, np.int32), np.empty(width, np.int32)
        for k in range(senders.shape[1]):
            origin = senders[i, k]
            if origin == num_nodes:
                continue
            keys[size], senders_listed[size], rels_listed[size] = origin << 32 | size, k, to_itself
            size += 1
            edge, stop, hides = start[origin], size + quota[i, k], False
            for other in hidden[i]:
                hides |= start[origin] <= other < start[origin + 1]
            while size < stop:
                if not (hides and _is_among(edge, hidden[i])):
                    keys[size] = np.int64(neighbor[edge]) << 32 | size
                    senders_listed[size], rels_listed[size] = k, edge_rel[edge]
                    size += 1
                edge += 1

        in_order, rows, latest = _sorted_by_top_half(keys[:size], num_nodes), 0, -1
        for e in range(size):
            end, place = in_order[e] >> 32, in_order[e] & (2**32 - 1)
            rows, latest = rows + (end != latest), end
            edges[0, i, e], edges[1, i, e] = senders_listed[place], rels_listed[place]
            edges[2, i, e], entity[i, rows - 1] = rows - 1, end
        edges[:, i, size:], entity[i, rows:] = 0, num_nodes
        sizes[i, 0], sizes[i, 1] = size, rows


def _in_torch(adjacency: Adjacency, senders: Tensor, quota: Tensor, hidden: Tensor) -> Fan:
    num_nodes, (batch, count) = adjacency.num_nodes, senders.shape
    slot = (senders.flatten() < num_nodes).nonzero()[:, 0]
    origin, quota = senders.flatten()[slot], quota.flatten()[slot]
    # Each sender's list begins one early, for its edge to itself, and has spares for hidden ones.
    start = adjacency.start[origin]
    stop = (start + quota + hidden.size(1)).minimum(adjacency.start[origin + 1])
    owner, edge = expand_ranges(start - 1, stop)
    to_itself = edge < start[owner]
    visible = to_itself | (edge[:, None] != hidden[slot[owner] // count]).all(1)
    owner, edge, to_itself = owner[visible], edge[visible], to_itself[visible]
    sent = place_in_run(owner) <= quota[owner]
    owner, edge, to_itself = owner[sent], edge[sent], to_itself[sent]

    end = torch.where(to_itself, origin[owner], adjacency.neighbor[edge])
    rel = torch.where(to_itself, 2 * adjacency.num_relations, adjacency.rel[edge])
    keys, order = (slot[owner] // count * num_nodes + end).sort(stable=True)
    row_keys, row = keys.unique_consecutive(return_inverse=True)
    edge_query, row_query = keys // num_nodes, row_keys // num_nodes
    row_place = place_in_run(row_query)

    sizes = torch.stack([edge_query.bincount(), row_query.bincount()], 1)
    most_edges, most_rows = sizes.amax(0).tolist()
    edges = rel.new_zeros(3, batch, most_edges)
    listed = torch.stack([slot[owner[order]] % count, rel[order], row_place[row]])
    edges[:, edge_query, place_in_run(edge_query)] = listed.int()
    entity = senders.new_full((batch, most_rows), num_nodes)
    entity[row_query, row_place] = row_keys % num_nodes
    return Fan(edges, entity, sizes)


def fan_out(adjacency: Adjacency, senders: Tensor, quota: Tensor, hidden: Tensor) -> Fan:
    """Each of ``senders [B, K]`` sends to itself, and along its first ``quota`` visible edges.

    ``senders`` is padded with N. ``hidden [B, ?]`` lists each query's hidden edges.
    """
    if not len(senders):
        return Fan(senders.new_empty(3, 0, 1).int(), senders, senders.new_empty(0, 2))
    if not is_host(senders.device):
        return _in_torch(adjacency, senders, quota, hidden)
    batch, width = len(senders), int(quota.sum(1).max()) + senders.size(1)
    edges = adjacency.rel.new_empty(3, batch, width)
    entity, sizes = senders.new_empty(batch, width), senders.new_empty(batch, 2)
    graph = adjacency.start, adjacency.rel, adjacency.neighbor, 2 * adjacency.num_relations
    launch(_fan_out, *graph, senders, quota, hidden, edges, entity, sizes)
    return Fan(edges, entity[:, : int(sizes[:, 1].max())].contiguous(), sizes)
