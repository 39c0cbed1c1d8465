"""The presets: the papers' against their printed values, and ours across devices."""

from dataclasses import replace

import pytest
import torch
from conftest import NAMES, make_graph, same_weights

from pyg_kge import fit, load, nn
from pyg_kge.recipes import Recipe
from pyg_kge.recipes.registry import RECIPES, recipe_for

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
# Copied from the papers. CoPE's batch of 128 counts queries, and RiQ-KGC's of 256 triples.
COPE = {"epochs": 500, "batch_size": 64, "loss": "bce", "optimizer": "adam", "schedule": "constant"}
COPE |= {"activation": "relu", "gates": False, "loop_bias": False, "dropout": 0, "variant": None}
RIQ = {"hidden_channels": 320, "layers": [3, 3, 6], "heads": 8, "optimizer": "adamax", "lr": 0.01}
RIQ |= {"batch_size": 256, "recovery_weight": 0.8, "regularization": 0.1}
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


def test_the_best_riq_kgc_on_a_gpu_is_the_papers_model_for_about_an_hour(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    graph, recipe = make_graph(5_000, 1, train=[(0, 0, 1)] * 256_000), recipe_for("riq-kgc")
    plan = recipe.plan(recipe.values(graph, "best", CUDA, {}), "best", graph)
    assert not [line for line in plan.departures if line.startswith("equation")]
    assert (plan.arguments["hidden_channels"], plan.settings.optimizer) == (320, "adam")
    assert plan.settings.epochs * 256_000 / plan.settings.batch_size == 100_000


def test_cope_follows_how_much_is_known_of_each_entity():
    chain = [(i, 0, i + 1) for i in range(1999)]
    hubs = [(i, 0, i % 10) for i in range(2000)] + [(i, 0, 10 + i % 7) for i in range(2000)]
    recipe = recipe_for("cope")
    for triples, loss in ((chain, "bce"), (hubs, "softmax")):
        graph = make_graph(2000, 1, train=triples)
        assert recipe.values(graph, "default", CPU, {})["loss"] == loss
        plan = recipe.plan(recipe.values(graph, "default", CPU, {"negatives": None}), "", graph)
        assert plan.settings.objective.loss == "softmax"


def test_the_network_has_a_prior_only_where_relations_have_few_triples():
    for num_relations, prior in ((2, False), (100, True)):
        triples = [(i, i % num_relations, i + 1) for i in range(1999)]
        graph = make_graph(2000, num_relations, train=triples)
        values = recipe_for("pathnet").values(graph, "default", CPU, {})
        assert values["popularity_prior"] is prior


class Choosy(Recipe):
    def preset(self, graph, best, device):
        return {"hidden_channels": 8, "epochs": 6, "lr": 1e-6}

    def alternatives(self, graph, best):
        return [{"lr": 1e30}, {"lr": 0.05}, {"lr": 1e-5}]


def test_validation_chooses_a_recipe_unless_the_user_has(example, monkeypatch, tmp_path):
    monkeypatch.setitem(RECIPES, "distmult", Choosy("distmult", nn.DistMult))
    chosen = fit("distmult", example, out=tmp_path / "paused", minutes=1e-9)
    assert chosen.settings["lr"] == 0.05 and chosen.settings["epochs"] == 6
    resumed = fit(out=tmp_path / "paused", resume=True)
    straight = fit("distmult", example, out=tmp_path / "straight")
    assert same_weights(resumed.model, fit("distmult", example, lr=0.05).model)
    assert same_weights(resumed.model, load(straight.path).model)
    assert load(straight.path).history == straight.history and len(straight.history) == 6
    assert fit("distmult", example, lr=1e-4).settings["lr"] == 1e-4
    assert fit("distmult", make_graph(3, 1, train=[(0, 0, 1), (1, 0, 2)])).settings["lr"] == 1e-6
