"""The jobs with no peer to race, each on a small and a large graph, reported in seconds."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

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
from pyg_kge.data import splitting
from pyg_kge.runs.tensor_files import write_tensors

from .jobs import DIMENSION, counting, through_fit
from .timing import Job


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pyg_kge", *map(str, arguments)], check=True, capture_output=True
    )


def everyday(setup):
    for graph in setup.graphs("umls", "codex-m"):
        with tempfile.TemporaryDirectory() as name:
            yield from _jobs(setup, graph, Path(name))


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
    work = {
        "read and split a CSV": partial(KnowledgeGraph.read, folder / "facts.csv"),
        "split": partial(
            splitting.split, graph.triples(), graph.entities, graph.relations, (500, 500), 0
        ),
        "inspect": partial(inspect, graph),
        "build RiQ-KGC, paper's neighbourhoods": partial(RiQKGC, *sizes, 32, *edges),
        "mine path rules": partial(Paths, *sizes, *edges),
        "save weights": partial(write_tensors, folder / "weights", run.model.state_dict()),
        "load a run": partial(load, folder / "run"),
        "predict 1,000 queries": partial(run.predict_many, queries),
        "predict a whole relation": partial(run.predict, relation=relation),
        "fit a classifier": partial(Classifier, run),
        "export Parquet": partial(run.export, folder / "e.parquet", overwrite=True),
        "export TSV": partial(run.export, folder / "e.tsv", overwrite=True),
        "report": partial(run.report, folder / "report.html", overwrite=True),
        "`pyg-kge --help`": partial(command, "--help"),
    }
    if not setup.quick:
        work["`pyg-kge predict`, cold"] = partial(
            command, "predict", folder / "run", "--head", head, "--relation", relation
        )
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
        parts = [
            fit(name, graph, epochs=1, test=False, device=setup.device)
            for name in ("cope", "complex", "paths")
        ]
        units, whole = 2 * graph.test.num_edges, blend(parts, test=False, device=setup.device)
        contenders = {
            "blend": counting(units, partial(evaluate, whole.model, graph)),
            "its parts, one by one": counting(
                units, lambda parts=parts, graph=graph: [evaluate(p.model, graph) for p in parts]
            ),
        }
        yield Job("filtered ranking, blend", graph.name, "queries", contenders, ("blend",))
