"""``python -m benchmarks``: speed by default, or one of the other commands."""

import argparse
from pathlib import Path

import torch

from . import (
    accuracy,
    facts,
    leaks,
    memorizing,
    new_entities,
    relations,
    render,
    scale,
    speed,
    vectors,
)

COMMANDS = {
    "speed": speed.run,
    "gpu": speed.run_on_gpu,
    "accuracy": accuracy.run,
    "facts": facts.run,
    "scale": scale.run,
    "leaks": leaks.run,
    "memorizing": memorizing.run,
    "relations": relations.run,
    "inductive": new_entities.inductive,
    "extending": new_entities.extending,
    "vectors": vectors.run,
    "render": render.run,
}
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("command", nargs="?", default="speed", choices=COMMANDS)
parser.add_argument(
    "--only",
    nargs="+",
    help=f"speed: some of {', '.join(speed.GROUPS)}; accuracy: name patterns; scale: steps; "
    "extending and vectors: models",
)
parser.add_argument("--device", default="cpu")
parser.add_argument("--threads", type=int)
parser.add_argument("--quick", action="store_true", help="speed: CoDEx-S only, written to runs/")
parser.add_argument("--rounds", type=int, default=3, help="speed: timings of each contender")
parser.add_argument("--out", type=Path, help="the JSON file, if not the one in benchmarks/results")
parser.add_argument("--seeds", type=int, nargs="+", help="accuracy: not the experiment's own")
parser.add_argument("--minutes", type=float, help="accuracy: a budget for each run; gpu: for all")
parser.add_argument("--list", action="store_true", help="accuracy: name the experiments and stop")

if __name__ == "__main__":
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    COMMANDS[options.command](options)
