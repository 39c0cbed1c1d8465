"""``python -m benchmarks``: speed by default; also accuracy, starts, scale, leaks, gpu and render."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch

from . import accuracy, everyday, leaks, peers, render, scale, speed, starts
from .timing import RESULTS, hardware, measure

GROUPS = speed.GROUPS | {"blend": everyday.blended_ranking, "everyday": everyday.everyday}


def run_speed(options):
    setup = speed.Setup(torch.device(options.device), options.quick)
    if not peers.INSTALLED:
        print("PyKEEN is not installed, so it is skipped.")
    name = f"speed-{setup.device.type}" + f"-{torch.get_num_threads()}" * (setup.device.type == "cpu")
    path = options.out or (Path("runs", "speed-quick.json") if options.quick else RESULTS / f"{name}.json")
    groups = json.loads(path.read_text())["groups"] if options.only and path.exists() else {}
    for group in options.only or GROUPS:
        groups[group] = []
        for job in GROUPS[group](setup):
            groups[group].append(found := measure(job, 2 if options.quick else options.rounds, setup.device))
            print(f"{job.name} on {job.graph}, {job.unit} a second")
            print(*(f"  {one['median']:12,.1f}  {name}" for name, one in found["speeds"].items()), sep="\n")
            print(
                *(f"  {render.verdict(one)}: {one['ours']} over {one['theirs']}" for one in found["ratios"]),
                sep="\n",
                flush=True,
            )
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"hardware": hardware(setup.device), "groups": groups}, indent=1) + "\n")


def run_gpu(options):
    if not torch.cuda.is_available():
        sys.exit("No CUDA device is available.")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "cuda"], check=True)
    options.device, options.only = "cuda", options.only or list(speed.GROUPS)
    run_speed(options)


COMMANDS = {
    "speed": run_speed,
    "gpu": run_gpu,
    "accuracy": accuracy.run,
    "starts": starts.run,
    "scale": scale.run,
    "leaks": leaks.run,
    "render": render.run,
}
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("command", nargs="?", default="speed", choices=COMMANDS)
parser.add_argument(
    "--only",
    nargs="+",
    help=f"speed: some of {', '.join(GROUPS)}; accuracy: name patterns; starts: graphs; scale: steps",
)
parser.add_argument("--device", default="cpu")
parser.add_argument("--threads", type=int)
parser.add_argument("--quick", action="store_true", help="speed: CoDEx-S only, written to runs/")
parser.add_argument("--rounds", type=int, default=3, help="speed: timings of each contender")
parser.add_argument("--out", type=Path, help="the JSON file, if not the one under benchmarks/results")
parser.add_argument("--seeds", type=int, nargs="+", help="accuracy: these seeds, not the experiment's own")
parser.add_argument(
    "--minutes", type=float, help="accuracy: pause each run after this long; repeat to resume. starts: a sitting"
)
parser.add_argument("--list", action="store_true", help="accuracy: name the experiments and stop")

if __name__ == "__main__":
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    COMMANDS[options.command](options)
