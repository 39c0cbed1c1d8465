"""The standard link-prediction protocol."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.caveats import Caveats
from ..data.graph import SPLITS
from ..data.provenance import check_compatible, provenance_of
from ..data.triples import Triples, contains, select, with_inverses
from ..kernels import collectives
from ..kernels.devices import device_of
from ..kernels.ranks import refuse_nan
from ..nn.adapters import as_scorer
from ..nn.inference import inference
from .blocks import Blocks
from .candidates import CandidateSpec, group_by_candidates, means_all
from .known import KnownAnswers
from .metrics import SIDES, Metrics
from .popularity import popularity_ranks
from .ranks import rank_answers
from .relations import rank_relations, relation_scores, scores_by_counts


def _rank_queries(
    graph: KnowledgeGraph,
    queries: Triples,
    candidates: CandidateSpec,
    rank: Callable[..., Tensor],
) -> Tensor:
    """Returns ``rank(queries, candidates=...)``, or 0 where the answer is no candidate."""
    _, rel, answer = queries
    ranks = torch.zeros(len(rel), dtype=torch.float64, device="cpu")
    for rows, index in group_by_candidates(graph, candidates, rel):
        if index is not None:
            rows = rows[contains(index, answer[rows])]
        if len(rows):
            ranks[rows] = rank(queries=select(queries, rows), candidates=index)
    return ranks


def rank_triples(
    model: KGEModel,
    graph: KnowledgeGraph,
    triples: Triples,
    known: KnownAnswers | None,
    candidates: CandidateSpec = None,
    blocks: Blocks | None = None,
    distributed: bool = False,
    side: str = "both",
) -> Metrics:
    """Ranks some triples' ends, but for the queries whose answer is no candidate."""
    count = len(triples[0])
    rows = {"both": slice(None), "tail": slice(count), "head": slice(count, None)}[side]
    queries = select(with_inverses(*triples, graph.num_relations), rows)
    scorer, blocks = as_scorer(model), blocks or Blocks.choose(device_of(model))
    process, processes = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
    rank = partial(
        rank_answers, scorer, known=known, blocks=blocks, process=process, num_processes=processes
    )
    with inference(scorer):
        ranks = _rank_queries(graph, queries, candidates, rank)
    if distributed:
        collectives.sum_in_place(ranks)
    refuse_nan(ranks)

    ranked = ranks.nonzero()[:, 0]
    if not len(ranked):
        raise ValueError("No query has its answer among the `candidates`.")
    return Metrics(ranks[ranked], queries[1][ranked], ranked % count, graph, triples)


def _rank_their_relations(
    model: KGEModel, graph: KnowledgeGraph, triples: Triples, known: KnownAnswers | None
) -> Metrics:
    head, rel, tail = triples
    scorer, provenance = as_scorer(model), provenance_of(model)
    with inference(scorer):
        logit_scale = provenance.logit_scale if provenance else scorer.objective.logit_scale
        scores = relation_scores(scorer, graph, head, tail, logit_scale)
    ranks, rows = rank_relations(scores, triples, known), torch.arange(len(rel), device="cpu")
    metrics = Metrics(ranks, rel + 2 * graph.num_relations, rows, graph, triples)
    metrics.popularity_ranks = rank_relations(scores_by_counts(graph, head, tail), triples, known)
    return metrics


def _add_caveats(metrics: Metrics, caveats: Caveats, position: Tensor) -> None:
    """The caveats are of the triples at each ``position`` of the split."""
    metrics.caveats |= caveats.counts
    metrics.notes += caveats.notes
    subsets: dict[str, Tensor] = {"no_shared_edge": caveats.unlinked, "seen_entities": caveats.seen}
    for name, triple_belongs in subsets.items():
        belongs = triple_belongs[torch.searchsorted(position, metrics.triple)]
        if belongs.any() and not belongs.all():
            metrics.subsets[name] = metrics.subset(belongs)


