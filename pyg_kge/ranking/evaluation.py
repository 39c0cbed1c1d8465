"""The standard link-prediction protocol."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.caveats import Caveats
from ..data.provenance import check_compatible, provenance_of
from ..data.triples import Triples, contains, select, with_inverses
from ..kernels import collectives
from ..kernels.devices import device_of
from ..kernels.ranks import refuse_nan
from ..nn.adapters import as_scorer
from ..nn.inference import inference
from .blocks import Blocks
from .candidates import CandidateSpec, group_by_candidates
from .known import KnownAnswers
from .metrics import Metrics
from .ranks import rank_answers


def rank_triples(
    model: KGEModel,
    graph: KnowledgeGraph,
    triples: Triples,
    known: KnownAnswers | None,
    candidates: CandidateSpec = None,
    blocks: Blocks | None = None,
    distributed: bool = False,
) -> Metrics:
    """Ranks both sides of some triples, but for the queries whose answer is no candidate."""
    queries = _, rel, answer = with_inverses(*triples, graph.num_relations)
    scorer, blocks = as_scorer(model), blocks or Blocks.choose(device_of(model))
    processes = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
    ranks = torch.zeros(len(rel), dtype=torch.float64, device="cpu")
    with inference(scorer):
        for rows, index in group_by_candidates(graph, candidates, rel):
            if index is not None:
                rows = rows[contains(index, answer[rows])]
            ranks[rows] = rank_answers(
                scorer, select(queries, rows), known, blocks, index, *processes
            )
    if distributed:
        collectives.sum_in_place(ranks)
    refuse_nan(ranks)

    ranked = ranks.nonzero()[:, 0]
    if not len(ranked):
        raise ValueError("No query has its answer among the `candidates`.")
    protocol = {
        "filtered": known is not None,
        "filter_splits": ["train", "valid", "test"] if known else [],
        "sides": "both",
        "ties": "averaged",
        "candidates": _describe(candidates),
    }
    return Metrics(ranks[ranked], rel[ranked], ranked % len(triples[0]), graph, protocol)


def _describe(candidates: CandidateSpec) -> str:
    if candidates is None:
        return "all"
    return candidates if isinstance(candidates, str) else "listed"


def _add_caveats(metrics: Metrics, caveats: Caveats) -> None:
    metrics.caveats |= caveats.counts
    metrics.notes += caveats.notes
    subsets: dict[str, Tensor] = {"no_shared_edge": caveats.unlinked, "seen_entities": caveats.seen}
    for name, triple_belongs in subsets.items():
        belongs = triple_belongs[metrics.triple]
        if belongs.any() and not belongs.all():
            metrics.subsets[name] = metrics.subset(belongs)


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
    """Ranks the tail and the head of every triple in a split.

    Args:
        model: Any ``KGEModel``.
        graph: The graph that it was trained on.
        split: ``"test"``, ``"valid"`` or ``"train"``.
        filtered: Leaves the other known answers, from all three splits, out of each ranking.
        candidates: Ranks against these entities only (labels or indices), or with ``"seen"``
            against those seen in that slot of the relation in training. A query whose answer is
            not among them is left out, and counted. Neither is the standard protocol.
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
    triples = head, _, tail = graph.triples(split)
    if not len(head):
        raise ValueError(f"The {split} split is empty, so there is nothing to evaluate.")
    check_compatible(model, graph)
    known = KnownAnswers(graph, torch.cat([head, tail])) if filtered else None
    blocks = Blocks.choose(device_of(model), batch_size, chunk_size)
    metrics = rank_triples(model, graph, triples, known, candidates, blocks, distributed)
    metrics.protocol = {"split": split, **metrics.protocol}

    if left_out := 2 * len(head) - len(metrics.ranks):
        metrics.caveats["answer_not_a_candidate"] = left_out
        metrics.notes.append(
            f"{left_out:,} of {2 * len(head):,} queries are left out: "
            "their answer is not among the candidates."
        )
    if split != "train":
        provenance = provenance_of(model)
        trained = provenance.triples if provenance else graph.triples("train")
        _add_caveats(metrics, Caveats(graph, split, trained))
    return metrics
