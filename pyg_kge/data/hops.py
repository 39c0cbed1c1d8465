"""Samples the entities that routes of 2, 3 and 4 edges reach, by sparse matrix products."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data

from .adjacency import Adjacency, shuffle_within
from .triples import scramble

SAMPLERS = ("powers", "neighbor_loader")
LOADER_FAN_OUT = [10, 5, 3, 3]
# An entry of hop 2 or 3 continues along at most this many edges, which bounds the cost at hubs.
FAN_OUT = 16
BLOCK_SIZE = 256
_RANDOM_BITS = 24


class _Block(NamedTuple):
    """Some sources, with the graph in which to sample their hops."""

    graph: sparse.csr_array  # Its entries are positions in the Adjacency, plus one.
    sources: np.ndarray
    entity: np.ndarray  # Of each node.


def _position_in_run(sorted_ids: np.ndarray) -> np.ndarray:
    counts = np.bincount(sorted_ids)
    return np.arange(len(sorted_ids)) - (np.cumsum(counts) - counts)[sorted_ids]


def _matrix(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Builds a matrix from entries sorted by row, keeping their order within each."""
    start = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    return sparse.csr_array((values, columns, start), shape=shape)


def _first_entries(
    graph: sparse.csr_array, nodes: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each node's first ``limit`` entries, as positions in ``nodes`` and in ``graph``."""
    sizes = np.minimum(graph.indptr[nodes + 1] - graph.indptr[nodes], limit)
    owner = np.repeat(np.arange(len(nodes)), sizes)
    return owner, graph.indptr[nodes][owner] + _position_in_run(owner)


def _advance(
    graph: sparse.csr_array, route: np.ndarray, node: np.ndarray, fan_out: int
) -> tuple[np.ndarray, np.ndarray]:
    """One sparse product: from the nodes that routes have reached, to those a step further."""
    nodes, column = np.unique(node, return_inverse=True)
    owner, position = _first_entries(graph, nodes, fan_out)
    # SciPy's workspace is as wide as the result, so only the nodes in reach get a column.
    reach, reach_column = np.unique(graph.indices[position], return_inverse=True)
    step = _matrix(owner, reach_column, np.ones(len(owner), bool), (len(nodes), len(reach)))
    num_routes = route.max(initial=0) + 1
    frontier = _matrix(route, column, np.ones(len(route), bool), (num_routes, len(nodes)))
    product = (frontier @ step).tocoo()
    return product.row.astype(np.int64), reach[product.col]


def _take_turns(
    source: np.ndarray, route: np.ndarray, size: int, generator: np.random.Generator
) -> np.ndarray:
    """Keeps ``size`` entries of each source: a random one of each route, then a second."""

    def shuffled_by(key: np.ndarray) -> np.ndarray:
        return np.argsort(key << _RANDOM_BITS | generator.integers(2**_RANDOM_BITS, size=len(key)))

    turn = np.empty_like(route)
    turn[shuffled_by(route)] = _position_in_run(route)
    by_source_and_turn = shuffled_by(source << 16 | turn)
    return np.sort(by_source_and_turn[_position_in_run(source) < size])


def _sample_block(
    block: _Block, sizes: Sequence[int], generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields each hop's entries as (position among the sources, entity, first edge).

    A route is a first edge with all that follows it. Routes are kept apart, and sampled in turn,
    so that hiding one leaves the others just as they would have been.
    """
    first_fan_out = max(sizes[0], FAN_OUT)
    owner, position = _first_entries(block.graph, block.sources, first_fan_out)
    first_edge = block.graph.data[position] - 1
    route, node = np.arange(len(owner)), block.graph.indices[position]
    for size, fan_out in zip(sizes, (first_fan_out, FAN_OUT, FAN_OUT)):
        route, node = _advance(block.graph, route, node, fan_out + 1)
        away = node != block.sources[owner[route]]
        route, node = route[away], node[away]
        kept = _take_turns(owner[route], route, size, generator)
        route, node = route[kept], node[kept]
        yield owner[route], block.entity[node], first_edge[route]


def _links(adjacency: Adjacency) -> sparse.csr_array:
    """The untyped graph without self loops, each node's neighbours in a random order."""
    size = adjacency.num_nodes
    source, _, neighbor = adjacency.edges()
    _, first_of_pair = np.unique((source * size + neighbor).numpy(), return_index=True)
    edge = torch.from_numpy(first_of_pair)
    edge = edge[source[edge] != neighbor[edge]]
    edge = edge[shuffle_within(source[edge], scramble(source[edge], neighbor[edge]))]
    return _matrix(source[edge].numpy(), neighbor[edge].numpy(), edge.numpy() + 1, (size, size))


def _loader_blocks(links: sparse.csr_array, groups: list[np.ndarray]) -> Iterator[_Block]:
    """Draws a subgraph around each source with ``NeighborLoader``, and joins each group's."""
    if not (find_spec("torch_sparse") or find_spec("pyg_lib")):
        raise ImportError(
            "`sampler='neighbor_loader'` needs torch-sparse. In a checkout of pyg_kge, with a C++ "
            "compiler, run: pip install setuptools wheel && "
            'pip install --no-build-isolation ".[sparse]"'
        )
    from torch_geometric.loader import NeighborLoader

    entries = links.tocoo()
    # The loader follows edges against their direction.
    edge_index = torch.from_numpy(np.stack([entries.col, entries.row])).long()
    data = Data(edge_index=edge_index, num_nodes=links.shape[0])
    subgraphs = iter(NeighborLoader(data, LOADER_FAN_OUT))
    for sources in groups:
        drawn = [next(subgraphs) for _ in sources]
        offsets = np.cumsum([0] + [len(one.n_id) for one in drawn])
        shifted = [one.edge_index.numpy() + offset for one, offset in zip(drawn, offsets)]
        end, origin = np.concatenate(shifted, 1)
        edge = entries.data[np.concatenate([one.e_id.numpy() for one in drawn])]
        order = np.argsort(origin, kind="stable")
        graph = _matrix(origin[order], end[order], edge[order], (offsets[-1], offsets[-1]))
        yield _Block(graph, offsets[:-1], np.concatenate([one.n_id.numpy() for one in drawn]))


def sample_hops(
    adjacency: Adjacency,
    sizes: Sequence[int],
    sampler: str,
    entity: np.ndarray,
    first_edge: np.ndarray,
) -> None:
    """Fills two tables ``[N, sum(sizes)]``: where each sampled route ends, and its first edge."""
    links, generator = _links(adjacency), np.random.default_rng(0)
    every = np.arange(adjacency.num_nodes)
    groups = np.array_split(every, -(-len(every) // BLOCK_SIZE))
    if sampler == "neighbor_loader":
        blocks = _loader_blocks(links, groups)
    else:
        blocks = (_Block(links, sources, every) for sources in groups)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for sources, block in zip(groups, blocks):
            for hop, (owner, ends, edges) in enumerate(_sample_block(block, sizes, generator)):
                cells = sources[owner], sum(sizes[:hop]) + _position_in_run(owner)
                entity[cells], first_edge[cells] = ends, edges
