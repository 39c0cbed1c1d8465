"""Queries worth showing to someone who has just trained a model."""

import pandas as pd
import torch

from ..data import KnowledgeGraph
from ..data.triples import fixed_sample, select
from .known import KnownAnswers

_SAMPLED_TRIPLES = 2000
# Heads with one relation are expected to have another, if this fraction of them do.
_USUAL = 0.6


def sample_queries(graph: KnowledgeGraph, count: int = 5) -> list[tuple[str, str, None]]:
    """Returns tail queries on different relations, which may well lack an answer."""
    stride = 1 + graph.train.num_edges // _SAMPLED_TRIPLES
    head, rel, _ = fixed_sample(select(graph.triples("train"), slice(None, None, stride)))
    has = pd.DataFrame({"head": head.numpy(), "rel": rel.numpy()}).drop_duplicates()

    together = has.merge(has, on="head", suffixes=("", "_also"))
    together = together.value_counts(["rel", "rel_also"]).rename("heads").reset_index()
    heads_of_rel = together["rel"].map(has["rel"].value_counts())
    usual = together[together["heads"] >= _USUAL * heads_of_rel]
    queries = has.merge(usual, on="rel")[["head", "rel_also"]]

    head, rel = torch.from_numpy(queries.to_numpy(copy=True)).T.contiguous()
    start, stop = KnownAnswers(graph, head).ranges(head, rel)
    answers = stop - start
    takes_many = torch.tensor([name.endswith("n") for name in graph.categories], device="cpu")[rel]
    # A relation that validation measures comes first, since that is where the metrics apply.
    unmeasured = ~torch.isin(rel, graph.valid.edge_type)
    order = (unmeasured * graph.num_nodes + answers).argsort(stable=True)
    is_open = (answers == answers.min()) | takes_many
    chosen = queries.iloc[order[is_open[order]].numpy()].drop_duplicates("rel_also")[:count]
    return [(graph.entities[h], graph.relations[r], None) for h, r in chosen.to_numpy()]
