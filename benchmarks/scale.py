"""Large generated graphs. Each step has a process, and so a peak memory, of its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from torch_geometric.data import Data

from pyg_kge import KnowledgeGraph, RiQKGC, datasets, evaluate, fit
from pyg_kge.data.triples import select, with_inverses
from pyg_kge.nn import Scorer
from pyg_kge.nn.query import IndexQuery

from . import peers
from .timing import RESULTS, add_result, hardware, peak_memory

FOLDER = Path("runs", "generated")
RELATIONS, COMMUNITY = 20, 2000


def generate(nodes, count):
    """Writes a graph with hubs and something to learn, and returns its path.

    Entities come in communities. Nine tails in ten are among the favourites of the head's
    community for the relation; the tenth is a hub of the whole graph. Both have heavy tails.
    """
    path = FOLDER / f"{nodes}-{count}.tsv"
    if not path.exists():
        chance = np.random.default_rng(0)
        head, rel = np.arange(count) % nodes, chance.integers(RELATIONS, size=count)
        local, hub = (
            (size ** chance.random(count) ** power).astype(np.int64) - 1
            for size, power in ((COMMUNITY, 2), (nodes, 1))
        )
        local = head // COMMUNITY * COMMUNITY + (local + rel % 4 * (COMMUNITY // 4)) % COMMUNITY
        tail = np.where(chance.random(count) < 0.9, local, hub * 7919) % nodes
        FOLDER.mkdir(parents=True, exist_ok=True)
        pyarrow.csv.write_csv(
            pa.table({"head": head, "relation": rel, "tail": tail}),
            path,
            pyarrow.csv.WriteOptions(delimiter="\t"),
        )
    return path


class Popularity(Scorer):
    """Ranks entities by how often they answer the relation, whatever the query's entity."""

    def __init__(self, graph):
        super().__init__(graph.num_nodes, graph.num_relations)
        _, rel, tail = with_inverses(*graph.triples("train"), graph.num_relations)
        counts = torch.zeros(2 * graph.num_relations, graph.num_nodes)
        self.counts = torch.nn.Parameter(counts.index_put_((rel, tail), torch.ones(1), True), False)

    def encode(self, head, rel, target=None):
        return IndexQuery(head, rel)

    def score(self, query, candidates=slice(None)):
        return self.counts[:, candidates][query.rel]


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def reading(path, device):
    graph, seconds = timed(lambda: KnowledgeGraph.read(path))
    return {"entities": graph.num_nodes, "triples": len(graph.triples()[0]), "seconds": seconds}


def neighbourhoods(source, device):
    graph = datasets.load(source) if isinstance(source, str) else KnowledgeGraph.read(source)
    edges = graph.train.edge_index, graph.train.edge_type
    seconds = timed(lambda: RiQKGC(graph.num_nodes, graph.num_relations, 8, *edges))[1]
    return {"entities": graph.num_nodes, "triples": graph.train.num_edges, "seconds": seconds}


def training(path, device):
    """Trains CoPE at d 64, saving as it goes. Then ranks 1,000 test triples, and times PyKEEN."""
    graph = KnowledgeGraph.read(path)
    run, seconds = timed(
        lambda: fit(
            "cope",
            graph,
            out=path.with_suffix(""),
            overwrite=True,
            test=False,
            device=device,
            hidden_channels=64,
        )
    )
    found = {
        "entities": graph.num_nodes,
        "triples": graph.train.num_edges,
        "seconds": seconds,
        "epochs": len(run.history),
    }
    found["triples_a_second"] = len(run.history) * graph.train.num_edges / run.metrics["seconds"]
    found["valid_mrr"], found["peak_gib"] = run.metrics["valid"]["mrr"], peak_gib()
    part = KnowledgeGraph.from_triples(
        graph.entities,
        graph.relations,
        {"train": select(graph.triples("test"), slice(None, None, 10))},
    )
    sample = replace(graph, test=part.train)
    results, ranking = [], partial(evaluate, run.model, sample)
    added, found["ranking_seconds"] = timed(
        partial(peak_memory, lambda rank=ranking: results.append(rank()), device)
    )
    found["test_mrr"] = results[0].mrr
    popular = Popularity(graph)
    found["popularity_mrr"] = evaluate(popular, sample).mrr
    found["ranking_added_gib"], settings = added / 2**30, run.plan.settings
    del run, ranking, popular
    if peers.INSTALLED:
        # Its negatives are per triple, so it gets the paper's 50, and the same batch size.
        peer, triples = (
            peers.model("MuRE", graph, 64, device),
            select(graph.triples("train"), slice(8 * settings.batch_size)),
        )
        work = peers.trainer(peer, graph, triples, settings.batch_size, 50)
        work()
        count, seconds = timed(work)
        found["pykeen_triples_a_second"] = count / seconds
    return found


def hub(edges, device):
    """One epoch of the path model, with its evaluation, on a graph with one hub."""
    leaves = torch.arange(1, edges + 1)
    others = torch.randint(1, edges + 1, (edges,), generator=torch.Generator().manual_seed(0))
    edge_index = torch.stack([torch.cat([leaves, leaves]), torch.cat([leaves * 0, others])])
    graph = KnowledgeGraph.from_pyg(
        Data(edge_index=edge_index, edge_type=torch.arange(2 * edges) // edges)
    )
    seconds = timed(lambda: fit("paths", graph, device=device, epochs=1))[1]
    return {"entities": graph.num_nodes, "triples": 2 * edges, "seconds": seconds}


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _measured(step, source, device, threads):
    torch.set_num_threads(threads)
    found = step(source, device)
    return {"peak_gib": peak_gib(), **found, "hardware": hardware(device)}


STEPS = {
    "read-10m": (reading, (1_000_000, 10_000_000)),
    "neighbourhoods-fb15k-237": (neighbourhoods, "fb15k-237"),
    "neighbourhoods-10x": (neighbourhoods, (145_410, 2_741_150)),
    "paths-hub-20k": (hub, 20_000),
    "paths-hub-200k": (hub, 200_000),
    "train-200k": (training, (200_000, 2_000_000)),
    "train-2m": (training, (2_000_000, 20_000_000)),
}


def run(options):
    path = options.out or RESULTS / "scale.json"
    for name in options.only or STEPS:
        step, source = STEPS[name]
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
        ) as pool:
            source = (
                pool.submit(generate, *source).result() if isinstance(source, tuple) else source
            )
            found = pool.submit(
                _measured, step, source, torch.device(options.device), torch.get_num_threads()
            ).result()
        print(name, found, flush=True)
        add_result(path, name, found)
