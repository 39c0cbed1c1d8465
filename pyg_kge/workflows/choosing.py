"""Lets validation choose between a preset and its alternatives.

Each is trained to its end, since a shorter trial would favour whichever learns fastest.
"""

from typing import Any, NamedTuple

from ..data import KnowledgeGraph
from ..recipes import Recipe
from ..training.display import progress_bar
from ..training.progress import Checkpoint
from .job import Job


class Choice(NamedTuple):
    values: dict[str, Any]
    trained: Checkpoint | None = None  # If there was a trial.

    @property
    def mrr(self) -> float:
        return (self.trained and self.trained.progress.best_mrr) or 0.0


def _trial(job: Job, recipe: Recipe, graph: KnowledgeGraph, values: dict[str, Any]) -> Choice:
    plan = recipe.plan(values, "default", graph)
    trainer = job.trainer(job.build(recipe, plan, graph), graph, plan)
    wanted = job.progress if job.world.is_first else False
    try:
        with progress_bar(f"{recipe.name}, trying a recipe:", wanted) as show:
            status = trainer.train(None, show)
    except FloatingPointError:
        return Choice(values)
    if status == "diverged":
        return Choice(values)
    return Choice(values, Checkpoint(trainer.progress, trainer.best, trainer.best, {}))


def choose(
    job: Job, recipe: Recipe, graph: KnowledgeGraph, preset: str, given: dict[str, Any]
) -> Choice:
    """Returns a preset's values. Giving any that an alternative changes rules that one out."""
    values = recipe.values(graph, preset, job.device, given)
    if preset == "paper" or not graph.valid.num_edges:
        return Choice(values)
    own = recipe.values(graph, preset, job.device, {})
    fixed, options = {*given, *recipe.inapplicable(given)}, [values]
    for alternative in recipe.alternatives(graph, preset == "best"):
        changes = {name: x for name, x in alternative.items() if name in own and x != own[name]}
        if not fixed & changes.keys():
            options.append(values | changes)
    if len(options) == 1:
        return Choice(values)

    trials = [_trial(job, recipe, graph, option) for option in options]
    best = max(trials, key=lambda trial: trial.mrr)
    if job.minutes or job.callbacks:  # Those belong to the run itself, so it is trained again.
        return Choice(best.values)
    if best.trained:
        best.trained.progress.seconds = sum(x.trained.progress.seconds for x in trials if x.trained)
    return best