def evaluate_triples(
    model: KGEModel,
    graph: KnowledgeGraph,
    split: str,
    triples: Triples,
    relations: Sequence[str] | None = None,
    side: str = "both",
    filtered: bool = True,
    candidates: CandidateSpec = None,
    blocks: Blocks | None = None,
    distributed: bool = False,
) -> Metrics:
    """:func:`evaluate`, for a split's triples or for new ones, which are then known too."""
    if side not in ("both", *SIDES):
        raise ValueError("`side` takes both, head, tail or relation.")
    if side == "relation" and not means_all(candidates):
        raise ValueError("`candidates` lists entities, so it cannot go with `side='relation'`.")
    check_compatible(model, graph)
    position = torch.arange(len(triples[1]), device="cpu")
    if relations is not None:
        position = position[torch.isin(triples[1], graph.relation_index(relations))]
    chosen = head, _, tail = select(triples, position)
    if not len(head):
        lack = "is empty" if relations is None else "has no triple of those `relations`"
        raise ValueError(f"The {split} split {lack}, so there is nothing to evaluate.")
    more = None if split in SPLITS else triples
    known = KnownAnswers(graph, torch.cat([head, tail]), more=more) if filtered else None

    if side == "relation":
        metrics = _rank_their_relations(model, graph, chosen, known)
    else:
        metrics = rank_triples(model, graph, chosen, known, candidates, blocks, distributed, side)
        by_popularity = partial(popularity_ranks, graph, known=known)
        metrics.popularity_ranks = _rank_queries(graph, metrics.queries, candidates, by_popularity)
    metrics.triples, metrics.triple = triples, position[metrics.triple]
    metrics.protocol = {
        "split": split,
        "filtered": filtered,
        "filter_splits": [*SPLITS, *([split] if more else [])] if filtered else [],
        "sides": side,
        "ties": "averaged",
        "candidates": "all" if candidates is None else _describe(candidates),
    }
    if relations is not None:
        metrics.protocol["relations"] = [graph.relations[r] for r in chosen[1].unique().tolist()]

    asked = len(head) * (2 if side == "both" else 1)
    if left_out := asked - len(metrics.ranks):
        metrics.caveats["answer_not_a_candidate"] = left_out
        metrics.notes.append(
            f"{left_out:,} of {asked:,} queries are left out: "
            "their answer is not among the candidates."
        )
    if split != "train":
        provenance = provenance_of(model)
        trained = provenance.triples if provenance else graph.triples("train")
        _add_caveats(metrics, Caveats(graph, split, chosen, trained), position)
    return metrics


def _describe(candidates: CandidateSpec) -> str:
    return candidates if isinstance(candidates, str) else "listed"


def evaluate(
    model: KGEModel,
    graph: KnowledgeGraph,
    split: str = "test",
    *,
    relations: Sequence[str] | None = None,
    side: str = "both",
    filtered: bool = True,
    candidates: CandidateSpec = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
    distributed: bool = False,
) -> Metrics:
    """Ranks the tail and the head of every triple in a split.

    Args:
        model: Any ``KGEModel``.
        graph: The graph that it was trained on.
        split: ``"test"``, ``"valid"`` or ``"train"``.
        relations: Ranks only the triples of these relations.
        side: ``"head"`` or ``"tail"`` ranks that end alone. ``"relation"`` ranks each triple's
            relation among all the relations.
        filtered: Leaves the other known answers, from all three splits, out of each ranking.
        candidates: Ranks against these entities only (ids, names or indices); with ``"seen"``
            against those seen in that slot of the relation in training; or with ``"types"``
            against those of the types seen there. A query whose answer is not among them is left
            out, and counted. None of these is the standard protocol.
        batch_size, chunk_size: The queries and the entities scored at a time, which bound memory.
        distributed: Divides the queries among the processes of ``torch.distributed``, which must
            all call this.

    Returns:
        The ranks, with their summaries and whatever would make those misleading.

    Example:
        >>> graph = datasets.load("example")
        >>> metrics = evaluate(CoPE.from_graph(graph, hidden_channels=16), graph, "valid")
        >>> len(metrics.ranks), metrics.hits[254]
        (274, 1.0)
    """
    blocks = Blocks.choose(device_of(model), batch_size, chunk_size)
    choices = relations, side, filtered, candidates, blocks, distributed
    return evaluate_triples(model, graph, split, graph.triples(split), *choices)
