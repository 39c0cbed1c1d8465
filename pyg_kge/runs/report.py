"""A run as one HTML page. Its pictures are inline SVG: labels stay text, and nothing is fetched."""

from pathlib import Path
from typing import Any

from ..data.triples import fixed_sample
from ..ranking import Predictor
from ..ranking.metrics import with_subsets
from ..recipes.settings import Plan
from . import figures

SAMPLE_QUERIES = 6


def _samples(run: Predictor) -> list[dict[str, Any]]:
    """Held-out queries where there are any, each with the known answers left in and marked."""
    graph = run.graph
    triples = graph.triples("valid" if graph.valid.num_edges else "train")
    sample = run.frame(fixed_sample(triples, 500))
    if "untrained" in sample:
        sample = sample[~sample["untrained"]]
    queries = sample.drop_duplicates("relation").head(SAMPLE_QUERIES)
    return [
        {
            "head": head,
            "relation": relation,
            "rows": run.predict(head, relation, k=5, include_known=True).to_dict("records"),
        }
        for head, relation in zip(queries["head"], queries["relation"])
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
        notes=notes,
        charts=figures.learning_curves(history),
        ball=figures.ball(run),
        samples=_samples(run),
    )
