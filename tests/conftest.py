import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyg_kge import KnowledgeGraph, cli, datasets, fit

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "inputs"
DRUGS = ROOT / "examples" / "drug_facts.csv"
ROLES = ["head", "relation", "tail"]
RUN_FILES = {
    "run.json",
    "labels.json",
    "graph.safetensors",
    "model.safetensors",
    "history.jsonl",
    "metrics.json",
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
ROWS = [line.split("\t") for line in (INPUTS / "clean.tsv").read_text().splitlines()]
CLEAN = set(map(tuple, ROWS))
TINY_RIQ = {"layers": [1, 1, 2], "heads": 2, "num_neighbors": 4, "hop_sizes": [4, 6, 8]}
TINY_PATHNET = {"hidden_channels": 8, "num_layers": 3, "num_senders": 6, "edge_budget": 30}
NAMES = ["cope", "coee", "riq-kgc", "transe", "distmult", "complex", "rotate", "paths", "pathnet"]

# Tests run side by side, and their tensors are small.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def example():
    return datasets.load("example")


@pytest.fixture(scope="session")
def cope_run(example, tmp_path_factory):
    return fit(
        "cope", example, out=tmp_path_factory.mktemp("cope"), epochs=30, hidden_channels=32, lr=0.02
    )


@pytest.fixture(scope="session")
def umls():
    pykeen = pytest.importorskip("pykeen")
    folder = Path(pykeen.__file__).parent / "datasets" / "umls"
    return KnowledgeGraph.read(folder)


@pytest.fixture(scope="session")
def drugs():
    return KnowledgeGraph.read(DRUGS)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="facts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command line in a new folder. Returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["pyg-kge", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        output = capsys.readouterr()
        assert stop.value.code == code, output.err
        if code:
            return output.err
        return json.loads(output.out) if "--json" in arguments else output.out

    return call


@pytest.fixture
def as_accelerator(monkeypatch):
    """Gives a function after which a CPU takes every branch that a GPU would."""
    return lambda: monkeypatch.setattr("pyg_kge.kernels.devices.HOST_TYPES", ())


@pytest.fixture(params=["host", "accelerator"])
def either_branch(request, as_accelerator):
    if request.param == "accelerator":
        as_accelerator()


def small(name):
    """Settings that make a named model train in a moment."""
    if name == "paths":
        return {}
    if name == "pathnet":
        return TINY_PATHNET | {"batch_size": 128}
    if name in ("cope", "coee"):  # With a rate given, only one recipe is trained.
        return {"hidden_channels": 16, "lr": 3e-3}
    return {"hidden_channels": 16, **(TINY_RIQ if name == "riq-kgc" else {})}


def make_graph(num_nodes, num_relations, **splits):
    triples = {name: tuple(torch.tensor(rows).T.contiguous()) for name, rows in splits.items()}
    return KnowledgeGraph.from_triples(
        [f"e{i}" for i in range(num_nodes)], [f"r{i}" for i in range(num_relations)], triples
    )


def facts(graph, *splits):
    return set(map(tuple, graph.frame(graph.triples(*splits)).to_numpy()))


def rows(frame):
    return list(map(tuple, frame[ROLES].to_numpy()))


def same_weights(first, second):
    a, b = first.state_dict(), second.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
