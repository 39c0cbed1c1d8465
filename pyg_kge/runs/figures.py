"""The numbers behind the report's pictures: learning curves, and the Poincaré ball."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import KnowledgeGraph
from ..nn.poincare import log0
from ..ranking import Predictor

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b3794", "#8c8c8c")
BALL_POINTS, BALL_LABELS = 1200, 30
_BALL_POOL = 20_000  # The points are chosen among this many of the best-connected entities.
# A label's size, in radii of the ball.
_LABEL_WIDTH, _LABEL_HEIGHT = 0.44, 0.08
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
    names = [f"{end} of {label}" for end in ("head", "tail") for label in graph.relations]
    return [names[role] for role in graph.roles.counts[entities.numpy()].argmax(1).ravel()]


def _flatten(points: Tensor, curvature: float) -> Tensor:
    """Projects points of the ball on their tangent vectors' two principal axes, to fill a disc.

    In many dimensions nearly all points have about one radius, so keeping that would draw a ring.
    """
    tangents = log0(points, curvature)
    centred = tangents - tangents.mean(0)
    flat = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T
    radius = flat.norm(dim=1, keepdim=True)
    # A few far points would shrink all the others, so they are drawn in towards the edge.
    return F.normalize(flat) * (radius / radius.quantile(0.8).clamp(min=1e-12)).tanh() * 0.97


def _sample_by_kind(kinds: list[str]) -> list[int]:
    """Takes the best-connected entity of each kind, then the second, so that rare kinds show."""
    taken: Counter[str] = Counter()
    turns = []
    for kind in kinds:
        turns.append(taken[kind])
        taken[kind] += 1
    return np.argsort(turns, kind="stable")[:BALL_POINTS].tolist()


def ball(run: Predictor) -> dict[str, Any] | None:
    """Returns a sample of the entities in the unit disc, if the model's geometry is a ball."""
    graph = run.graph
    pool = graph.degrees.argsort(descending=True, stable=True)[:_BALL_POOL]
    pool = pool[graph.degrees[pool] > 0]
    kinds = (
        [graph.types[i] for i in pool.tolist()] if graph.types else _commonest_roles(graph, pool)
    )
    rows = _sample_by_kind(kinds)
    shown, kinds = pool[rows], [kinds[row] for row in rows]
    with run.scoring() as scorer:
        model = scorer.embedding_model()
        curvature = model.ball_curvature()
        if curvature is None or model.hidden_channels < 2 or len(shown) < 2:
            return None
        points = _flatten(model.entity_embeddings()[shown].cpu().double(), curvature)

    common = [kind for kind, _ in Counter(kinds).most_common(len(COLOURS) - 1) if kind]
    colour_of, names = dict(zip(common, COLOURS)), graph.names or graph.entities
    dots: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for entity, (x, y), kind in zip(shown.tolist(), points.tolist(), kinds):
        colour = colour_of.get(kind, COLOURS[-1])
        dots.append({"label": names[entity], "x": x, "y": y, "colour": colour})
        if len(labels) < BALL_LABELS and not any(_covers(label, x, y) for label in labels):
            labels.append(dots[-1])
    legend = dict(zip(COLOURS, common))
    if not set(kinds) <= set(common):
        legend[COLOURS[-1]] = "other"
    return {"dots": dots[::-1], "labels": labels, "legend": legend}


def _covers(label: dict[str, Any], x: float, y: float) -> bool:
    return abs(label["x"] - x) <= _LABEL_WIDTH and abs(label["y"] - y) <= _LABEL_HEIGHT
