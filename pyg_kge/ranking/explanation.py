"""The known facts behind a score, by label."""

from typing import Any

from ..data import KnowledgeGraph
from ..nn import Scorer


def _as_facts(graph: KnowledgeGraph, source: int, steps: list[tuple[int, int]]) -> list[list[str]]:
    facts, origin = [], source
    for rel, end in steps:
        head, tail = (origin, end) if rel < graph.num_relations else (end, origin)
        relation = graph.relations[rel % graph.num_relations]
        facts.append([graph.entities[head], relation, graph.entities[tail]])
        origin = end
    return facts


def explain(
    model: Scorer, graph: KnowledgeGraph, source: int, rel: int, answer: int
) -> list[dict[str, Any]]:
    """Returns the terms of a score, strongest first, each with its ``weight`` and ``paths``."""
    terms = model.explain(source, rel, answer)
    if terms is None:
        raise ValueError(
            "This run has no path model, so no known facts enter its scores. Train one with "
            "`model='paths'` and blend the two, or train with `model='blend'`."
        )
    return [
        {"weight": term.weight, "paths": [_as_facts(graph, source, steps) for steps in term.paths]}
        for term in sorted(terms, key=lambda term: -term.weight)
    ]
