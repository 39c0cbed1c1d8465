"""Entities that training never saw: another graph altogether, and a few added to a run."""

import time

import numpy as np

from pyg_kge import KnowledgeGraph, blend, datasets, fit

from . import graphs
from .experiments import THREE
from .timing import RESULTS, add_result

WITHHELD, ASKED = 60, "CtD"


def inductive(options):
    """Trains on one of GraIL's graphs, and ranks the test triples of its counterpart."""
    for name in ("fb237-v1", "wn18rr-v1"):
        graph, other = datasets.load(name), datasets.load(f"{name}-ind")
        results = {"pathnet": [], "paths": [], "blend": []}
        for seed in options.seeds or THREE:
            choices = {"test": False, "device": options.device}
            runs = {m: fit(m, graph, seed=seed, **choices) for m in ("pathnet", "paths")}
            runs["blend"] = blend(list(runs.values()), **choices)
            for model, run in runs.items():
                found = run.on(other).evaluate().summary()
                results[model].append(found | {"seconds": run.metrics["seconds"]})
        for model, seeds in results.items():
            print(name, model, seeds, flush=True)
            add_result(options.out or RESULTS / "inductive.json", f"{name} {model}", seeds)


def withhold(graph, seed):
    """Returns the facts without some compounds, those compounds' other facts, and their ``CtD``."""
    facts = graph.frame(graph.triples())
    is_asked = facts["relation"] == ASKED
    others = facts[~is_asked]
    treating = np.unique(facts["head"][is_asked])
    described = treating[np.isin(treating, others[["head", "tail"]].to_numpy())]
    compounds = np.random.default_rng(seed).choice(described, WITHHELD, replace=False)
    is_new = facts["head"].isin(compounds) | facts["tail"].isin(compounds)
    return facts[~is_new], facts[is_new & ~is_asked], facts[is_new & is_asked]


def _retraining_graph(old, added):
    """The earlier run's splits, with the added facts in training."""
    splits = {name: old.frame(old.triples(name)).to_numpy() for name in ("train", "valid", "test")}
    splits["train"] = np.concatenate([splits["train"], added.to_numpy()])
    return KnowledgeGraph.read(splits, columns=(1, 2, 3), header=False)


def _summary(run, asked):
    metrics = run.evaluate(asked)
    return metrics.summary() | {"tail_mrr": metrics.by_side["tail"].mrr}


def extend_once(model, seed, device):
    earlier, added, asked = withhold(graphs.hetionet(), seed)
    run = fit(model, KnowledgeGraph.read(earlier), test=False, device=device)
    began = time.perf_counter()
    extended = run.extend(added)
    seconds = time.perf_counter() - began
    retrained = fit(model, _retraining_graph(run.graph, added), test=False, device=device)
    return {
        "extended": _summary(extended, asked),
        "retrained": _summary(retrained, asked),
        "seconds": seconds,
        "retraining_seconds": retrained.metrics["seconds"],
        "validation_before": run.metrics["valid"]["mrr"],
        "validation_after": extended.evaluate("valid").mrr,
    }


def extending(options):
    """Withholds compounds from Hetionet, adds them back, and asks what they treat."""
    for model in options.only or ("cope",):
        seeds = [extend_once(model, seed, options.device) for seed in options.seeds or THREE]
        print(model, seeds, flush=True)
        add_result(options.out or RESULTS / "extending.json", model, seeds)
