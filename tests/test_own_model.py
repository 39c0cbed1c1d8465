"""A user's class gets what ours get, through the same declarations."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, same_weights
from torch.testing import assert_close
from torch_geometric.nn import kge

from pyg_kge import CoPE, KnowledgeGraph, blend, evaluate, finalize, fit, load, tune


@pytest.fixture
def mure(monkeypatch):
    from pyg_kge.recipes.registry import RECIPES

    monkeypatch.setitem(RECIPES, "mure", None)  # So that the name is forgotten afterwards.
    del RECIPES["mure"]
    return runpy.run_path(ROOT / "examples" / "mure.py")["MuRE"]


def with_a_new_first_entity(graph):
    frame = graph.frame(graph.triples())
    new = pd.DataFrame(
        [("Aaron", "admires", name) for name in graph.entities[:30]], columns=frame.columns
    )
    return KnowledgeGraph.read(pd.concat([frame, new]))


def test_the_example_model_gains_every_workflow(mure, example, tmp_path):
    run = fit("mure", example, out=tmp_path / "run", epochs=30, hidden_channels=32)
    assert run.metrics["test"]["mrr"] > 0.5 and run.model.dropout == 0.2
    assert same_weights(load(run.path).model, run.model)

    best = tune("mure", example, out=tmp_path / "search", minutes=0.02, epochs=1)
    assert {"lr", "dropout", "hidden_channels"} <= best.keys()
    assert json.loads((tmp_path / "search" / "best.json").read_text()) == best

    grown = fit(graph=with_a_new_first_entity(example), start_from=run.path, epochs=1, lr=1e-12)
    triple = [("Hue Design lead", "lives_in", "Hue")]
    assert grown.score(triple)["score"][0] == pytest.approx(run.score(triple)["score"][0], abs=1e-4)

    run.export(tmp_path / "e.npz")
    assert_close(
        torch.from_numpy(np.load(tmp_path / "e.npz")["embeddings"]), run.model.node_emb.weight
    )
    run.report(tmp_path / "page.html")
    assert "mure on example" in (tmp_path / "page.html").read_text("utf-8")

    blend([run, fit("paths", example, epochs=1)], out=tmp_path / "blend")
    assert type(finalize(tmp_path / "blend").model.parts[0]) is mure


class Mine(CoPE):
    pass


def test_an_unchanged_subclass_trains_as_its_parent(example, tmp_path):
    run = fit(Mine, example, out=tmp_path, epochs=2)
    assert same_weights(run.model, fit("cope", example, epochs=2).model)
    assert type(load(tmp_path, model=Mine).model) is Mine


class Undeclared(kge.KGEModel):
    """Has a parameter for each entity, and keeps its argument where nobody could find it."""

    def __init__(self, num_nodes, num_relations, activation="relu"):
        super().__init__(num_nodes, num_relations, 8)
        self.function = getattr(torch, activation)
        self.popularity = torch.nn.Parameter(torch.randn(num_nodes))

    def forward(self, head_index, rel_type, tail_index):
        query = self.function(self.node_emb(head_index) * self.rel_emb(rel_type))
        return (query * self.node_emb(tail_index)).sum(-1) + self.popularity[tail_index]

    def loss(self, *triples):
        return (1 + self(*self.random_sample(*triples)) - self(*triples)).relu().mean()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda **options: Mine(254, 10, 8, **options),
            "activation='tanh' where the run has 'relu'",
        ),
        (lambda **options: Undeclared(254, 10, **options), "other scores"),
    ],
)
def test_an_instance_with_other_arguments_is_refused(build, message, example, tmp_path):
    run = fit(build(), example, out=tmp_path, epochs=2)
    assert evaluate(load(tmp_path, model=build()).model, example).mrr == run.metrics["test"]["mrr"]
    with pytest.raises(ValueError, match=message):
        load(tmp_path, model=build(activation="tanh"))


def test_resuming_with_another_instance_is_refused(example, tmp_path):
    fit(Mine(254, 10, 8), example, out=tmp_path, epochs=2, minutes=1e-9)
    with pytest.raises(ValueError, match="Cannot resume with dropout=0.5"):
        fit(Mine(254, 10, 8, dropout=0.5), out=tmp_path, resume=True)


def test_a_parameter_for_each_entity_is_matched_by_label_or_refused(example):
    class Declared(Undeclared):
        entity_parameters = ("node_emb", "popularity")

    # As many entities as before, in another order.
    renamed = KnowledgeGraph.read(example.frame(example.triples()).replace("Americas", "zealandia"))
    old = fit(Undeclared(254, 10), example, epochs=1)
    with pytest.raises(ValueError, match="popularity may have a row for each entity"):
        fit(Undeclared(254, 10), renamed, start_from=old, epochs=1)
    old = fit(Declared(254, 10), example, epochs=1)
    grown = fit(Declared(254, 10), renamed, start_from=old, epochs=1, lr=1e-12)
    assert_close(grown.model.popularity[:-1], old.model.popularity[1:])


class Squashed(torch.nn.Embedding):
    def forward(self, index):
        return (5 * super().forward(index)).tanh()


@pytest.mark.parametrize("how", ["subclass", "hook", "module", "hook on the model"])
@pytest.mark.parametrize("cls", [kge.DistMult, kge.ComplEx, kge.TransE])
def test_a_pyg_model_is_ranked_by_what_its_forward_computes(cls, how, example):
    model = cls(254, 10, 8)
    if how == "subclass":
        model.node_emb = Squashed(254, 8)
    elif how == "hook":
        model.node_emb.register_forward_hook(lambda module, inputs, rows: (5 * rows).tanh())
    elif how == "module":
        model.node_emb = torch.nn.Sequential(model.node_emb, torch.nn.Linear(8, 8))
    else:
        model.register_forward_hook(lambda module, inputs, scores: -scores)

    class ByForward(kge.KGEModel):
        def forward(self, *triples):
            return model(*triples)

    ranks = [evaluate(one, example).ranks for one in (model, ByForward(254, 10, 8))]
    assert (ranks[0] - ranks[1]).abs().mean() < 0.05
