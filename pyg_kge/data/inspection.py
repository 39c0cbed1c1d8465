"""What a graph looks like, and what about it makes its metrics easy or hard."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .graph import CATEGORIES, SPLITS, KnowledgeGraph
from .triples import Triples, contains, select, sorted_unique

# The share of a relation's pairs that must be mirrored for it to count as symmetric or inverse.
MIRRORED = 0.8


def _touching(triples: Triples, others: Triples, num_nodes: int) -> Triples:
    """Keeps the triples whose ends both occur in ``others``, so that a large split need not be sorted."""
    occurs = torch.zeros(num_nodes, dtype=torch.bool, device="cpu")
    occurs[others[0]] = occurs[others[2]] = True
    return select(triples, occurs[triples[0]] & occurs[triples[2]])


def overlap(graph: KnowledgeGraph, triples: Triples, others: Triples) -> int:
    """Counts the ``triples`` that are among ``others``."""
    keys = sorted_unique(graph.keys(_touching(others, triples, graph.num_nodes)))
    return int(contains(keys, graph.keys(triples)).sum())


def degrees(graph: KnowledgeGraph) -> Tensor:
    """Returns each entity's number of training triples."""
    return graph.train.edge_index.flatten().bincount(minlength=graph.num_nodes)


def _mirrors(graph: KnowledgeGraph, triples: Triples, others: Triples) -> sparse.csr_array:
    """Marks, for each triple ``(h, r, t)``, the relations ``s`` with ``(t, s, h)`` among ``others``."""
    head, rel, tail = (column.numpy() for column in _touching(others, triples, graph.num_nodes))
    wanted = (triples[0] * graph.num_nodes + triples[2]).numpy()
    pairs, pair_of = np.unique(wanted, return_inverse=True)
    reverse = tail * graph.num_nodes + head
    found = contains(torch.from_numpy(pairs), torch.from_numpy(reverse)).numpy() & (head != tail)
    marks = (np.ones(found.sum(), dtype=bool), (np.searchsorted(pairs, reverse[found]), rel[found]))
    return sparse.csr_array(marks, shape=(len(pairs), graph.num_relations))[pair_of]


def split_caveats(graph: KnowledgeGraph, split: str, trained: Triples) -> dict[str, int]:
    """Counts the triples of a held-out split that the ``trained`` triples give away, or leave unlearnable."""
    triples = head, rel, tail = graph.triples(split)
    seen = torch.zeros(graph.num_nodes, dtype=torch.bool, device="cpu")
    seen[trained[0]] = seen[trained[2]] = True
    ends = torch.cat([head, tail])
    # A reverse gives a triple away only if it does so for most of its relation.
    mirrors = _mirrors(graph, triples, trained).tocoo()
    of_rel = rel.numpy()[mirrors.row]
    _, kind, count = np.unique(of_rel * graph.num_relations + mirrors.col, return_inverse=True, return_counts=True)
    regular = count[kind] >= np.maximum(2, 0.5 * rel.bincount().numpy()[of_rel])
    return {
        "in_training": overlap(graph, triples, trained),
        "in_validation": overlap(graph, triples, graph.triples("valid")) if split == "test" else 0,
        "unseen_entities": len(ends[~seen[ends]].unique()),
        "with_unseen_entity": int((~seen[head] | ~seen[tail]).sum()),
        "mirrored": len(np.unique(mirrors.row[regular])),
    }


def describe_caveats(split: str, size: int, caveats: dict[str, int]) -> list[str]:
    phrases = {
        "in_training": "are also training triples, which inflates the metrics",
        "in_validation": "are also validation triples",
        "with_unseen_entity": f"have one of {caveats['unseen_entities']:,} entities unseen in training; they are kept",
        "mirrored": "have their reverse in training (a symmetric or inverse relation), which makes them easy",
    }
    return [f"{caveats[key]:,} of {size:,} {split} triples {text}." for key, text in phrases.items() if caveats[key]]


def _mirrored_relations(graph: KnowledgeGraph) -> list[dict[str, Any]]:
    everything = graph.triples()
    sample = select(everything, slice(None, None, 1 + len(everything[0]) // 1_000_000))
    rel = sample[1].numpy()
    by_rel = sparse.csr_array((np.ones(len(rel)), (rel, np.arange(len(rel)))), (graph.num_relations, len(rel)))
    counts, sizes = (by_rel @ _mirrors(graph, sample, everything)).tocoo(), np.bincount(rel)
    return [
        {"relation": graph.relations[r], "reverse": graph.relations[s], "share": float(count / sizes[r])}
        for r, s, count in sorted(zip(counts.row, counts.col, counts.data))
        if count >= max(2, MIRRORED * sizes[r])
    ]


def inspect(graph: KnowledgeGraph) -> dict[str, Any]:
    """Summarises a graph: sizes, degrees, relation categories, and whatever would mislead about its metrics."""
    sizes = {split: getattr(graph, split).num_edges for split in SPLITS}
    degree = degrees(graph).numpy()
    categories = graph.categories
    mirrored = _mirrored_relations(graph)
    caveats = {split: split_caveats(graph, split, graph.triples("train")) for split in SPLITS[1:]}
    described = [line for split, found in caveats.items() for line in describe_caveats(split, sizes[split], found)]
    return {
        "entities": graph.num_nodes,
        "relations": graph.num_relations,
        "triples": sum(sizes.values()),
        **sizes,
        "duplicates": graph.duplicates,
        "degree": {
            "min": int(degree.min()),
            "median": float(np.median(degree)),
            "mean": float(degree.mean()),
            "max": int(degree.max()),
        },
        "categories": {name: categories.count(name) for name in CATEGORIES},
        "symmetric": [pair["relation"] for pair in mirrored if pair["relation"] == pair["reverse"]],
        "inverse": [pair for pair in mirrored if pair["relation"] != pair["reverse"]],
        "caveats": caveats,
        "notes": graph.notes + described,
    }
