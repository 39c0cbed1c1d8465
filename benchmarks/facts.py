"""Judging whole triples on CoDEx-S: classification, and each relation's likeliest new facts."""

import torch

from pyg_kge import Classifier, KnowledgeGraph, blend, inspect
from pyg_kge.data.triples import contains
from pyg_kge.ranking import Predictor

from . import accuracy
from .experiments import EXPERIMENTS, THREE
from .timing import RESULTS, add_result

PARTS = dict(zip(("cope", "complex", "paths"), EXPERIMENTS["blend/codex-s/blend"].parts))
TOP = 10


def held_out_among_top(run):
    """Returns how many of the relations' top rows are held-out facts, and of how many."""
    graph = run.graph
    held_out, found, rows = graph.key_set("valid", "test"), 0, 0
    splits = {"train": graph.triples("train")}
    predictor = Predictor(
        run.model, KnowledgeGraph.from_triples(graph.entities, graph.relations, splits)
    )
    for rel in graph.triples("valid", "test")[1].unique().tolist():
        top = predictor.predict(relation=graph.relations[rel], k=TOP)
        head, tail = graph.entity_index(top["head"]), graph.entity_index(top["tail"])
        found += int(contains(held_out, graph.keys((head, torch.full_like(head, rel), tail))).sum())
        rows += len(top)
    return found, rows


def measure(run):
    classifier, test = Classifier(run), run.graph.frame(run.graph.triples("test"))
    one_way = test[~test["relation"].isin(inspect(run.graph)["symmetric"])]
    turned_round = one_way.rename(columns={"head": "tail", "tail": "head"})
    found, rows = held_out_among_top(run)
    return {
        "accuracy": classifier.evaluate()["accuracy"],
        "reversed_accepted": float(classifier.classify(turned_round)["true"].mean()),
        "held_out_in_top": found,
        "top_rows": rows,
    }


def run(options):
    for seed in options.seeds or THREE:
        runs = {
            name: accuracy.train(EXPERIMENTS[experiment], seed, options.device, None)
            for name, experiment in PARTS.items()
        }
        runs["blend"] = blend(list(runs.values()), device=options.device)
        found = {name: measure(runs[name]) for name in ("cope", "complex", "blend")}
        print(f"seed {seed}: {found}", flush=True)
        add_result(options.out or RESULTS / "facts.json", str(seed), found)
