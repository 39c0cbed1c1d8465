"""How a recipe follows the size of the graph."""

import math
from typing import Any

import torch

from ..data import KnowledgeGraph
from ..kernels.devices import has_bfloat16, is_host

# Numbers of entities from which a graph is treated differently.
SAMPLED_FROM, MEDIUM_FROM, SPARSE_FROM, NARROW_FROM = 1_000, 10_000, 30_000, 100_000
_REFERENCE_TRIPLES = 33_000  # CoDEx-S


def scaled_epochs(graph: KnowledgeGraph, on_codex_s: float, most: int) -> int:
    """Scales the epochs so that the time grows as the square root of the number of triples."""
    epochs = on_codex_s * math.sqrt(_REFERENCE_TRIPLES / graph.train.num_edges)
    return max(1, min(most, round(epochs)))


def _batch_and_negatives(graph: KnowledgeGraph) -> tuple[int, int | None]:
    # A step's cost grows with the square of the batch, which the largest graphs cannot afford.
    if graph.num_nodes >= NARROW_FROM:
        return 256, 128
    if graph.num_nodes >= SPARSE_FROM:
        return 512, 512
    if graph.num_nodes >= MEDIUM_FROM:  # Dense Adam needs large batches to pay for its pass.
        return 1024, 512
    return 256, 256 if graph.num_nodes >= SAMPLED_FROM else None


def scaled_sizes(graph: KnowledgeGraph, dimension: int, epochs: float) -> dict[str, Any]:
    """Takes the dimension and epochs that suit CoDEx-S, and returns the sizes for this graph."""
    batch_size, negatives = _batch_and_negatives(graph)
    return {
        "hidden_channels": dimension if graph.num_nodes < NARROW_FROM else 64,
        "epochs": scaled_epochs(graph, epochs, int(5 * epochs)),
        "batch_size": 128 if graph.train.num_edges < 10_000 else batch_size,
        "negatives": negatives,
    }


def has_low_degree(graph: KnowledgeGraph) -> bool:
    """Whether there are under 4 training triples an entity."""
    return graph.train.num_edges < 4 * graph.num_nodes


def has_few_facts(graph: KnowledgeGraph) -> bool:
    """Whether two thirds of the training queries are about an entity with under 10 triples."""
    degrees = graph.degrees
    return 3 * int(degrees[degrees < 10].sum()) >= 2 * int(degrees.sum())


def wants_sparse(graph: KnowledgeGraph, device: torch.device) -> bool:
    """A GPU passes over a table cheaply, and can replay only a step with dense gradients."""
    return graph.num_nodes >= (SPARSE_FROM if is_host(device) else NARROW_FROM)


def fast_precision(device: torch.device) -> str:
    return "bfloat16" if has_bfloat16(device) else "float32"
