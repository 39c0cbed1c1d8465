"""The jobs with no peer to race, each on a small and a large graph, reported in seconds."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from pyg_kge import (
    Classifier,
    CoEE,
    CoPE,
    KnowledgeGraph,
    Paths,
    RiQKGC,
    blend,
    evaluate,
    fit,
    inspect,
    load,
)
from pyg_kge.recipes.blend import blend_parts
from pyg_kge.runs.tensor_files import write_tensors

from .jobs import DIMENSION, counting, through_fit
from .timing import Job


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def command(*arguments):
    python("-m", "pyg_kge", *arguments)


def everyday(setup):
    for graph in setup.graphs("umls", "codex-m"):
        with tempfile.TemporaryDirectory() as name:
            yield from _jobs(setup, graph, Path(name))


def _write_inputs(graph, frame, folder):
    names = [f"name of {label}" for label in graph.entities]
    entities = pd.DataFrame({"id": graph.entities, "name": names, "type": "thing"})
    entities.to_csv(folder / "entities.csv", index=False)
    frame.sample(1000, random_state=0).to_csv(folder / "some.csv", index=False)
    copied = frame[frame["head"].isin(frame["head"].drop_duplicates().sample(20, random_state=0))]
    copied.assign(head="new " + copied["head"]).to_csv(folder / "new.csv", index=False)


def _commands(folder, head, relation):
    run, network, query = (
        folder / "run",
        folder / "network",
        ("--head", head, "--relation", relation),
    )
    return {
        "predict": ("predict", run, *query),
        "predict --explain": ("predict", network, *query, "--explain"),
        "evaluate --triples": ("evaluate", run, "--triples", folder / "some.csv"),
        "extend": ("extend", run, folder / "new.csv", "--out", folder / "next", "--overwrite"),
    }


def _jobs(setup, graph, folder):
    sizes, edges = (
        (graph.num_nodes, graph.num_relations),
        (graph.train.edge_index, graph.train.edge_type),
    )
    frame = graph.frame(graph.triples())
    frame.to_csv(folder / "facts.csv", index=False)
    run = fit("cope", graph, out=folder / "run", epochs=1, test=False, device=setup.device)
    queries, (head, relation, _) = (
        frame.sample(1000, random_state=0).assign(tail="?"),
        frame.iloc[0],
    )
    brief = {"epochs": 1, "epoch_size": 640, "test": False, "device": setup.device}
    network = fit("pathnet", graph, out=folder / "network", **brief)
    pairs = frame.sample(100, random_state=0).assign(relation="?")
    _write_inputs(graph, frame, folder)
    work = {
        "read and split a CSV": partial(KnowledgeGraph.read, folder / "facts.csv"),
        "inspect": partial(inspect, graph),
        "build RiQ-KGC, paper's neighbourhoods": partial(RiQKGC, *sizes, 32, *edges),
        "mine path rules": partial(Paths, *sizes, *edges),
        "save weights": partial(write_tensors, folder / "weights", run.model.state_dict()),
        "load a run": partial(load, folder / "run"),
        "predict 1,000 queries": partial(run.predict_many, queries),
        "predict a whole relation": partial(run.predict, relation=relation),
        "predict once": partial(run.predict, head, relation),
        "find the nearest": partial(run.nearest, head),
        "rank the relations of 100 pairs": partial(run.predict_many, pairs),
        "read an entity table": partial(graph.with_entity_table, folder / "entities.csv"),
        "evaluate a file of 1,000 triples": partial(run.evaluate, folder / "some.csv"),
        "extend by 20 entities": partial(run.extend, folder / "new.csv"),
        "PathNet: load a run": partial(load, folder / "network"),
        "PathNet: predict once": partial(network.predict, head, relation),
        "PathNet: explain 10 answers": partial(network.predict, head, relation, explain=True),
        "PathNet: predict 1,000 queries": partial(network.predict_many, queries),
        "PathNet: extend by 20 entities": partial(network.extend, folder / "new.csv"),
        "PathNet: move to another graph": partial(network.on, graph),
        "fit a classifier": partial(Classifier, run),
        "export Parquet": partial(run.export, folder / "e.parquet", overwrite=True),
        "export TSV": partial(run.export, folder / "e.tsv", overwrite=True),
        "report": partial(run.report, folder / "report.html", overwrite=True),
        "`pyg-kge --help`": partial(command, "--help"),
    }
    if not setup.quick:
        work["import PyG, and nothing else"] = partial(python, "-c", "import torch_geometric")
        for name, arguments in _commands(folder, head, relation).items():
            work[f"`pyg-kge {name}`, cold"] = partial(command, *arguments)
        triples, few = setup.sample(graph, "train", 4096), setup.sample(graph, "test", 500)
        part = KnowledgeGraph.from_triples(
            graph.entities, graph.relations, {"train": triples, "test": few}
        )
        for label, variant in {
            "CoPE": None,
            "CoEE": "E",
            "CoPE-A": "A",
            "CoPE-C": "C",
            "CoPE-M": "M",
        }.items():
            name, options = ("coee", {}) if variant == "E" else ("cope", {"variant": variant})
            model = (CoEE if variant == "E" else CoPE)(*sizes, DIMENSION, **options).to(
                setup.device
            )
            work[f"{label}: rank 1,000 queries"] = partial(evaluate, model, part)
            options |= {"preset": "paper", "sparse": graph.num_nodes > 10_000}
            work[f"{label}: 64 paper steps"] = through_fit(name, graph, triples, setup, **options)
    yield Job(
        "everyday", graph.name, "calls", {name: counting(1, one) for name, one in work.items()}
    )


def blended_ranking(setup):
    for graph in setup.graphs("codex-s"):
        brief = {"epochs": 1, "epoch_size": 10_000, "test": False, "device": setup.device}
        parts = [fit(name, graph, **brief) for name in blend_parts(graph)]
        units, whole = 2 * graph.test.num_edges, blend(parts, test=False, device=setup.device)
        contenders = {
            "blend": counting(units, partial(evaluate, whole.model, graph)),
            "its parts, one by one": counting(
                units, lambda parts=parts, graph=graph: [evaluate(p.model, graph) for p in parts]
            ),
        }
        yield Job("filtered ranking, blend", graph.name, "queries", contenders, ("blend",))
