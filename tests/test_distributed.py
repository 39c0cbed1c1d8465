"""Two real processes on loopback."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
import torch.distributed as dist
from conftest import NAMES, same_weights, small
from torch.testing import assert_close

from pyg_kge import datasets, evaluate, fit, load
from pyg_kge.training.distributed import World
from pyg_kge.training.loop import Trainer

LONG = {"hidden_channels": 8, "epochs": 40, "lr": 3e-3}
QUIET = {"dropout": 0, "embedding_dropout": 0, "neighbor_dropout": 0, "source_noise": [0, 0, 0]}
QUIET |= {"route_dropout": 0, "num_neighbors": 80}  # All of them, so that none is drawn.


def gradients(run, world, size):
    trainer = Trainer(run.model.train(), run.graph, run.plan, world)
    run.model.zero_grad()
    trainer.backward([index[:size] for index in run.graph.triples("train")])
    return {
        name: p.grad.to_dense() for name, p in run.model.named_parameters() if p.grad is not None
    }


def check_every_model(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    graph, world = datasets.load("example"), World(rank, 2)
    cases = [(name, {}) for name in NAMES] + [
        ("cope", {"sparse": True}),
        ("complex", {"sparse": True, "negatives": 8}),
    ]
    for number, (name, settings) in enumerate(cases):
        quiet = (
            QUIET
            if name == "riq-kgc"
            else {"dropout": 0}
            if name.startswith("co") and name != "complex"
            else {}
        )
        options = {"epochs": 1, "precision": "float32", **small(name), **quiet, **settings}
        run = fit(name, graph, out=folder / str(number), **options)
        assert (
            run.metrics["world_size"] == 2
            and run.metrics["test"] == evaluate(run.model, graph).to_dict()
        )
        shared = evaluate(run.model, graph, batch_size=7, distributed=True)
        assert torch.equal(shared.ranks, evaluate(run.model, graph, batch_size=7).ranks)
        draws_at_random = "negatives" in settings or name == "pathnet"
        for size in () if draws_at_random else (1, 33):
            assert_close(
                gradients(run, world, size), gradients(run, World(), size), rtol=1e-3, atol=1e-5
            )
    fit("cope", graph, out=folder / "straight", **LONG)
    for overwrite in (False, True):
        blended = fit("blend", graph, out=folder / "blend", epochs=1, overwrite=overwrite)
        world.wait_for_all()
        assert same_weights(blended.model, load(folder / "blend").model)
        world.wait_for_all()
    run.model.node_emb.weight.data += rank
    with pytest.raises(RuntimeError, match="different weights"):
        world.check_same(run.model)


def torchrun(*arguments):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
    ]
    command += [
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        "--monitor-interval",
        "1",
    ]
    command += ["-m", "pyg_kge", "train", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_two_processes_match_one_and_survive_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(check_every_model, (tmp_path,), nprocs=2)

    out, deadline = tmp_path / "killed", time.monotonic() + 120
    job = torchrun("--out", out, "--epochs", 40, "--set", "hidden_channels=8", "--set", "lr=3e-3")
    while (
        not (out / "history.jsonl").exists() or (out / "history.jsonl").read_text().count("\n") < 5
    ):
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    second = next(
        child for child in psutil.Process(job.pid).children() if child.environ().get("RANK") == "1"
    )
    os.kill(second.pid, signal.SIGKILL)
    output = job.communicate(timeout=60)[0]
    assert (
        job.returncode
        and "Another process of this job has stopped. Continue with --resume." in output
    )
    assert not (out / "metrics.json").exists()

    output = (job := torchrun("--out", out, "--resume")).communicate(timeout=120)[0]
    assert job.returncode == 0 and output.count("Saved in") == 1
    run = load(out)
    assert same_weights(run.model, load(tmp_path / "straight").model)
    metrics = json.loads((out / "metrics.json").read_text())
    assert (
        metrics["world_size"] == 2 and metrics["test"] == evaluate(run.model, run.graph).to_dict()
    )
