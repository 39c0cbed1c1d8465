"""The first minutes of RiQ-KGC's paper recipes, which shows that they start, resume and learn without a GPU."""

import tempfile
from pathlib import Path

import torch

from pyg_kge.data.triples import fixed_sample
from pyg_kge.ranking.evaluation import rank_triples
from pyg_kge.training import storage

from . import accuracy
from .experiments import EXPERIMENTS
from .timing import RESULTS, add_result, hardware

GRAPHS = ("wn18rr", "codex-m", "fb15k-237")
VALIDATION_TRIPLES = 500
# Any budget allows one step.
ONE_STEP = 1e-9


def sitting(graph_name, root, device, minutes):
    """Resumes the experiment for some minutes, and ranks a fixed sample of validation triples."""
    run = accuracy.train(EXPERIMENTS[f"riq-paper/{graph_name}/paper"], 0, device, minutes, root)
    sample = fixed_sample(run.graph.triples("valid"), VALIDATION_TRIPLES)
    metrics = rank_triples(run.model, run.graph, sample, run.known)
    progress = storage.read_tensors(run.path / storage.CHECKPOINT)[1]
    return {"seconds": progress["seconds"], "steps": progress["step"], "mrr": metrics.mrr, "rank": metrics.mean_rank}


def run(options):
    path, minutes = options.out or RESULTS / "starts.json", options.minutes or 5
    for name in options.only or GRAPHS:
        with tempfile.TemporaryDirectory() as root:
            sittings = [sitting(name, Path(root), options.device, budget) for budget in (ONE_STEP, minutes, minutes)]
        print(name, *sittings, sep="\n", flush=True)
        found = {"sittings": sittings, "hardware": hardware(torch.device(options.device))}
        add_result(path, name, found)
