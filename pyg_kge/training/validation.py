"""Ranks a fixed sample of the validation triples while training goes on."""

from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import fixed_sample
from ..ranking.evaluation import rank_triples
from ..ranking.known import KnownAnswers

MOST_TRIPLES, FEWEST_TRIPLES = 5_000, 100
SCORES_PER_SIDE = 10**9


class Validation:
    def __init__(self, graph: KnowledgeGraph, distributed: bool) -> None:
        self.graph, self.distributed = graph, distributed
        size = min(MOST_TRIPLES, max(FEWEST_TRIPLES, SCORES_PER_SIDE // graph.num_nodes))
        self.triples = head, _, tail = fixed_sample(graph.triples("valid"), size)
        self.known = KnownAnswers(graph, torch.cat([head, tail]))

    def measure(self, model: KGEModel) -> dict[str, Any]:
        """Returns what the history records."""
        metrics = rank_triples(
            model, self.graph, self.triples, self.known, distributed=self.distributed
        )
        by_category = {name: part.mrr for name, part in metrics.by_category.items()}
        return metrics.summary() | {"by_category": by_category}
