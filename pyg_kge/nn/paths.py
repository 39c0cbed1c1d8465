"""A model that scores a triple by the relation paths between its entities."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.utils import scatter

from ..data.adjacency import Adjacency
from ..data.triples import contains, expand_ranges, invert, scramble
from .base import Candidates, Evidence, Query, QueryModel
from .kernels import launch
from .kernels.walks import MAX_STEPS, walk

# Length 3 is used by default where a typical query has fewer walks of that length than this.
SPARSE_WALKS = 5_000
MINED_A_RELATION = 5_000
MIN_SUPPORT = 2


class _Matches(NamedTuple):
    """One entry for each query, rule and end that some path joins."""

    row: Tensor
    rule: Tensor
    column: Tensor
    paths: Tensor
    chance: Tensor


class Paths(QueryModel):
    r"""Learned weights on the relation paths from head to tail, with a training query's own edge left out.

    A rule is a query relation with a sequence of relations. One that :math:`n > 0` paths follow from head
    to tail, and that a random walk along its relations would follow there with chance :math:`p`, adds

    .. math::
        w_0 + w_1 \log n + w_2 \sqrt{p}

    A tail that answers the relation :math:`m > 0` times in training adds :math:`v_0 + v_1 \log m`, so that
    the rules need not stand in for popularity.

    Args:
        edge_index, edge_type: The training triples, and no others.
        max_length: 1 to 3. By default 3 on a sparse graph, and otherwise 2.
        max_fan_out: Longer paths do not cross a step that branches into more edges than this.
        hide_pairs: Hides every edge between a training query's two entities. With ``None``, ``fit`` decides.
        saved: A state dict about to be loaded, which makes mining the rules unnecessary.
    """

    rules: Tensor
    # A run is an entity's edges of one relation.
    run_keys: Tensor
    run_sizes: Tensor
    run_stop: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        edge_index: Tensor | None = None,
        edge_type: Tensor | None = None,
        max_length: int | None = None,
        max_fan_out: int = 128,
        hide_pairs: bool | None = None,
        saved: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels=1)
        del self.node_emb, self.rel_emb
        if max_length not in (None, 1, 2, 3) or max_fan_out < 1:
            raise ValueError("max_length must be 1, 2 or 3, and max_fan_out at least 1.")
        if (2 * num_relations + 1) ** 4 >= 2**63:
            raise ValueError("The path model is limited to 27,000 relations.")
        self.adjacency = adjacency = Adjacency(edge_index, edge_type, num_nodes, num_relations, False, hide_pairs)
        source, neighbor = torch.repeat_interleave(adjacency.start.diff()), adjacency.neighbor.long()
        keys, sizes = (source * 2 * num_relations + adjacency.rel).unique_consecutive(return_counts=True)
        self.register_buffer("run_keys", keys, persistent=False)
        self.register_buffer("run_sizes", sizes, persistent=False)
        self.register_buffer("run_stop", sizes.cumsum(0).repeat_interleave(sizes), persistent=False)
        if max_length is None:
            walks = adjacency.start.diff().double()
            for _ in range(2):
                walks = scatter(walks[neighbor], source, dim_size=num_nodes)
            max_length = 3 if walks[source].median() < SPARSE_WALKS else 2
        self.max_length, self.max_fan_out = max_length, max_fan_out
        self.register_buffer("rules", source[:0] if saved is None else saved["rules"].clone())
        if saved is None:
            self.rules = self._mine(source, adjacency.rel.long(), neighbor)
        self.weight = Parameter(torch.zeros(3, len(self.rules)))
        self.prior = Parameter(torch.zeros(2, 2 * num_relations))

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.weight)
        torch.nn.init.zeros_(self.prior)

    def _mine(self, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        """Returns the rules that join enough of a sample of the training triples."""
        order = (rel << 31 | scramble(source, rel, target) >> 32).argsort(stable=True)
        place = torch.arange(len(rel), device="cpu") - torch.searchsorted(rel[order], rel[order])
        column, found = torch.zeros(self.num_nodes, dtype=torch.long, device="cpu"), []
        for rows in order[place < MINED_A_RELATION].split(2048):
            found.append(self._match(source[rows], rel[rows], target[rows], column, target[rows]).rule)
        rules, support = torch.cat(found).unique(return_counts=True)
        # The first stands for no path. It keeps the table from being empty, which would mean "mine".
        return torch.cat([rules.new_zeros(1), rules[support >= MIN_SUPPORT]])

    def _match(
        self,
        source: Tensor,
        rel: Tensor,
        target: Tensor | None,
        column: Tensor,
        only: Tensor | None = None,
        trail: Tensor | None = None,
    ) -> _Matches:
        """Walks on the CPU, where the irregular work is at home, whatever device holds the weights."""
        adjacency = self.adjacency
        degree = adjacency.start[source + 1] - adjacency.start[source]
        if target is None:
            hidden = torch.zeros(int(degree.sum()), dtype=torch.bool, device="cpu")
        else:
            owner, edge = expand_ranges(adjacency.start[source], adjacency.start[source + 1])
            hidden = adjacency.hidden(edge, source[owner], rel[owner], target[owner]).cpu()
        tables = adjacency.start, adjacency.rel, adjacency.neighbor, self.run_stop, self.rules
        graph = self.remember("graph", lambda: [table.cpu() for table in tables])
        limits = 2 * self.num_relations + 1, self.max_length, self.max_fan_out
        queries = [x.cpu() for x in (source, rel, torch.full_like(source, -1) if only is None else only)]
        column = column.cpu()
        trail = column.new_empty(0, 4) if trail is None else trail
        parts: list[tuple[Tensor, ...]] = []
        done = 0
        while not parts or done < len(source):
            found = column.new_empty(3, 2 * MAX_STEPS)
            amounts = column.new_empty(2, 2 * MAX_STEPS, dtype=torch.float32)
            rest = *(x[done:] for x in queries), hidden[int(degree[:done].sum()) :]
            count, size, _ = launch(walk, *graph, *limits, *rest, column, found, amounts, trail)
            found[0, :size] += done
            parts.append((*found[:, :size], *amounts[:, :size]))
            done += count
        return _Matches(*(torch.cat(pieces).to(source.device) for pieces in zip(*parts)))

    def _contributions(self, matches: _Matches) -> Tensor:
        present, by_count, by_chance = (weights.gather(0, matches.rule) for weights in self.weight)
        return present + by_count * matches.paths.log() + by_chance * matches.chance.sqrt()

    def _popularity(self, rel: Tensor, count: Tensor) -> Tensor:
        present, by_count = (weights.gather(0, rel) for weights in self.prior)
        return (count > 0) * (present + by_count * count.clamp(min=1).log())

    def _own_popularity(self, rel: Tensor, tail: Tensor, less: int = 0) -> Tensor:
        keys = tail * 2 * self.num_relations + invert(tail, rel, tail, self.num_relations)[1]
        run = torch.searchsorted(self.run_keys, keys).clamp_(max=len(self.run_keys) - 1)
        return self._popularity(rel, self.run_sizes[run] * (self.run_keys[run] == keys) - less)

    def _popularities(self, query: Query, wanted: Tensor, column: Tensor) -> Tensor:
        span = 2 * self.num_relations
        owner, run = expand_ranges(*torch.searchsorted(self.run_keys, torch.stack([wanted, wanted + 1]) * span))
        rel = invert(owner, self.run_keys[run] % span, owner, self.num_relations)[1]
        distinct, slot = query.rel.unique(return_inverse=True)
        asked = contains(distinct, rel)
        place = torch.searchsorted(distinct, rel[asked]), owner[asked]
        table = self.prior.new_zeros(len(distinct), len(wanted))
        scores = table.index_put_(place, self._popularity(rel[asked], self.run_sizes[run[asked]])).index_select(0, slot)
        if (target := query.extra) is not None:  # A training query does not count itself.
            row = (column[target] >= 0).nonzero()[:, 0]
            scores[row, column[target[row]]] = self._own_popularity(query.rel[row], target[row], less=1)
        return scores

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        return Query(head, rel, head, head, target)

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        head, rel, target = query.head, query.rel, query.extra
        if isinstance(candidates, Tensor) and candidates.shape == (len(head), 1) and target is None:
            matches = self._match(head, rel, None, head.new_zeros(self.num_nodes), candidates[:, 0])
            own = self._own_popularity(rel, candidates[:, 0])
            return own.scatter_add(0, matches.row, self._contributions(matches))[:, None]
        if isinstance(candidates, slice):
            wanted, slot = torch.arange(*candidates.indices(self.num_nodes), device=head.device), None
        else:
            wanted, slot = candidates.unique(return_inverse=True)
        column = head.new_full((self.num_nodes,), -1)
        column[wanted] = torch.arange(len(wanted), device=head.device)
        matches = self._match(head, rel, target, column)
        scores = self._popularities(query, wanted, column).flatten()
        scores.scatter_add_(0, matches.row * len(wanted) + matches.column, self._contributions(matches))
        scores = scores.view(len(head), len(wanted))
        return scores if slot is None else scores.gather(1, slot.expand(len(scores), -1))

    def penalty(self, query: Query) -> Tensor:
        """The squared weights, divided among the training queries: a Gaussian prior."""
        return self.weight.square().sum() / len(self.run_stop)

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence]:
        source, relation, end = self.rules.new_tensor([[head], [rel], [tail]])
        trail = torch.full((MAX_STEPS, 4), -1, device="cpu")
        matches = self._match(source, relation, None, source.new_zeros(self.num_nodes), end, trail)
        evidence = [Evidence(weight, []) for weight in self._contributions(matches).tolist()]
        for entry, *edges in trail[trail[:, 0] >= 0].tolist():
            steps = [(int(self.adjacency.rel[edge]), int(self.adjacency.neighbor[edge])) for edge in edges if edge >= 0]
            evidence[entry].paths.append(steps)
        return [*evidence, Evidence(float(self._own_popularity(relation, end)), [])]

    def entity_embeddings(self) -> Tensor:
        raise ValueError("The path model has no embeddings.")
