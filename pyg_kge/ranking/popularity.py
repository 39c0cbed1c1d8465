"""The baseline beside every metric: ranking entities by how often they answer the relation."""

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import Triples, contains, select
from .known import KnownAnswers


class _AnswerCounts:
    """How often each entity answers some relations in training. All are inverses, or none is."""

    def __init__(self, graph: KnowledgeGraph, rel: Tensor, candidates: Tensor | None) -> None:
        head, train_rel, tail = graph.triples("train")
        self.size, self.num_relations = graph.num_nodes, graph.num_relations
        answer = tail if int(rel[0]) < self.num_relations else head
        counted = (
            (rel % self.num_relations).bincount(minlength=self.num_relations).bool()[train_rel]
        )
        if candidates is not None:
            counted &= contains(candidates, answer)
        keys = self._keys(train_rel[counted], answer[counted])
        keys.numpy().sort()
        self.sorted_keys = keys

    def _keys(self, rel: Tensor, entity: Tensor) -> Tensor:
        return (rel % self.num_relations).mul_(self.size).add_(entity)

    def of(self, rel: Tensor, entity: Tensor) -> Tensor:
        keys = self._keys(rel, entity)
        first, stop = torch.searchsorted(self.sorted_keys, torch.stack([keys, keys + 1]))
        return stop - first

    def above_zero(self) -> tuple[Tensor, Tensor]:
        """Lists the counts that are not 0, after their relations."""
        keys, counts = self.sorted_keys.unique_consecutive(return_counts=True)
        return keys // self.size, counts


def _rivals(group: Tensor, count: Tensor, own_group: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Returns how many counts in each own group are above the ``own`` count, and level with it."""
    span = int(torch.cat([count, own]).max()) + 1
    keys, first = (group * span + count).sort().values, own_group * span
    level, above, end = torch.searchsorted(
        keys, torch.stack([first + own, first + own + 1, first + span])
    )
    return end - above, above - level


def _one_side(
    graph: KnowledgeGraph, queries: Triples, known: KnownAnswers | None, candidates: Tensor | None
) -> Tensor:
    source, rel, answer = queries
    counts = _AnswerCounts(graph, rel, candidates)
    own = counts.of(rel, answer)
    above, level = _rivals(*counts.above_zero(), rel % graph.num_relations, own)
    pool = graph.num_nodes if candidates is None else len(candidates)
    level = torch.where(own == 0, pool - above, level)
    if known is None:
        return 1 + above + (level - 1).double() / 2

    distinct, query = (rel * graph.num_nodes + source).unique(return_inverse=True)
    owner, other = known.entries(distinct % graph.num_nodes, distinct // graph.num_nodes)
    if candidates is not None:
        owner, other = (index[contains(candidates, other)] for index in (owner, other))
    other_counts = counts.of(distinct[owner] // graph.num_nodes, other)
    known_above, known_level = _rivals(owner, other_counts, query, own)  # The answer is known too.
    return 1 + above - known_above + (level - known_level).double() / 2


def popularity_ranks(
    graph: KnowledgeGraph, queries: Triples, known: KnownAnswers | None, candidates: Tensor | None
) -> Tensor:
    """Ranks as ``rank_answers`` would, but from the counts alone, without scoring every entity."""
    ranks = torch.zeros(len(queries[0]), dtype=torch.float64, device="cpu")
    asks_head = queries[1] >= graph.num_relations
    for side in (asks_head, ~asks_head):
        if side.any():
            ranks[side] = _one_side(graph, select(queries, side), known, candidates)
    return ranks
