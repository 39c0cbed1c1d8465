"""Finds the paths between entities, and mines the rules that they follow."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ..data.adjacency import Adjacency, shuffle_within
from ..data.hidden_edges import EdgesByPair
from ..data.triples import place_in_run, scramble
from ..kernels.compiled import array
from ..kernels.walks import MAX_STEPS, WalkGraph, WalkQueries, walk

# Length 3 is used by default where a typical query has fewer walks of that length than this.
SPARSE_WALKS = 5_000
MINED_PER_RELATION = 5_000
MIN_SUPPORT = 2
_MINING_BATCH = 2048


class Matches(NamedTuple):
    """One entry for each query, rule and end that some path joins."""

    row: Tensor
    rule: Tensor
    column: Tensor
    paths: Tensor
    chance: Tensor


def default_length(adjacency: Adjacency, rules: Tensor | None) -> int:
    if rules is not None:  # They may come from a sparser graph. The last digit is the third step.
        return 3 if (rules % (2 * adjacency.num_relations + 1)).any() else 2
    source, _, neighbor = adjacency.edges()
    walks = adjacency.start.diff().double()
    for _ in range(2):
        walks = scatter(walks[neighbor], source, dim_size=adjacency.num_nodes)
    return 3 if walks[source].median() < SPARSE_WALKS else 2


class PathFinder:
    """Walks on the CPU, where irregular work is at home, whatever device holds the weights.

    A run is an entity's edges of one relation. ``run_keys`` are ``entity * 2R + relation``.
    """

    def __init__(self, adjacency: Adjacency, max_length: int, max_fan_out: int) -> None:
        self.adjacency = adjacency
        source, rel, _ = adjacency.edges()
        runs = source * 2 * adjacency.num_relations + rel
        self.run_keys, self.run_sizes = runs.unique_consecutive(return_counts=True)
        run_stop = self.run_sizes.cumsum(0).repeat_interleave(self.run_sizes)
        self.graph = WalkGraph(
            array(adjacency.start),
            array(adjacency.rel),
            array(adjacency.neighbor),
            array(run_stop),
            rules=np.empty(0, np.int64),
            base=2 * adjacency.num_relations + 1,
            max_length=max_length,
            max_fan_out=max_fan_out,
        )
        self.pairs = EdgesByPair(adjacency)

    def mine(self) -> Tensor:
        """Returns the rules that join enough of a sample of the training triples."""
        source, rel, target = self.adjacency.edges()
        order = shuffle_within(rel, scramble(source, rel, target))
        sample = order[place_in_run(rel[order]) < MINED_PER_RELATION]
        found = [
            self.match(rel[:0], source[rows], rel[rows], target[rows], only=target[rows]).rule
            for rows in sample.split(_MINING_BATCH)
        ]
        rules, support = torch.cat(found).unique(return_counts=True)
        # The first stands for no path. It keeps the table from being empty, which means "mine".
        return torch.cat([rules.new_zeros(1), rules[support >= MIN_SUPPORT]])

    def _hidden(self, source: Tensor, rel: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns where each query's hidden edges start, and those edges."""
        if target is None:
            return source.new_zeros(len(source) + 1), source[:0]
        query, edge = self.pairs.hidden(self.adjacency, source, rel, target)
        # A self loop is never walked, and the kernel already leaves it out of its counts.
        hidden = (source != target)[query]
        queries = torch.arange(len(source) + 1, device="cpu")
        return torch.searchsorted(query[hidden], queries), edge[hidden]

    def match(
        self,
        rules: Tensor,
        source: Tensor,
        rel: Tensor,
        target: Tensor | None,
        wanted: Tensor | None = None,
        only: Tensor | None = None,
        trail: np.ndarray | None = None,
    ) -> Matches:
        """Finds the paths to the sorted entities ``wanted``, or to ``only`` one end a query.

        A training query's edges to its ``target`` are hidden. See :func:`walk` for ``trail``.
        """
        device = source.device
        source, rel = source.cpu(), rel.cpu()
        wanted = source[:0] if wanted is None else wanted.cpu()
        only = torch.full_like(source, -1) if only is None else only.cpu()
        column = np.full(self.adjacency.num_nodes, -1, np.int32)
        column[array(wanted)] = np.arange(len(wanted))
        hidden_start, hidden = self._hidden(source, rel, None if target is None else target.cpu())
        arrays = [*map(array, (source, rel, only, wanted, hidden_start, hidden)), column]
        queries, graph = WalkQueries._make(arrays), self.graph._replace(rules=array(rules.cpu()))
        trail = np.empty((0, 4), np.int64) if trail is None else trail

        parts: list[tuple[np.ndarray, ...]] = []
        done = 0
        while not parts or done < len(source):
            found = np.empty((3, 2 * MAX_STEPS), np.int64)
            amounts = np.empty((2, 2 * MAX_STEPS), np.float32)
            done, size = walk(graph, queries, done, found, amounts, trail)
            parts.append((*found[:, :size], *amounts[:, :size]))
        columns = (torch.from_numpy(np.concatenate(pieces)) for pieces in zip(*parts))
        return Matches(*(column.to(device) for column in columns))
