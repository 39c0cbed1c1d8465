"""Runs the speed jobs, and saves the results after each."""

import json
import subprocess
import sys
from pathlib import Path

import torch

from pyg_kge.files import write_text

from . import everyday, peers, ranking, render, training
from .jobs import Setup
from .timing import RESULTS, hardware, measure

GROUPS = {
    "capture": training.capture,
    "cope": training.cope,
    "riq-kgc-fit": training.riq_kgc_fit,
    "complex": training.complex_softmax,
    "riq-kgc": training.riq_kgc_step,
    "pathnet": training.pathnet,
    "ranking": ranking.ranking,
    "riq-kgc-ranking": ranking.riq_kgc_ranking,
    "prediction": ranking.one_prediction,
    "blend": everyday.blended_ranking,
    "everyday": everyday.everyday,
}
CPU_GROUPS = [name for name in GROUPS if name not in ("capture", "riq-kgc-fit")]
GPU_GROUPS = [name for name in GROUPS if name not in ("blend", "everyday")]
GPU_MINUTES = 7.75


def _default_path(setup):
    if setup.quick:
        return Path("runs", "speed-quick.json")
    return RESULTS / (
        "speed-cuda.json" if setup.on_gpu else f"speed-cpu-{torch.get_num_threads()}.json"
    )


def _show(job, found):
    print(f"{job.name} on {job.graph}, {job.unit} a second")
    for name, speed in found["speeds"].items():
        print(f"  {speed['median']:12,.1f}  {name}")
    for one in found["ratios"]:
        print(f"  {render.number(one['ratio'])}x: {one['ours']} over {one['theirs']}")
    sys.stdout.flush()


def run(options):
    setup = Setup(torch.device(options.device), options.quick)
    if not peers.INSTALLED:
        print("PyKEEN is not installed, so it is skipped.")
    path = options.out or _default_path(setup)
    path.parent.mkdir(exist_ok=True)
    groups = json.loads(path.read_text())["groups"] if options.only and path.exists() else {}
    for name in options.only or (GPU_GROUPS if setup.on_gpu else CPU_GROUPS):
        groups[name] = []
        for job in GROUPS[name](setup):
            groups[name].append(measure(job, 2 if options.quick else options.rounds, setup.device))
            _show(job, groups[name][-1])
            results = {"hardware": hardware(setup.device), "groups": groups}
            write_text(path, json.dumps(results, indent=1) + "\n")


def run_for(minutes, arguments):
    """Runs the jobs in a process of their own, which is stopped when the time is up."""
    command = [sys.executable, "-m", "benchmarks", "speed", *map(str, arguments)]
    try:
        subprocess.run(command, check=True, timeout=60 * minutes)
    except subprocess.TimeoutExpired:
        print("The time is up. The finished jobs are saved; run the other groups with --only.")


def run_on_gpu(options):
    if not torch.cuda.is_available():
        sys.exit("No CUDA device is available.")
    arguments = ["--device", "cuda", "--rounds", options.rounds]
    if options.out:
        arguments += ["--out", options.out]
    if options.only:
        arguments += ["--only", *options.only]
    run_for(options.minutes or GPU_MINUTES, arguments)
