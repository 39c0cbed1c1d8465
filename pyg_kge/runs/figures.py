"""The numbers behind the report's pictures: learning curves, and the Poincaré ball."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import with_inverses
from ..ranking import Predictor

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
BALL_POINTS, BALL_LABELS = 1500, 10
# A label's size, in radii of the ball.
_LABEL_WIDTH, _LABEL_HEIGHT = 0.5, 0.07
Curves = dict[str, list[tuple[float, float]]]


def _chart(title: str, curves: Curves) -> dict[str, Any]:
    """Scales curves into a box of 100 by 100."""
    every = np.concatenate(list(curves.values()))
    low, high = every.min(0), every.max(0)
    size = np.where(high > low, high - low, 1)
    lines = [
        {
            "name": name,
            "colour": COLOURS[number % len(COLOURS)],
            "points": ((np.array(points) - low) / size * 100).tolist(),
        }
        for number, (name, points) in enumerate(curves.items())
    ]
    return {"title": title, "lines": lines, "low": low, "high": low + size}


def learning_curves(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A blend has a curve for each part. Any other run has one for each relation category."""
    losses: Curves = defaultdict(list)
    mrrs: Curves = defaultdict(list)
    for line in history:
        part, epoch, valid = line.get("part", ""), line["epoch"], line["valid"]
        losses[part].append((epoch, line["loss"]))
        if valid:
            found = {part: valid["mrr"]} if part else {"all": valid["mrr"], **valid["by_category"]}
            for name, mrr in found.items():
                mrrs[name].append((epoch, mrr))
    charts = {"Training loss": losses, "Validation MRR": mrrs}
    return [_chart(title, curves) for title, curves in charts.items() if curves]


def _commonest_roles(graph: KnowledgeGraph, entities: Tensor) -> list[str]:
    span = 2 * graph.num_relations
    row_of = torch.full((graph.num_nodes,), -1, device="cpu")
    row_of[entities] = torch.arange(len(entities), device="cpu")
    source, rel, _ = with_inverses(*graph.triples("train"), graph.num_relations)
    cells = (row_of[source] * span + rel)[row_of[source] >= 0]
    counts = cells.bincount(minlength=len(entities) * span).view(len(entities), span)
    names = [f"{end} of {label}" for end in ("head", "tail") for label in graph.relations]
    return [names[role] for role in counts.argmax(1).tolist()]


def _flatten(points: Tensor) -> Tensor:
    """Keeps each point's radius, in the direction of its first two principal components."""
    centred = points - points.mean(0)
    axes = torch.linalg.svd(centred, full_matrices=False).Vh[:2]
    return F.normalize(centred @ axes.T) * points.norm(dim=1, keepdim=True)


def ball(run: Predictor) -> dict[str, Any] | None:
    """Returns a sample of the entities in the unit disc, if the model's geometry is a ball."""
    graph = run.graph
    by_degree = graph.degrees.argsort(descending=True, stable=True)
    stride = 1 + graph.num_nodes // BALL_POINTS
    shown = torch.cat([by_degree[:BALL_LABELS], by_degree[BALL_LABELS::stride]])
    with run.scoring() as scorer:
        model = scorer.embedding_model()
        curvature = model.ball_curvature()
        if curvature is None or model.hidden_channels < 2 or graph.num_nodes < 2:
            return None
        points = _flatten(model.entity_embeddings()[shown].cpu().float() * curvature**0.5)

    roles = _commonest_roles(graph, shown)
    common = [role for role, _ in Counter(roles).most_common(len(COLOURS) - 1)]
    colour_of = dict(zip(common, COLOURS))
    dots: list[dict[str, Any]] = []
    for entity, (x, y), role in zip(shown.tolist(), points.tolist(), roles):
        named = len(dots) < BALL_LABELS and not any(_covers(dot, x, y) for dot in dots)
        colour = colour_of.get(role, COLOURS[-1])
        dots.append(
            {"label": graph.entities[entity], "x": x, "y": y, "colour": colour, "named": named}
        )
    return {"dots": dots, "legend": dict(zip(COLOURS, common)) | {COLOURS[-1]: "other"}}


def _covers(dot: dict[str, Any], x: float, y: float) -> bool:
    return dot["named"] and abs(dot["x"] - x) <= _LABEL_WIDTH and abs(dot["y"] - y) <= _LABEL_HEIGHT
