"""Answers about entities that training never saw: `extend`, `on`, and growing a blend."""

import unicodedata
from itertools import permutations

import pandas as pd
import pytest
import torch
from conftest import DRUGS, NAMES, ROLES, facts, same_weights, small
from torch_geometric.nn import kge

from pyg_kge import KnowledgeGraph, blend, finalize, fit, load

NEW = [("Ida", "lives_in", "Lisbon"), ("Ida", "knows", "Python"), ("Oslo", "located_in", "Europe")]


def labelled(graph, *splits):
    return graph.frame(graph.triples(*splits))


def renamed(graph):
    """The same graph, among other entities."""
    frames = {name: labelled(graph, name) for name in ("train", "valid", "test")}
    for frame in frames.values():
        frame[["head", "tail"]] += " II"
    return KnowledgeGraph.read(frames)


@pytest.fixture(scope="module")
def network(example, tmp_path_factory):
    return fit("pathnet", example, out=tmp_path_factory.mktemp("net"), epochs=3, **small("pathnet"))


@pytest.mark.parametrize("name", [*NAMES, kge.DistMult])
def test_extending_keeps_every_old_weight_and_saves_a_whole_run(name, example, tmp_path):
    run = fit(name, example, epochs=2, **small(name if isinstance(name, str) else "distmult"))
    before = {key: value.clone() for key, value in run.model.named_parameters()}
    extended = run.extend(NEW, out=tmp_path)
    assert extended.graph.entities == [*example.entities, "Ida", "Oslo"]
    assert facts(extended.graph, "train") == facts(example, "train") | set(NEW)
    for model in (run.model, extended.model):
        for key, value in model.named_parameters():
            assert torch.equal(value[: len(before[key])], before[key]) and value.requires_grad
    again = load(tmp_path)
    assert same_weights(again.model, extended.model)
    assert again.predict("Ida", "lives_in").equals(extended.predict("Ida", "lives_in"))
    assert again.metrics["test"] == run.metrics["test"] and "earlier run's" in " ".join(again.notes)


def withheld_people(example):
    every = labelled(example)
    people = every["head"][every["relation"] == "lives_in"].sort_values()[::4]
    is_new = every["head"].isin(people) | every["tail"].isin(people)
    asked = is_new & (every["relation"] == "lives_in")
    return KnowledgeGraph.read(every[~is_new]), every[is_new & ~asked], every[asked]


@pytest.mark.parametrize(
    "settings", [{}, {"negatives": 32, "sparse": True}, {"loss": "bce", "negatives": 16}]
)
def test_new_entities_are_learnt_and_do_not_crowd_out_the_old(example, settings):
    graph, added, _ = withheld_people(example)
    run = fit(
        "complex", graph, epochs=40, hidden_channels=32, lr=0.03, precision="float32", **settings
    )
    extended = run.extend(added)
    assert extended.evaluate(added).mrr > 0.9 * run.evaluate("train").mrr
    assert extended.evaluate("valid").mrr > 0.85 * run.evaluate("valid").mrr


def test_a_stated_fact_and_its_twin_are_no_longer_held_out():
    example = KnowledgeGraph.read([(a, "near", b) for a, b in permutations("abcdefgh", 2)])
    head, relation, tail = labelled(example, "test").iloc[0]
    graph = fit("paths", example, epochs=1).extend([(head, relation, tail)]).graph
    assert {(head, relation, tail), (tail, relation, head)} <= facts(graph, "train")
    assert graph.test.num_edges == example.test.num_edges - 2 and facts(graph) == facts(example)


def test_known_entities_may_be_given_by_name_and_new_ones_described():
    rows = [("d1", "treats", "c1"), ("d2", "treats", "c1"), ("café", "treats", "c2")]
    table = {"id": ["d1", "d2", "c1", "c2"], "name": ["same", "same", "fever", "pain"]}
    run = fit("distmult", KnowledgeGraph.read(rows, entity_table=pd.DataFrame(table)), epochs=1)
    new = [("d3", "treats", "Fever"), (unicodedata.normalize("NFD", "café"), "treats", "c1")]
    described = pd.DataFrame({"id": ["d3", "d1"], "name": ["third", "x"], "type": "drug"})
    graph = run.extend(new, entity_table=described).graph
    assert graph.entities[5:] == ["d3"] and graph.names == [*run.graph.names, "third"]
    assert graph.types == [""] * 5 + ["drug"] and ("d3", "treats", "c1") in facts(graph)
    with pytest.raises(ValueError, match="2 matches"):
        run.extend([("same", "treats", "c2")])


