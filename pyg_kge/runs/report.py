"""A run as one HTML page. Its pictures are inline SVG: labels stay text, and nothing is fetched."""

from pathlib import Path
from typing import Any

from ..ranking import Predictor
from ..ranking.metrics import table_row, with_subsets
from ..ranking.samples import sample_queries
from ..recipes.settings import Plan
from . import figures

SAMPLE_QUERIES = 6


def _samples(run: Predictor) -> list[dict[str, Any]]:
    """New facts, for queries that the graph has few answers to or none."""
    answers = run.predict_many(sample_queries(run.graph, SAMPLE_QUERIES), k=5)
    head, tail = ("head_name", "tail_name") if run.graph.names else ("head", "tail")
    return [
        {
            "head": rows[head].iloc[0],
            "relation": rows["relation"].iloc[0],
            "answers": list(zip(rows[tail], rows["score"])),
        }
        for _, rows in answers.groupby("query")
    ]


def render(
    run: Predictor,
    plan: Plan,
    history: list[dict[str, Any]],
    metrics: dict[str, Any],
    notes: list[str],
) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    splits = {name: metrics[name] for name in ("valid", "test") if metrics.get(name)}
    return template.render(
        graph=run.graph,
        plan=plan,
        plans=plan.parts or [plan],
        splits=splits,
        totals=with_subsets(splits),
        table_row=table_row,
        notes=notes,
        charts=figures.learning_curves(history),
        ball=figures.ball(run),
        samples=_samples(run),
    )
