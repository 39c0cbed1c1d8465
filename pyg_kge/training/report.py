"""A run as one HTML page. Its pictures are inline SVG, so labels stay text and nothing is fetched."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..data.graph import CATEGORIES
from ..data.inspection import degrees
from ..data.triples import fixed_sample, with_inverses
from ..nn import CoPE

if TYPE_CHECKING:
    from .run import Run

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
BALL_POINTS, BALL_LABELS, SAMPLE_QUERIES = 1500, 10, 6


def _chart(title: str, series: dict[str, list[tuple[float, float]]]) -> dict[str, Any] | None:
    """Scales curves into a box of 100 by 100."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    every = np.concatenate(list(series.values()))
    low, high = every.min(0), every.max(0)
    size = np.where(high > low, high - low, 1)
    lines = [
        {"name": name, "colour": COLOURS[i % len(COLOURS)], "points": ((np.array(points) - low) / size * 100).tolist()}
        for i, (name, points) in enumerate(series.items())
    ]
    return {"title": title, "lines": lines, "low": low, "high": low + size}


def _charts(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    parts = {
        part: [line for line in history if line.get("part", "") == part]
        for part in dict.fromkeys(line.get("part", "") for line in history)
    }
    losses = {part: [(line["epoch"], line["loss"]) for line in lines] for part, lines in parts.items()}
    mrr = {
        part or "all": [(x["epoch"], x["valid"]["mrr"]) for x in lines if x["valid"]] for part, lines in parts.items()
    }
    validated = [line for line in parts.get("", []) if line["valid"]]
    for name in CATEGORIES:
        mrr[name] = [
            (x["epoch"], x["valid"]["by_category"][name]) for x in validated if name in x["valid"]["by_category"]
        ]
    return [chart for chart in (_chart("Training loss", losses), _chart("Validation MRR", mrr)) if chart]


def _ball(run: Run) -> dict[str, Any] | None:
    """Places entities at their true radius, in the direction of their first two principal components."""
    model, graph = next((m for m in run.model.modules() if isinstance(m, CoPE)), None), run.graph
    if model is None or model.hidden_channels < 2 or graph.num_nodes < 2:
        return None
    degree = degrees(graph)
    shown = degree.argsort(descending=True, stable=True)
    shown = torch.cat([shown[:BALL_LABELS], shown[BALL_LABELS :: 1 + len(shown) // BALL_POINTS]])
    with torch.no_grad():
        points = (model.entity_embeddings()[shown] * model.curvature**0.5).cpu().float()
    centred = points - points.mean(0)
    flat = torch.nn.functional.normalize(centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T)
    flat = flat * points.norm(dim=1, keepdim=True)

    place = torch.full_like(degree, -1).index_copy_(0, shown, torch.arange(len(shown), device="cpu"))
    source, rel, _ = with_inverses(*graph.triples("train"), graph.num_relations)
    key = (place[source] * 2 * graph.num_relations + rel)[place[source] >= 0]
    role = key.bincount(minlength=len(shown) * 2 * graph.num_relations).view(len(shown), -1).argmax(1).tolist()
    common = sorted(set(role), key=lambda one: (-role.count(one), one))[: len(COLOURS) - 1]
    colour = dict(zip(common, COLOURS))
    roles = [f"{end} of {label}" for end in ("head", "tail") for label in graph.relations]
    legend = {colour[one]: roles[one] for one in common}
    dots = []
    named: list[tuple[float, float]] = []
    for rank, (index, (x, y), one) in enumerate(zip(shown.tolist(), flat.tolist(), role)):
        clear = rank < BALL_LABELS and all(abs(y - b) > 0.07 or abs(x - a) > 0.5 for a, b in named)
        named += [(x, y)] * clear
        dots.append(
            {"label": graph.entities[index], "x": x, "y": y, "colour": colour.get(one, COLOURS[-1]), "named": clear}
        )
    return {"dots": dots, "legend": legend | {COLOURS[-1]: "other"}}


def _samples(run: Run) -> list[dict[str, Any]]:
    """Held-out queries where there are any, each shown with the known answers left in and marked."""
    graph = run.graph
    triples = graph.triples("valid" if graph.valid.num_edges else "train")
    chosen = graph.frame(fixed_sample(triples, 500)).drop_duplicates("relation")
    return [
        {
            "head": head,
            "relation": relation,
            "rows": run.predict(head, relation, k=5, include_known=True).to_dict("records"),
        }
        for head, relation, _ in chosen.head(SAMPLE_QUERIES).to_numpy()
    ]


def render(run: Run) -> str:
    import jinja2

    metrics = run.metrics or {}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        run=run,
        splits={name: metrics[name] for name in ("valid", "test") if metrics.get(name)},
        notes=run.notes,
        charts=_charts(run.history),
        ball=_ball(run),
        samples=_samples(run),
    )
