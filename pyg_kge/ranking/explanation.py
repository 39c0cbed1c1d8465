"""The known facts behind a score, by label and in words."""

from typing import Any

import numpy as np

from ..data import KnowledgeGraph
from ..data.triples import Triples
from ..nn import Scorer

WORDED_TERMS, WORDED_PATHS = 3, 2
Steps = list[tuple[int, int]]


def _as_facts(graph: KnowledgeGraph, source: int, steps: Steps) -> list[list[str]]:
    facts, origin = [], source
    for rel, end in steps:
        head, tail = (origin, end) if rel < graph.num_relations else (end, origin)
        relation = graph.relations[rel % graph.num_relations]
        facts.append([graph.entities[head], relation, graph.entities[tail]])
        origin = end
    return facts


def _in_words(graph: KnowledgeGraph, source: int, paths: list[Steps]) -> str:
    """Returns the first paths as ``aspirin -treats-> fever <-treats- naproxen``."""
    if not paths:
        return "how often it answers this relation"
    names, texts = graph.names or graph.entities, []
    for steps in paths[:WORDED_PATHS]:
        words = [names[source]]
        for rel, end in steps:
            relation = graph.relations[rel % graph.num_relations]
            words += [
                f"-{relation}->" if rel < graph.num_relations else f"<-{relation}-",
                names[end],
            ]
        texts.append(" ".join(words))
    if more := len(paths) - len(texts):
        texts.append(f"and {more:,} more like it")
    return ", ".join(texts)


def _terms(model: Scorer, graph: KnowledgeGraph, source: int, rel: int, answer: int) -> list[dict]:
    terms = model.explain(source, rel, answer)
    if terms is None:
        raise ValueError(
            "This run has no path model, so no known facts enter its scores. Train one with "
            "`model='paths'` and blend the two, or train with `model='blend'`."
        )
    return [
        {
            "weight": term.weight,
            "paths": [_as_facts(graph, source, steps) for steps in term.paths],
            "text": _in_words(graph, source, term.paths),
        }
        for term in sorted(terms, key=lambda term: -term.weight)
    ]


def explain(
    model: Scorer, graph: KnowledgeGraph, directed: Triples, scores: np.ndarray
) -> dict[str, Any]:
    """Returns columns: the parts that add up to each score, and its terms, strongest first."""
    evidence = [_terms(model, graph, *row) for row in zip(*(index.tolist() for index in directed))]

    def total(with_paths: bool) -> np.ndarray:
        own = ([t["weight"] for t in terms if bool(t["paths"]) == with_paths] for terms in evidence)
        return np.array([sum(weights) for weights in own], dtype=scores.dtype)

    columns: dict[str, Any] = {"from_paths": total(True), "from_popularity": total(False)}
    if model.embedding_model().entity_parameters:
        columns["from_embeddings"] = scores - columns["from_paths"] - columns["from_popularity"]
    return columns | {"evidence": evidence}


def evidence_lines(evidence: list[dict[str, Any]]) -> list[str]:
    """Words the strongest kinds of path, each with what it adds. Those add up to ``from_paths``."""
    rules = [term for term in evidence if term["paths"]]
    lines = [f"{term['text']} ({term['weight']:+.3f})" for term in rules[:WORDED_TERMS]]
    if rest := rules[WORDED_TERMS:]:
        weight = sum(term["weight"] for term in rest)
        lines.append(f"{len(rest):,} other kind(s) of path ({weight:+.3f})")
    return lines or ["no path supports this"]
