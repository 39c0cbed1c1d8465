"""A model that scores a triple by the relation paths between its entities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from ..data import KnowledgeGraph
from ..data.adjacency import Adjacency
from ..data.triples import contains, expand_ranges, inverse_relation
from ..kernels.indexing import Candidates, as_indices
from ..kernels.walks import MAX_STEPS
from .graph_model import GraphModel
from .path_finder import Matches, PathFinder, default_length
from .query import Evidence, IndexQuery


def rule_terms(model: "Paths", matches: Matches) -> Tensor:
    """Eq. 1: what a rule adds, given its n paths and a random walk's chance p of taking one."""
    w0, w1, w2 = (weights.gather(0, matches.rule) for weights in model.weight)
    return w0 + w1 * matches.paths.log() + w2 * matches.chance.sqrt()


def popularity_term(model: "Paths", rel: Tensor, count: Tensor) -> Tensor:
    """Eq. 2: what a tail adds, if it answers the relation ``count`` times in training."""
    v0, v1 = (weights.gather(0, rel) for weights in model.prior)
    return (count > 0) * (v0 + v1 * count.clamp(min=1).log())


@dataclass
class PathQuery(IndexQuery):
    target: Tensor | None


class Paths(GraphModel[PathQuery]):
    r"""Learned weights on the relation paths from head to tail.

    A rule is a query relation with a sequence of relations. The score is Eq. 1 summed over the
    rules that some path follows, plus Eq. 2, so that the rules need not stand in for popularity.

    .. math::
        w_0 + w_1 \log n + w_2 \sqrt{p} \quad (1) \qquad v_0 + v_1 \log m \quad (2)

    Args:
        num_nodes, num_relations: The graph's sizes.
        edge_index, edge_type: The training triples, and no others. ``from_graph`` passes them.
        max_length: 1 to 3. By default 3 on a sparse graph, and otherwise 2.
        max_fan_out: Longer paths do not cross a step that branches into more edges than this.
        hide_pairs: Hides every edge between a training query's two entities.
        hide_twins: Hides the edges that state its fact again. ``from_graph`` and ``fit`` decide
            both, unless they are given.
        rules: Another model's ``rules``. By default they are mined from the edges.

    Example:
        >>> graph = datasets.load("example")
        >>> model = Paths.from_graph(graph, max_length=2)
        >>> model.loss(*graph.triples("train")).backward()
    """

    reuses_weights = False  # On another graph its rules are mined anew.
    shared_parameters = ("weight", "prior")

    rules: Tensor
    run_keys: Tensor
    run_sizes: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        edge_index: Tensor | None = None,
        edge_type: Tensor | None = None,
        max_length: int | None = None,
        max_fan_out: int = 128,
        hide_pairs: bool | None = None,
        hide_twins: bool | None = None,
        rules: Tensor | None = None,
    ) -> None:
        super().__init__(num_nodes, num_relations)
        if max_length not in (None, 1, 2, 3) or max_fan_out < 1:
            raise ValueError("max_length must be 1, 2 or 3, and max_fan_out at least 1.")
        if (2 * num_relations + 1) ** 4 >= 2**63:
            raise ValueError("The path model is limited to 27,000 relations.")
        sizes = num_nodes, num_relations
        self.adjacency = Adjacency(edge_index, edge_type, *sizes, False, hide_pairs, hide_twins)
        self.max_length, self.max_fan_out = max_length, max_fan_out
        length = max_length or default_length(self.adjacency, rules)
        self.finder = PathFinder(self.adjacency, length, max_fan_out)
        self.register_buffer("run_keys", self.finder.run_keys, persistent=False)
        self.register_buffer("run_sizes", self.finder.run_sizes, persistent=False)
        self.register_buffer("rules", self.finder.mine() if rules is None else rules.cpu().clone())
        self.weight = Parameter(torch.zeros(3, len(self.rules)))
        self.prior = Parameter(torch.zeros(2, 2 * num_relations))

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.weight)
        torch.nn.init.zeros_(self.prior)

    @classmethod
    def for_weights(
        cls, graph: KnowledgeGraph, weights: Mapping[str, Tensor], **arguments: Any
    ) -> Self:
        return cls.from_graph(graph, rules=weights["rules"], **arguments)

    def _answer_counts(self, rel: Tensor, tail: Tensor) -> Tensor:
        """Returns how often each tail answers its relation: the size of its run of the inverse."""
        keys = tail * 2 * self.num_relations + inverse_relation(rel, self.num_relations)
        run = torch.searchsorted(self.run_keys, keys).clamp_(max=len(self.run_keys) - 1)
        return self.run_sizes[run] * (self.run_keys[run] == keys)

    def _popularities(self, query: PathQuery, wanted: Tensor) -> Tensor:
        """Returns Eq. 2 for the sorted entities ``wanted``, ``[B, K]``."""
        span = 2 * self.num_relations
        bounds = torch.searchsorted(self.run_keys, torch.stack([wanted, wanted + 1]) * span)
        column, run = expand_ranges(*bounds)
        rel = inverse_relation(self.run_keys[run] % span, self.num_relations)
        relations, slot = query.rel.unique(return_inverse=True)
        asked = contains(relations, rel)
        terms = popularity_term(self, rel[asked], self.run_sizes[run[asked]])
        cells = torch.searchsorted(relations, rel[asked]), column[asked]
        table = self.prior.new_zeros(len(relations), len(wanted)).index_put_(cells, terms)
        scores = table.index_select(0, slot)
        if query.target is not None:  # A training query does not count itself.
            row = contains(wanted, query.target).nonzero()[:, 0]
            rel, target = query.rel[row], query.target[row]
            others = self._answer_counts(rel, target) - 1
            scores[row, torch.searchsorted(wanted, target)] = popularity_term(self, rel, others)
        return scores

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> PathQuery:
        return PathQuery(head, rel, target)

    def score(self, query: PathQuery, candidates: Candidates = slice(None)) -> Tensor:
        head, rel, target = query.head, query.rel, query.target
        tails = as_indices(candidates, self.num_nodes, head.device)
        if tails.shape == (len(head), 1) and target is None:  # One tail each.
            tail = tails[:, 0]
            matches = self.finder.match(self.rules, head, rel, None, only=tail)
            scores = popularity_term(self, rel, self._answer_counts(rel, tail))
            return scores.scatter_add(0, matches.row, rule_terms(self, matches))[:, None]
        if isinstance(candidates, slice):
            return self._score_sorted(query, tails)
        wanted, slot = tails.unique(return_inverse=True)
        return self._score_sorted(query, wanted).gather(1, slot.expand(len(head), -1))

    def _score_sorted(self, query: PathQuery, wanted: Tensor) -> Tensor:
        matches = self.finder.match(self.rules, query.head, query.rel, query.target, wanted)
        scores = self._popularities(query, wanted).flatten()
        scores.scatter_add_(
            0, matches.row * len(wanted) + matches.column, rule_terms(self, matches)
        )
        return scores.view(len(query.head), len(wanted))

    def penalty(self, query: PathQuery) -> Tensor:
        """The squared weights, divided among the training queries: a Gaussian prior."""
        return self.weight.square().sum() / len(self.adjacency.rel)

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence]:
        source, relation, end = self.rules.new_tensor([[head], [rel], [tail]])
        trail = np.full((MAX_STEPS, 4), -1, np.int64)
        matches = self.finder.match(self.rules, source, relation, None, only=end, trail=trail)
        evidence = [Evidence(weight, []) for weight in rule_terms(self, matches).tolist()]
        rel_of, end_of = self.adjacency.rel, self.adjacency.neighbor
        for entry, *edges in trail[trail[:, 0] >= 0].tolist():
            steps = [(int(rel_of[edge]), int(end_of[edge])) for edge in edges if edge >= 0]
            evidence[entry].paths.append(steps)
        popularity = popularity_term(self, relation, self._answer_counts(relation, end))
        return [*evidence, Evidence(float(popularity), [])]
