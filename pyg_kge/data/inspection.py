"""A summary of a graph."""

from collections import Counter
from typing import Any

import numpy as np

from .caveats import Caveats
from .graph import CATEGORIES, SPLITS, KnowledgeGraph
from .triples import distinct
from .twins import TWIN_FRACTION, relation_overlaps


def _mirrored_relations(graph: KnowledgeGraph) -> list[dict[str, Any]]:
    """Lists the relations whose pairs are mostly those of a relation reversed."""
    count = graph.num_relations
    triples = distinct(graph.triples(), graph.num_nodes, count)
    return [
        {
            "relation": graph.relations[rel],
            "reverse": graph.relations[other - count],
            "share": float(fraction),
        }
        for rel, other, fraction in sorted(zip(*relation_overlaps(triples, graph.num_nodes, count)))
        if rel < count <= other and fraction >= TWIN_FRACTION
    ]


def inspect(graph: KnowledgeGraph) -> dict[str, Any]:
    """Summarises a graph, with whatever would make its metrics misleading.

    Args:
        graph: The graph to describe.

    Returns:
        Sizes, the ``first_triple`` read, the entities of each of the ``types``, ``degree``, the
        relations in each of the ``categories``, the ``symmetric`` and ``inverse`` relations, each
        held-out split's ``caveats``, and ``notes`` in words.

    Example:
        >>> inspect(datasets.load("example"))["triples"]
        1370
    """
    sizes = {split: getattr(graph, split).num_edges for split in SPLITS}
    degree = graph.degrees.numpy()
    mirrored = _mirrored_relations(graph)
    caveats = {
        split: Caveats(graph, split, graph.triples(split), graph.triples("train"))
        for split in ("valid", "test")
    }
    return {
        "entities": graph.num_nodes,
        "relations": graph.num_relations,
        "triples": sum(sizes.values()),
        **sizes,
        "duplicates": graph.duplicates,
        "first_triple": graph.first_triple,
        "types": dict(Counter(graph.types or ()).most_common()),
        "degree": {
            "min": int(degree.min()),
            "median": float(np.median(degree)),
            "mean": float(degree.mean()),
            "max": int(degree.max()),
        },
        "categories": {name: graph.categories.count(name) for name in CATEGORIES},
        "symmetric": [one["relation"] for one in mirrored if one["relation"] == one["reverse"]],
        "inverse": [one for one in mirrored if one["relation"] != one["reverse"]],
        "caveats": {split: found.counts for split, found in caveats.items()},
        "notes": graph.notes + caveats["valid"].notes + caveats["test"].notes,
    }
