"""The standard link-prediction protocol."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.adjacency import Adjacency
from ..data.inspection import describe_caveats, overlap, split_caveats
from ..data.triples import Triples, check_range, select, with_inverses
from ..nn.adapters import as_query_model
from .blocks import Blocks, refuse_nan
from .known import KnownAnswers, seen_answers
from .metrics import Metrics
from .ranks import rank_answers

# "seen" is the entities seen in that slot of the relation in training; otherwise labels or indices.
CandidateSpec = str | Sequence[str] | Tensor | None


def check_compatible(model: KGEModel, graph: KnowledgeGraph) -> None:
    """Refuses a model that belongs to another graph, or that can read the graph's held-out triples."""
    if (model.num_nodes, model.num_relations) != (graph.num_nodes, graph.num_relations):
        raise ValueError(
            f"The model has {model.num_nodes:,} entities and {model.num_relations:,} relations, but the graph has "
            f"{graph.num_nodes:,} and {graph.num_relations:,}. It was made for another graph."
        )
    trained_on = getattr(model, "trained_on", None)
    if trained_on is not None and not graph.has_labels_of(trained_on):
        raise ValueError("The model was trained on a graph with other labels, so its indices mean other entities.")
    held_out = graph.triples("valid", "test")
    for module in model.modules():
        if isinstance(module, Adjacency):
            leaked = overlap(graph, held_out, module.triples()) - overlap(graph, held_out, graph.triples("train"))
            if leaked > 0:
                raise ValueError(f"The model's edges include {leaked:,} held-out triples. Build it on graph.train.")


def candidate_index(graph: KnowledgeGraph, candidates: CandidateSpec, rel: int) -> Tensor | None:
    """Returns the sorted, distinct entities that may answer a relation, or ``None`` for all."""
    if candidates is None:
        return None
    if isinstance(candidates, str):
        if candidates != "seen":
            raise ValueError("candidates takes a list of entities, or 'seen'.")
        return seen_answers(graph, rel)
    index = candidates.cpu() if isinstance(candidates, Tensor) else graph.entity_index(list(candidates))
    if not len(index) or index.dtype != torch.long:
        raise ValueError("candidates must list at least one entity, by label or by int64 index.")
    check_range("The candidate", index, graph.num_nodes)
    return index.unique()


def rank_triples(
    model: KGEModel,
    graph: KnowledgeGraph,
    triples: Triples,
    known: KnownAnswers | None,
    candidates: CandidateSpec = None,
    blocks: Blocks | None = None,
    distributed: bool = False,
) -> Metrics:
    """Ranks both sides of some triples. With ``distributed``, every process calls it and ranks a share."""
    queries = with_inverses(*triples, graph.num_relations)
    scorer, rel = as_query_model(model), queries[1]
    blocks = blocks or Blocks.choose(model)
    share = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
    groups = {r: rel == r for r in rel.unique().tolist()} if isinstance(candidates, str) else {0: slice(None)}
    ranks = torch.zeros(len(rel), dtype=torch.float64, device="cpu")
    with scorer.frozen():
        for r, rows in groups.items():
            index = candidate_index(graph, candidates, r)
            ranks[rows] = rank_answers(scorer, select(queries, rows), known, blocks, index, share)
    if distributed:
        dist.all_reduce(ranks)
    refuse_nan(ranks.isnan())
    protocol = {
        "filtered": known is not None,
        "filter_splits": ["train", "valid", "test"] if known else [],
        "sides": "both",
        "ties": "averaged",
        "candidates": "all" if candidates is None else candidates if isinstance(candidates, str) else "listed",
    }
    return Metrics(ranks, rel, graph, protocol)


def evaluate(
    model: KGEModel,
    graph: KnowledgeGraph,
    split: str = "test",
    *,
    filtered: bool = True,
    candidates: CandidateSpec = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
    distributed: bool = False,
) -> Metrics:
    """Ranks the tail and the head of every triple in a split, for any ``KGEModel``.

    Args:
        filtered: Leaves the other known answers, from all three splits, out of each ranking.
        candidates: Ranks each answer against these entities only (labels or indices), or with ``"seen"``
            against those seen in its slot of the relation in training. Neither is the standard protocol.
        batch_size, chunk_size: The queries and the entities scored at a time, which bound the memory.
        distributed: Shares the queries among the processes of ``torch.distributed``, which all call this.
    """
    triples = graph.triples(split)
    if not len(triples[0]):
        raise ValueError(f"The {split} split is empty, so there is nothing to evaluate.")
    check_compatible(model, graph)
    known = KnownAnswers(graph, torch.cat([triples[0], triples[2]])) if filtered else None
    blocks = Blocks.choose(model, batch_size, chunk_size)
    metrics = rank_triples(model, graph, triples, known, candidates, blocks, distributed)
    metrics.protocol = {"split": split, **metrics.protocol}
    if split != "train":
        metrics.caveats = split_caveats(graph, split, getattr(model, "trained_on", graph).triples("train"))
        metrics.notes = describe_caveats(split, len(triples[0]), metrics.caveats)
    return metrics
