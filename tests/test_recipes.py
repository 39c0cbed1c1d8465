"""The presets: the papers' against their printed values, and ours across devices."""

from dataclasses import replace

import pytest
import torch
from conftest import NAMES, make_graph

from pyg_kge import fit
from pyg_kge.recipes.registry import recipe_for

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
# Copied from the papers. A batch of 128 or 256 queries is 64 or 128 triples.
COPE = {"epochs": 500, "batch_size": 64, "loss": "bce", "optimizer": "adam", "schedule": "constant"}
COPE |= {"activation": "relu", "gates": False, "loop_bias": False, "dropout": 0, "variant": None}
RIQ = {"hidden_channels": 320, "layers": [3, 3, 6], "heads": 8, "optimizer": "adamax", "lr": 0.01}
RIQ |= {"batch_size": 128, "recovery_weight": 0.8, "regularization": 0.1}
RIQ |= {"normalize": False, "loop_bias": False, "shortcut": False, "ablation": None}
PRINTED = [
    ("cope", "codex-s", COPE | {"hidden_channels": 200, "lr": 1e-4, "negatives": 50}),
    ("cope", "codex-m", COPE | {"hidden_channels": 400, "lr": 3e-4, "negatives": 50}),
    ("cope", "nations", COPE | {"hidden_channels": 200, "lr": 1e-4, "negatives": 10}),
    (
        "riq-kgc",
        "wn18rr",
        RIQ | {"num_neighbors": 30, "neighbor_dropout": 0.5, "hop_sizes": [30, 100, 250]},
    ),
    (
        "riq-kgc",
        "fb15k-237",
        RIQ | {"num_neighbors": 40, "neighbor_dropout": 0.3, "hop_sizes": [50, 150, 500]},
    ),
    (
        "riq-kgc",
        "codex-m",
        RIQ | {"num_neighbors": 40, "neighbor_dropout": 0.3, "hop_sizes": [50, 150, 500]},
    ),
    (
        "riq-kgc",
        "codex-l",
        RIQ | {"num_neighbors": 20, "neighbor_dropout": 0.5, "hop_sizes": [30, 100, 250]},
    ),
]


@pytest.mark.parametrize(("name", "benchmark", "printed"), PRINTED)
def test_the_paper_preset_has_the_printed_values(name, benchmark, printed, example):
    recipe, graph = recipe_for(name), replace(example, name=benchmark)
    plan = recipe.plan(recipe.values(graph, "paper", CPU, {}), "paper", graph)
    values = recipe.default_arguments() | plan.flat()
    assert {key: values[key] for key in printed} == printed


def test_departures_name_the_papers_value(example):
    run = fit("cope", example, preset="paper", test=False, epochs=1, hidden_channels=8, gates=True)
    assert run.plan.departures == [
        "equation: gates=True (paper: False)",
        "recipe: epochs=1 (paper: 500)",
        "recipe: hidden_channels=8 (paper: 200)",
    ]


@pytest.mark.parametrize("num_nodes", [100, 5_000, 20_000, 50_000, 200_000])
@pytest.mark.parametrize("name", NAMES)
def test_a_preset_is_the_same_model_on_every_device(name, num_nodes, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    graph, recipe = make_graph(num_nodes, 1, train=[(0, 0, 1)] * 20_000), recipe_for(name)
    for preset in ("default",) if name == "riq-kgc" else ("default", "best"):
        on_cpu, on_gpu = (recipe.values(graph, preset, device, {}) for device in (CPU, CUDA))
        differing = {key for key in on_cpu | on_gpu if on_cpu.get(key) != on_gpu.get(key)}
        assert differing <= {"precision", "sparse"}  # How the same model is computed.