def test_a_new_entity_without_a_type_is_still_offered_as_an_answer():
    graph = KnowledgeGraph.read(DRUGS, entity_table=DRUGS.with_name("drug_entities.csv"))
    extended = fit("distmult", graph, epochs=1).extend(DRUGS.with_name("new_facts.csv"))
    assert set(extended.graph.types[graph.num_nodes :]) == {"drug"}
    assert "etodolac" in set(extended.predict(tail="fever", relation="treats", k=99)["head"])


def test_a_refused_extension_writes_nothing(cope_run, tmp_path):
    with pytest.raises(ValueError, match="Unknown relation 'owns'.*start_from"):
        cope_run.extend([("Ida", "owns", "Lisbon")], out=tmp_path / "next")
    with pytest.raises(ValueError, match="its own `out`"):
        cope_run.extend(NEW, out=cope_run.path, overwrite=True)
    assert not (tmp_path / "next").exists()


def test_the_network_ranks_other_entities_as_it_did_its_own(example, network):
    moved = network.on(renamed(example))
    assert moved.evaluate().mrr == pytest.approx(network.metrics["test"]["mrr"], abs=0.05)
    assert moved.evaluate().mrr > 2 * moved.evaluate().popularity_mrr
    assert "earlier run's" in " ".join(moved.notes) and moved.path is None


def test_the_other_graph_may_lack_relations_but_not_add_any(network, cope_run):
    few = KnowledgeGraph.read(NEW)
    assert len(network.on(few).predict("Ida", "located_in", k=2)) == 2
    assert len(network.on(few).predict("Ida", network.graph.relations[-1], k=2)) == 2
    with pytest.raises(ValueError, match="Unknown relation 'owns'"):
        network.on(KnowledgeGraph.read([("a", "owns", "b")]))
    with pytest.raises(ValueError, match="weights for each entity"):
        cope_run.on(few)


def test_the_path_model_keeps_its_rules_on_another_graph(example):
    run = fit("paths", example, epochs=2)
    assert run.on(renamed(example)).evaluate().mrr == pytest.approx(
        run.metrics["test"]["mrr"], 1e-3
    )


def test_the_commands(network, command, saved):
    file = saved(pd.DataFrame(NEW, columns=ROLES).to_csv(index=False))
    assert "3 fact(s) and 2 new" in command("extend", network.path, file, "--out", "next")
    query = "--head", "Ida", "--relation", "knows", "--json"
    assert len(command("predict", "next", *query)) == 10
    assert len(command("predict", network.path, "--on", file, *query)) == 4
    found = command("evaluate", network.path, "--on", "example", "--json")
    assert found["mrr"] == network.metrics["test"]["mrr"]


@pytest.fixture(scope="module")
def small_blend(example, network, cope_run):
    return blend([cope_run, network, fit("paths", example, epochs=2)])


def test_a_blend_extends_and_can_then_be_finalized(small_blend, tmp_path):
    small_blend.extend(NEW, out=tmp_path)
    extended = load(tmp_path)
    assert torch.equal(extended.model.weight, small_blend.model.weight)
    assert len(extended.predict("Ida", "knows", explain=True)) == 10
    assert "Ida" in finalize(extended).graph.entities


def test_a_blend_grows_with_its_own_parts_and_resumes(example, small_blend, tmp_path):
    graph = KnowledgeGraph.read([*labelled(example).to_numpy().tolist(), *NEW], seed=1)
    growing = {"graph": graph, "start_from": small_blend, "epochs": 1}
    grown = fit(**growing)
    assert [part.model for part in grown.plan.parts] == ["cope", "pathnet", "paths"]
    assert grown.plan.parts[0].arguments["hidden_channels"] == 32
    assert not facts(grown.graph, "valid", "test") & facts(example, "train")
    assert grown.metrics["parts"][0]["valid"]["mrr"] > 0.5  # One epoch from scratch gives .1.

    assert fit(**growing, out=tmp_path, minutes=1e-9).metrics is None
    with pytest.raises(ValueError, match="give `start_from` again"):
        fit(out=tmp_path, resume=True)
    assert same_weights(fit(**growing, out=tmp_path, resume=True).model, grown.model)
