"""Which entities may answer a query."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import check_range, sorted_unique

# "all"; "seen" in that slot of the relation in training; of the "types" seen there; or a list of
# ids, names or indices.
CandidateSpec = str | Sequence[str] | Tensor | None


def means_all(candidates: CandidateSpec) -> bool:
    return candidates is None or (isinstance(candidates, str) and candidates == "all")


def training_answers(graph: KnowledgeGraph, rel: int) -> Tensor:
    """Returns the answer of each training triple of a relation, or of an inverse relation."""
    head, rels, tail = graph.triples("train")
    answers = tail if rel < graph.num_relations else head
    return answers[rels == rel % graph.num_relations]


def candidate_index(graph: KnowledgeGraph, candidates: CandidateSpec, rel: int) -> Tensor | None:
    """Returns the sorted, distinct entities that may answer a relation, or ``None`` for all."""
    if means_all(candidates):
        return None
    if isinstance(candidates, str):
        if candidates == "types":
            return graph.answer_types[rel][graph.type_index].nonzero()[:, 0]
        if candidates == "seen":
            return sorted_unique(training_answers(graph, rel))
        raise ValueError("`candidates` takes a list of entities, 'all', 'types' or 'seen'.")
    assert candidates is not None
    index = (
        candidates.cpu() if isinstance(candidates, Tensor) else graph.entity_index(list(candidates))
    )
    if not len(index) or index.dtype != torch.long:
        raise ValueError("`candidates` must list at least one entity, by label or by int64 index.")
    check_range("The candidate", index, graph.num_nodes)
    return index.unique()


def group_by_candidates(
    graph: KnowledgeGraph, candidates: CandidateSpec, rel: Tensor
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yields the rows of the queries that have the same candidates, with those candidates."""
    if means_all(candidates) or not isinstance(candidates, str):
        yield torch.arange(len(rel), device="cpu"), candidate_index(graph, candidates, 0)
        return
    for relation in rel.unique().tolist():
        yield (rel == relation).nonzero()[:, 0], candidate_index(graph, candidates, relation)
