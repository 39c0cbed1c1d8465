"""RiQ-KGC's neighbourhoods: typed first-hop edges, and samples of hops 2 to 4."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from .adjacency import Adjacency
from .triples import scramble

SAMPLERS = ("powers", "neighbor_loader")
LOADER_FAN_OUT = [10, 5, 3, 3]
# Each entry of hops 2 and 3 continues along at most this many edges, which bounds the cost at hubs.
FAN_OUT = 16
BLOCK = 256
# A graph as a matrix whose entries are positions in the Adjacency, plus one; sources; each node's entity.
Block = tuple[sparse.csr_array, np.ndarray, np.ndarray | None]


def _place_in_run(sorted_ids: np.ndarray) -> np.ndarray:
    counts = np.bincount(sorted_ids)
    return np.arange(len(sorted_ids)) - (np.cumsum(counts) - counts)[sorted_ids]


def _matrix(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Builds a matrix from entries sorted by row, keeping their order within each."""
    start = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    return sparse.csr_array((values, columns, start), shape=shape)


def _first_entries(graph: sparse.csr_array, nodes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first ``limit`` entries of the nodes' rows, as (place in ``nodes``, position in ``graph``)."""
    owner = np.repeat(np.arange(len(nodes)), np.minimum(graph.indptr[nodes + 1] - graph.indptr[nodes], limit))
    return owner, graph.indptr[nodes][owner] + _place_in_run(owner)


def _advance(
    graph: sparse.csr_array, route: np.ndarray, node: np.ndarray, fan_out: int
) -> tuple[np.ndarray, np.ndarray]:
    """One sparse product: from the nodes that routes have reached, to those a step further."""
    nodes, column = np.unique(node, return_inverse=True)
    owner, position = _first_entries(graph, nodes, fan_out)
    # SciPy's workspace is as wide as the result, so only the nodes in reach get a column.
    reach, reach_column = np.unique(graph.indices[position], return_inverse=True)
    step = _matrix(owner, reach_column, np.ones(len(owner), bool), (len(nodes), len(reach)))
    frontier = _matrix(route, column, np.ones(len(route), bool), (route.max(initial=0) + 1, len(nodes)))
    product = (frontier @ step).tocoo()
    return product.row.astype(np.int64), reach[product.col]


def _sample_hops(block: Block, sizes: Sequence[int], chance: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields each hop's entries as (place among the sources, column, entity, first edge).

    A route is a first edge with all that follows it. Routes are kept apart, and sampled in turn, so that
    hiding one leaves the others just as they would have been.
    """
    graph, sources, entity = block
    owner, position = _first_entries(graph, sources, max(sizes[0], FAN_OUT))
    first_edge = graph.data[position] - 1
    route, node = np.arange(len(owner)), graph.indices[position]
    for size, fan_out in zip(sizes, (max(sizes[0], FAN_OUT), FAN_OUT, FAN_OUT)):
        route, node = _advance(graph, route, node, fan_out + 1)
        away = node != sources[owner[route]]
        route, node = route[away], node[away]
        lot = chance.integers(2**24, size=len(route))
        by_route = np.argsort(route << 24 | lot)
        turn = np.empty_like(route)
        turn[by_route] = _place_in_run(route)
        by_source = np.argsort((owner[route] << 16 | turn) << 24 | chance.integers(2**24, size=len(route)))
        kept = np.sort(by_source[_place_in_run(owner[route]) < size])
        route, node = route[kept], node[kept]
        yield owner[route], _place_in_run(owner[route]), node if entity is None else entity[node], first_edge[route]


def _links(adjacency: Adjacency) -> sparse.csr_array:
    """The untyped graph without self loops, each node's neighbours in a random order."""
    size, neighbor = adjacency.num_nodes, adjacency.neighbor.long()
    source = torch.repeat_interleave(adjacency.start.diff())
    edge = torch.from_numpy(np.unique((source * size + neighbor).numpy(), return_index=True)[1])
    edge = edge[source[edge] != neighbor[edge]]
    edge = edge[(source[edge] << 31 | scramble(source[edge], neighbor[edge]) >> 32).argsort(stable=True)]
    return _matrix(source[edge].numpy(), neighbor[edge].numpy(), edge.numpy() + 1, (size, size))


def _loader_blocks(links: sparse.csr_array, blocks: list[np.ndarray]) -> Iterator[Block]:
    """Draws a subgraph around each source with PyG's ``NeighborLoader``, and joins each block's side by side."""
    if not (find_spec("torch_sparse") or find_spec("pyg_lib")):
        raise ImportError(
            "sampler='neighbor_loader' needs torch-sparse. In a checkout of pyg_kge, with a C++ compiler, run: "
            'pip install setuptools wheel && pip install --no-build-isolation ".[sparse]"'
        )
    from torch_geometric.loader import NeighborLoader

    entries = links.tocoo()
    # The loader follows edges against their direction.
    edge_index = torch.from_numpy(np.stack([entries.col, entries.row])).long()
    subgraphs = iter(NeighborLoader(Data(edge_index=edge_index, num_nodes=links.shape[0]), LOADER_FAN_OUT))
    for sources in blocks:
        drawn = [next(subgraphs) for _ in sources]
        offsets = np.cumsum([0] + [len(one.n_id) for one in drawn])
        to, origin = np.concatenate([one.edge_index.numpy() + at for one, at in zip(drawn, offsets)], 1)
        edge = entries.data[np.concatenate([one.e_id.numpy() for one in drawn])]
        order = np.argsort(origin, kind="stable")
        graph = _matrix(origin[order], to[order], edge[order], (offsets[-1], offsets[-1]))
        yield graph, offsets[:-1], np.concatenate([one.n_id.numpy() for one in drawn])


class Neighborhoods(torch.nn.Module):
    """Answers what a query's context is. In training it holds only what would be there without its triple.

    ``entity`` and ``first_edge`` are ``[N, sum(hop_sizes)]``, padded with -1: where each sampled route
    ends, and the edge that it begins with. With no sampler they are left to be filled from a saved run.
    """

    entity: Tensor
    first_edge: Tensor

    def __init__(self, adjacency: Adjacency, hop_sizes: Sequence[int], sampler: str | None) -> None:
        super().__init__()
        self.adjacency, self.hop_sizes = adjacency, list(hop_sizes)
        tables = np.full((2, adjacency.num_nodes, sum(hop_sizes)), -1, dtype=np.int32)
        if sampler and any(hop_sizes):
            links, chance = _links(adjacency), np.random.default_rng(0)
            every = np.array_split(np.arange(adjacency.num_nodes), -(-adjacency.num_nodes // BLOCK))
            blocks = _loader_blocks(links, every) if sampler == "neighbor_loader" else ((links, s, None) for s in every)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                for sources, block in zip(every, blocks):
                    for hop, (owner, column, *found) in enumerate(_sample_hops(block, hop_sizes, chance)):
                        tables[:, sources[owner], column + sum(hop_sizes[:hop])] = found
        self.register_buffer("entity", torch.from_numpy(tables[0]))
        self.register_buffer("first_edge", torch.from_numpy(tables[1]))

    def first_hop(self, source: Tensor, rel: Tensor, target: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
        """Returns edges ``[B, ?]`` of the adjacency, and which are each source's first ``count`` visible ones."""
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
            # Routes are untyped, so one that could begin with a parallel edge stays.
            alone = adjacency.hide_pairs | ~adjacency.parallel[edge]
            live &= ~(alone & adjacency.hidden(edge, source[:, None], rel[:, None], target[:, None]))
        return entity, live
