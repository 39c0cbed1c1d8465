"""Refuses a model that will not fit, before it is built."""

import torch

from ..data import KnowledgeGraph
from ..kernels.devices import free_memory
from .base import Recipe
from .settings import Plan


def estimate(recipe: Recipe, plan: Plan, graph: KnowledgeGraph, dimension: int) -> int:
    """Returns roughly the bytes that training needs at a given ``hidden_channels``."""
    values = recipe.default_arguments() | plan.flat() | {"hidden_channels": dimension}
    negatives, row = values["negatives"], dimension * recipe.tables_per_entity
    queries = 2 * min(values["batch_size"], graph.train.num_edges)
    candidates = queries + negatives if negatives else graph.num_nodes
    # The weights, Adam's two moments and the best weights; a dense gradient takes two more.
    copies = 4 if values.get("sparse") and negatives else 6
    tables = copies * graph.num_nodes * row + 6 * 8 * graph.num_relations * row
    step = 5 * queries * candidates + 20 * queries * row
    return int(4 * (tables + step + recipe.extra_floats(values, graph, queries)))


def check_fits(recipe: Recipe, plan: Plan, graph: KnowledgeGraph, device: torch.device) -> None:
    dimension, free = plan.arguments.get("hidden_channels"), free_memory(device)
    if not dimension:
        return
    needed = estimate(recipe, plan, graph, dimension)
    if needed <= free:
        return
    smaller = [2**power for power in range(3, dimension.bit_length())]
    fitting = [size for size in smaller if estimate(recipe, plan, graph, size) <= free]
    advice = (
        f"hidden_channels={fitting[-1]} would fit."
        if fitting
        else "Lower batch_size, or set negatives."
    )
    raise MemoryError(
        f"Training needs about {needed / 2**30:,.1f} GiB, "
        f"and {free / 2**30:,.1f} GiB is free. {advice}"
    )
