"""Which relation links two entities: each model's default, beside counting."""

from . import accuracy
from .experiments import EXPERIMENTS, THREE, Experiment
from .timing import RESULTS, add_result

RUNS = (
    EXPERIMENTS["cope/codex-s/extended-default"],
    EXPERIMENTS["classic/codex-s/complex"],
    Experiment("relations", "umls", "cope", "cope"),
    Experiment("relations", "umls", "complex", "complex"),
)


def run(options):
    for experiment in RUNS:
        seeds = []
        for seed in options.seeds or THREE:
            metrics = accuracy.train(experiment, seed, options.device, None).evaluate(
                side="relation"
            )
            counting = float((metrics.popularity_ranks == 1).double().mean())
            seeds.append(metrics.summary() | {"popularity_hits@1": counting})
        name = f"{experiment.graph} {experiment.model}"
        print(name, seeds, flush=True)
        add_result(options.out or RESULTS / "relations.json", name, seeds)
