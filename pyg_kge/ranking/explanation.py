"""The known facts behind a score, by label and in words."""

from typing import Any

import numpy as np

from ..data import KnowledgeGraph
from ..data.triples import Triples
from ..nn import Scorer
from ..nn.query import Evidence

WORDED_TERMS, WORDED_PATHS = 3, 2
ABOUT_ATTRIBUTIONS = (
    "The network's paths are attributions: those that its score depends on most, strongest first. "
    "They are not terms of the score."
)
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


def _described(graph: KnowledgeGraph, source: int, terms: list[Evidence]) -> list[dict]:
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
    """Returns columns: the parts that add up to each score, and then the paths behind them."""
    rows = list(zip(*(index.tolist() for index in directed)))
    explained = [(row[0], terms) for row in rows if (terms := model.explain(*row)) is not None]
    attributed = [(row[0], found) for row in rows if (found := model.attribute(*row))]
    if rows and not (explained or attributed):
        raise ValueError(
            "This run has no path model, so no known facts enter its scores. Train one with "
            "`model='paths'` and blend the two, or train with `model='blend'`."
        )

    parts: dict[str, list[float]] = {}
    paths: dict[str, list[list[dict]]] = {}
    if explained or not rows:
        parts["from_paths"] = [sum(t.weight for t in own if t.paths) for _, own in explained]
        parts["from_popularity"] = [
            sum(t.weight for t in own if not t.paths) for _, own in explained
        ]
        paths["evidence"] = [_described(graph, source, own) for source, own in explained]
    if attributed:
        parts["from_network"] = [own.score for _, own in attributed]
        paths["attributions"] = [_described(graph, source, own.paths) for source, own in attributed]
    columns = {name: np.array(values, dtype=scores.dtype) for name, values in parts.items()}
    if model.embedding_model().entity_parameters:
        columns["from_embeddings"] = scores - sum(columns.values())
    return columns | paths


def evidence_lines(evidence: list[dict[str, Any]]) -> list[str]:
    """Words the strongest kinds of path, each with what it adds. Those add up to ``from_paths``."""
    rules = [term for term in evidence if term["paths"]]
    lines = [f"{term['text']} ({term['weight']:+.3f})" for term in rules[:WORDED_TERMS]]
    if rest := rules[WORDED_TERMS:]:
        weight = sum(term["weight"] for term in rest)
        lines.append(f"{len(rest):,} other kind(s) of path ({weight:+.3f})")
    return lines or ["no path supports this"]


def attribution_lines(attributions: list[dict[str, Any]]) -> list[str]:
    """Words the network's strongest paths. Their weights are no terms, and so are left out."""
    lines = [f"network: {path['text']}" for path in attributions[:WORDED_TERMS]]
    return lines or ["network: no path supports this"]


# The columns that hold lists of paths, and how each is put into lines for people.
WORDED_COLUMNS = {"evidence": evidence_lines, "attributions": attribution_lines}
