"""What makes a held-out split's triples easy, or impossible, given the training triples."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .graph import SPLITS, KnowledgeGraph
from .triples import Triples, contains, pair_keys, select, sorted_unique

NAMED_RELATIONS = 5


def _occurs(triples: Triples, num_nodes: int) -> Tensor:
    occurs = torch.zeros(num_nodes, dtype=torch.bool, device="cpu")
    occurs[triples[0]] = True
    occurs[triples[2]] = True
    return occurs


def _joining_same_pairs(triples: Triples, others: Triples, num_nodes: int) -> Triples:
    """Keeps the triples that join a pair of ``others``, so that a large split is never sorted."""
    occurs = _occurs(others, num_nodes)
    triples = select(triples, occurs[triples[0]] & occurs[triples[2]])
    pairs = sorted_unique(pair_keys(others[0], others[2], num_nodes))
    return select(triples, contains(pairs, pair_keys(triples[0], triples[2], num_nodes)))


def overlap(graph: KnowledgeGraph, triples: Triples, others: Triples) -> int:
    """Counts the ``triples`` that are among ``others``."""
    nearby = _joining_same_pairs(others, triples, graph.num_nodes)
    return int(contains(sorted_unique(graph.keys(nearby)), graph.keys(triples)).sum())


def _count_mirrored(graph: KnowledgeGraph, triples: Triples, others: Triples) -> int:
    """Counts the triples whose reverse is among ``others``, as for most of their relation."""
    size, num_relations = graph.num_nodes, graph.num_relations
    head, rel, tail = select(others, others[0] != others[2])
    pairs, pair_of = (triples[0] * size + triples[2]).unique(return_inverse=True)
    reverse = tail * size + head
    found = contains(pairs, reverse)
    entries = torch.searchsorted(pairs, reverse[found]).numpy(), rel[found].numpy()
    marks = np.ones(len(entries[0]), dtype=bool)
    reversed_by = sparse.csr_array((marks, entries), shape=(len(pairs), num_relations))

    mirrors = reversed_by[pair_of.numpy()].tocoo()  # A row a triple, a column a reverse relation.
    own_rel = triples[1].numpy()[mirrors.row]
    combination = own_rel * num_relations + mirrors.col
    _, which, counts = np.unique(combination, return_inverse=True, return_counts=True)
    regular = counts[which] >= np.maximum(2, 0.5 * triples[1].bincount().numpy()[own_rel])
    return len(np.unique(mirrors.row[regular]))


class Caveats:
    """Compares held-out ``triples``, called ``split``, with those that a model was ``trained`` on.

    Attributes:
        unlinked: Which of its triples join two entities that share no training edge.
        seen: Which of its triples join two entities that were trained.
        counts: The findings as numbers.
        notes: The findings in words.
    """

    def __init__(
        self, graph: KnowledgeGraph, split: str, triples: Triples, trained: Triples
    ) -> None:
        size = graph.num_nodes
        head, rel, tail = triples
        nearby = _joining_same_pairs(trained, triples, size)
        linked_pairs = sorted_unique(pair_keys(nearby[0], nearby[2], size))
        self.unlinked = ~contains(linked_pairs, pair_keys(head, tail, size))
        trained_entity = _occurs(trained, size)
        self.seen = trained_entity[head] & trained_entity[tail]

        in_validation = overlap(graph, triples, graph.triples("valid")) if split != "valid" else 0
        self.counts = {
            "in_training": overlap(graph, triples, nearby),
            "in_validation": in_validation,
            "unseen_entities": int((_occurs(triples, size) & ~trained_entity).sum()),
            "with_unseen_entity": int((~self.seen).sum()),
            "mirrored": _count_mirrored(graph, triples, nearby),
        }
        self.notes = self._describe(split, len(rel))
        is_whole_split = split in SPLITS and len(rel) == getattr(graph, split).num_edges
        missing = (rel.bincount(minlength=graph.num_relations) == 0).nonzero()[:, 0].tolist()
        if missing and len(rel) and is_whole_split:
            self.notes.append(_describe_untested(split, [graph.relations[r] for r in missing]))

    def _describe(self, split: str, size: int) -> list[str]:
        unseen = self.counts["unseen_entities"]
        phrases = {
            "in_training": "are also training triples, which inflates the metrics",
            "in_validation": "are also validation triples",
            "with_unseen_entity": f"have one of {unseen:,} entities unseen in training",
            "mirrored": "have their reverse in training, which makes them easy",
        }
        return [
            f"{self.counts[key]:,} of {size:,} {split} triples {phrase}."
            for key, phrase in phrases.items()
            if self.counts[key]
        ]


def _describe_untested(split: str, relations: list[str]) -> str:
    names = ", ".join(map(repr, relations[:NAMED_RELATIONS]))
    if len(relations) > NAMED_RELATIONS:
        names += f" and {len(relations) - NAMED_RELATIONS:,} more"
    return f"The {split} split has no triple of {names}, so its metrics say nothing of those."
