"""Refuses a model that will not fit, before it is built."""

from pathlib import Path

import psutil
import torch

from ..data import KnowledgeGraph
from .registry import MODELS, default_arguments
from .settings import Plan

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    free = psutil.virtual_memory().available
    return min(free, int(limit)) if limit.isdecimal() else free


def estimate(plan: Plan, graph: KnowledgeGraph, width: int) -> int:
    """Returns roughly the bytes that training needs at a given ``hidden_channels``."""
    arguments = default_arguments(plan.model) | plan.arguments
    settings, nodes = plan.settings, graph.num_nodes
    queries = 2 * min(settings.batch_size, graph.train.num_edges)
    numbers = width * (2 if plan.model in ("complex", "rotate") else 1)
    shared = 8 * graph.num_relations * numbers + (2 * width**2 if plan.model in ("cope", "coee") else 0)
    working = 5 * queries * (queries + settings.negatives if settings.negatives else nodes) + 20 * queries * numbers
    if plan.model == "riq-kgc":
        depths = arguments["layers"]
        tokens = 1 + arguments["num_neighbors"] * (1 - arguments["neighbor_dropout"])
        shared += 12 * sum(depths) * width**2
        working += 20 * queries * width * (7 * depths[0] + 2 * tokens * depths[1] + (4 + tokens) * depths[2])
        working += 4 * nodes * sum(arguments["hop_sizes"])
    # The weights, Adam's two moments and the best weights; a dense gradient is summed from two more.
    copies = 4 if arguments.get("sparse") and settings.negatives else 6
    return int(4 * (copies * nodes * numbers + 6 * shared + working))


def check_fits(plan: Plan, graph: KnowledgeGraph, device: torch.device) -> None:
    width, free = plan.arguments.get("hidden_channels"), available(device)
    if plan.model not in MODELS or "hidden_channels" not in plan.arguments:
        return
    if not isinstance(width, int) or width < 1:
        raise ValueError(f"hidden_channels must be a whole number above 0, not {width!r}.")
    if (needed := estimate(plan, graph, width)) <= free:
        return
    fitting = [2**power for power in range(3, width.bit_length()) if estimate(plan, graph, 2**power) <= free]
    advice = f"hidden_channels={fitting[-1]} would fit." if fitting else "Lower batch_size, or set negatives."
    raise MemoryError(f"Training needs about {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB is free. {advice}")
