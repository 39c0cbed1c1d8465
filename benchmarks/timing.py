"""Times contenders side by side."""

import gc
import json
import platform
import statistics
import threading
import time
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import torch

RESULTS = Path(__file__).parent / "results"


def add_result(path, name, found):
    results = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(results | {name: found}, indent=1) + "\n")


@dataclass
class Job:
    """Contenders at one task. Each is a function that does some work and returns how many units.

    A contender may be a dict of such functions by batch size, of which the fastest is kept.
    Each of ``ours`` is compared with every other contender.
    """

    name: str
    graph: str
    unit: str
    contenders: dict
    ours: tuple = ()
    checked: str = ""


def _speed(work, device):
    gc.collect()
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    units = work()
    wait()
    return units / (time.perf_counter() - began)


def peak_memory(work, device):
    """Returns the most bytes that ``work`` adds. On a CPU, that is sampled each millisecond."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    (thread := threading.Thread(target=watch)).start()
    try:
        work()
    finally:
        done.set()
        thread.join()
    return max(samples) - samples[0]


def measure(job, rounds, device):
    """Warms each contender up, picks its batch size, then times them in turn, ``rounds`` times."""
    chosen, results = {}, {}
    for name, work in job.contenders.items():
        options = work if isinstance(work, dict) else {None: work}
        memory = {size: peak_memory(option, device) for size, option in options.items()}
        size = (
            max(options, key=lambda size: _speed(options[size], device))
            if len(options) > 1
            else next(iter(options))
        )
        chosen[name], results[name] = (
            options[size],
            {"batch_size": size, "peak_mib": round(memory[size] / 2**20)},
        )
    speeds = [{name: _speed(work, device) for name, work in chosen.items()} for _ in range(rounds)]
    for name, result in results.items():
        own = [one[name] for one in speeds]
        result.update(median=statistics.median(own), low=min(own), high=max(own))
    ratios = [
        {
            "ours": ours,
            "theirs": theirs,
            "ratio": results[ours]["median"] / results[theirs]["median"],
        }
        for ours in job.ours
        for theirs in results
        if theirs not in job.ours
    ]
    return {
        "job": job.name,
        "graph": job.graph,
        "unit": job.unit,
        "checked": job.checked,
        "speeds": results,
        "ratios": ratios,
    }


def hardware(device):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    versions = {}
    for package in ("torch", "torch_geometric", "numba", "pykeen"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = None
    return {
        "cpu": next(
            (line.split(": ")[1] for line in lines if line.startswith("model name")),
            platform.processor(),
        ),
        "cores": psutil.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "versions": versions,
    }
