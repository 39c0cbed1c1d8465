import html.parser
import random

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import INPUTS, NAMES, facts, make_graph, rows, small
from torch_geometric.nn import kge

from pyg_kge import Classifier, KnowledgeGraph, blend, evaluate, fit, load
from pyg_kge.kernels import devices
from pyg_kge.nn import poincare
from pyg_kge.ranking import Predictor


@pytest.fixture(scope="module", params=NAMES)
def run(request, example):
    return fit(request.param, example, epochs=2, **small(request.param))


def test_known_facts_are_hidden_unless_asked_for(run, example):
    for query in ({"head": "Hue Design lead"}, {"tail": "Python"}, {}):
        everything = run.predict(relation="knows", k=70_000, include_known=True, **query)
        assert everything["known"].tolist() == [
            row in known for known in [facts(example)] for row in rows(everything)
        ]
        assert everything["known"].any() and everything["score"].is_monotonic_decreasing
        assert (
            rows(run.predict(relation="knows", k=15, **query))
            == rows(everything[~everything["known"]])[:15]
        )
        assert (
            rows(run.predict(relation="knows", k=5, **query))
            == rows(everything[~everything["known"]])[:5]
        )


def test_head_prediction_agrees_with_head_evaluation(cope_run, example):
    ranks = evaluate(cope_run.model, example, filtered=False).by_side["head"].ranks
    for (head, relation, tail), rank in list(
        zip(rows(example.frame(example.triples("test"))), ranks)
    )[::10]:
        found = cope_run.predict(tail=tail, relation=relation, k=254, include_known=True)
        assert found["head"][int(rank) - 1] == head
        inverse = (
            example.entity_index([tail]),
            example.relation_index([relation]) + 10,
            example.entity_index([head]),
        )
        assert found["score"][int(rank) - 1] == pytest.approx(
            cope_run.model(*inverse).item(), rel=1e-5
        )


@pytest.mark.parametrize("candidates", [None, "seen", ["Lisbon", "Porto", "Asia", "Python"]])
def test_batches_and_blocks_change_nothing(run, candidates, tmp_path, monkeypatch):
    (path := tmp_path / "q.csv").write_text(
        "head,relation,tail\nHue,located_in,?\n,lives_in,Hue\nHue,based_in,\n"
    )
    queries = [
        {"head": "Hue", "relation": "located_in"},
        {"tail": "Hue", "relation": "lives_in"},
        {"head": "Hue", "relation": "based_in"},
    ]
    alone = pd.concat([run.predict(**query, k=4, candidates=candidates) for query in queries])
    monkeypatch.setattr(devices, "HOST_SIZES", devices.HOST_SIZES._replace(scores=100))
    together = run.predict_many(path, k=4, candidates=candidates)
    assert (
        rows(together) == rows(alone) and together["query"].tolist() == [0] * 4 + [1] * 4 + [2] * 4
    )
    assert run.score(together[:4])["score"].tolist() == pytest.approx(
        alone["score"][:4].tolist(), rel=1e-4, abs=1e-5
    )


def test_seen_candidates_are_those_of_the_slot(cope_run, example):
    languages = {tail for _, relation, tail in facts(example, "train") if relation == "speaks"}
    assert set(cope_run.predict("Hue", "speaks", k=99, candidates="seen")["tail"]) == languages
    assert set(cope_run.predict(relation="speaks", k=99, candidates="seen")["tail"]) <= languages


def test_a_relations_best_new_facts_are_the_missing_ones(cope_run):
    found = rows(cope_run.predict(relation="lives_in", k=5))
    assert sum(head.startswith(tail) and head.count(" ") == 2 for head, _, tail in found) >= 4


def test_ties_are_listed_in_a_fixed_order(example):
    model = kge.DistMult(254, 10, 4)
    model.node_emb.weight.data.zero_()
    assert (
        Predictor(model, example).predict("Hue", "knows", k=7)["tail"].tolist()
        == example.entities[:7]
    )


def test_predictions_follow_the_weights(cope_run):
    run = load(cope_run.path)
    before = run.predict("Hue", "knows")["score"]
    with torch.no_grad():
        run.model.tail_bias += 1
    assert run.predict("Hue", "knows")["score"].tolist() == pytest.approx(
        (before + 1).tolist(), abs=1e-4
    )
    with torch.no_grad():
        run.model.tail_bias[200] = torch.nan
    with pytest.raises(FloatingPointError):
        run.predict("Hue", "knows")


def test_a_mistyped_name_gets_suggestions(cope_run):
    with pytest.raises(ValueError, match="Unknown entity 'lisbn'. Did you mean 'Lisbon'"):
        cope_run.predict("lisbn", "located_in")
    with pytest.raises(ValueError, match="Unknown relation 'lives in'. Did you mean 'lives_in'"):
        cope_run.predict("Lisbon", "lives in")


def test_nearest_uses_the_models_geometry(cope_run, example):
    points = poincare.exp0(cope_run.model.node_emb.weight.detach().double())
    wanted = poincare.distance(points[example.entity_ids["Hue Design junior"]], points).sort()
    found = cope_run.nearest("Hue Design junior", 3)
    assert found["entity"].tolist() == [example.entities[i] for i in wanted.indices[1:4]]
    assert found["distance"].tolist() == pytest.approx(wanted.values[1:4].tolist())


@pytest.mark.parametrize("name", ["cope", "complex", "rotate"])
def test_exports_are_complete_and_exact(name, tmp_path):
    run = fit(name, KnowledgeGraph.read(INPUTS / "labels.tsv"), epochs=1, hidden_channels=4)
    for file in ("e.npz", "e.parquet", "e.tsv"):
        run.export(tmp_path / file)
    run.export(tmp_path / "r.parquet", relations=True)
    arrays, table = np.load(tmp_path / "e.npz"), pd.read_parquet(tmp_path / "e.parquet")
    text = pd.read_csv(tmp_path / "e.tsv", sep="\t", dtype={"label": str}, keep_default_na=False)
    assert arrays["labels"].tolist() == table["label"].tolist() == run.graph.entities
    assert text["label"].tolist() == [
        "'=1+1" if label == "=1+1" else label for label in run.graph.entities
    ]
    weight = run.model.node_emb.weight
    wanted = (
        poincare.exp0(weight)
        if name == "cope"
        else torch.cat([weight, run.model.node_emb_im.weight], 1)
    )
    for values in (arrays["embeddings"], table.filter(regex=r"\d"), text.filter(regex=r"\d")):
        np.testing.assert_allclose(values, wanted.detach(), rtol=1e-6)
    assert ("curvature" in arrays) == ("curvature" in table) == (name == "cope")
    assert pd.read_parquet(tmp_path / "r.parquet")["inverse"].tolist() == [False, False, True, True]
    with pytest.raises(FileExistsError):
        run.export(tmp_path / "e.npz")


@pytest.mark.parametrize("name", ["cope", "paths", "blend"])
def test_the_report_is_self_contained_and_keeps_labels_as_text(name, example, tmp_path):
    marked = example.frame(example.triples()).map(lambda label: f"<script src='{label}'>")
    fit(name, KnowledgeGraph.read(marked), epochs=2).report(tmp_path / "page.html")
    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(page := (tmp_path / "page.html").read_text("utf-8"))
    assert not {"script", "src", "href", "link"} & set(tags) and "&lt;script" in page
    assert "polyline" in tags and ("circle" in tags) == (name == "cope")


def test_classification_is_calibrated_and_says_what_against(cope_run, example):
    classifier = Classifier(cope_run)
    found = classifier.evaluate()
    assert (
        found["accuracy"] > 0.85 and found["brier"] < 0.1 and found["fitted_against"] == "sampled"
    )
    judged = classifier.classify(
        [("Hue Design lead", "lives_in", "Hue"), ("Hue Design lead", "lives_in", "Python")]
    )
    assert judged["true"].tolist() == [True, False]
    false = [
        (person, "lives_in", "Porto") for person in example.entities if person.startswith("Hue ")
    ]
    assert Classifier(cope_run, false).negatives == "given"
    with pytest.raises(ValueError, match="are facts of the graph"):
        Classifier(cope_run, example.frame(example.triples("test")))


@pytest.fixture(scope="module")
def planted():
    """r2 is r0 followed by r1; r3 is noise."""
    chance = random.Random(0)
    first, second = ({a: chance.randrange(200) for a in range(200)} for _ in range(2))
    implied = [(a, 2, second[b]) for a, b in first.items() if len({a, b, second[b]}) == 3]
    train = [
        (a, r, b) for r, step in enumerate((first, second)) for a, b in step.items()
    ] + implied[:120]
    train += [(chance.randrange(200), 3, chance.randrange(200)) for _ in range(400)]
    return make_graph(
        200, 4, train=sorted(set(train)), valid=implied[120:160], test=implied[160:]
    ), first


def test_a_planted_rule_is_the_top_explanation_and_carries_the_score(planted):
    graph, first = planted
    run, (head, _, tail) = fit("paths", graph), rows(graph.frame(graph.triples("test")))[0]
    assert run.metrics["test"]["mrr"] > 0.9
    best = run.predict(head, "r2", k=1, include_known=True, explain=True).iloc[0]
    middle = f"e{first[int(head[1:])]}"
    assert best["tail"] == tail and best["evidence"][0]["paths"] == [
        [[head, "r0", middle], [middle, "r1", tail]]
    ]
    assert sum(term["weight"] for term in best["evidence"]) == pytest.approx(
        best["score"], abs=1e-5
    )

    keep = torch.tensor(
        [row != (middle, "r1", tail) for row in rows(graph.frame(graph.triples("train")))]
    )
    without = type(run.model)(
        200, 4, graph.train.edge_index[:, keep], graph.train.edge_type[keep], rules=run.model.rules
    )
    without.weight, without.prior = run.model.weight, run.model.prior
    lost = sum(
        term["weight"]
        for term in best["evidence"]
        if any([middle, "r1", tail] in path for path in term["paths"])
    )
    assert Predictor(without, graph).score([(head, "r2", tail)])["score"][0] == pytest.approx(
        best["score"] - lost, abs=1e-4
    )
    assert lost > best["score"] / 2


def test_a_blend_is_an_ordinary_run(planted, tmp_path):
    graph = planted[0]
    parts = [
        fit(name, graph, out=tmp_path / name, epochs=10, **small(name))
        for name in ("complex", "paths")
    ]
    blend([part.path for part in parts], out=tmp_path / "both")
    run = load(tmp_path / "both")
    assert (
        evaluate(run.model, graph).mrr
        == run.metrics["test"]["mrr"]
        > 0.9
        > 2 * parts[0].metrics["test"]["mrr"]
    )
    found = run.predict(tail="e5", relation="r2", k=3, explain=True)
    triples = torch.full((3,), 5), torch.full((3,), 6), graph.entity_index(found["head"])
    rest = run.model.weight[6, 0] * parts[0].model(*triples)
    explained = [sum(term["weight"] for term in terms) for terms in found["evidence"]]
    assert (found["score"] - explained).tolist() == pytest.approx(rest.tolist(), abs=1e-4)
    assert {
        tuple(f) for terms in found["evidence"] for t in terms for path in t["paths"] for f in path
    } <= facts(graph, "train")
    with pytest.raises(ValueError, match="model=.paths"):
        parts[0].predict("e5", "r2", explain=True)


def test_a_blend_ignores_the_test_split_and_refuses_other_splits(planted):
    graph = planted[0]
    swapped = KnowledgeGraph(graph.entities, graph.relations, graph.train, graph.test, graph.valid)
    with pytest.raises(ValueError, match="different graphs or splits"):
        blend([fit("paths", one, epochs=1) for one in (graph, swapped)])
    untested = KnowledgeGraph.from_triples(
        graph.entities, graph.relations, {s: graph.triples(s) for s in ("train", "valid")}
    )
    first, second = (
        blend([fit(name, one, epochs=1) for name in ("distmult", "paths")])
        for one in (graph, untested)
    )
    assert torch.equal(first.model.weight, second.model.weight)


def test_the_one_command_blend_resumes(example, tmp_path):
    assert fit("blend", example, out=tmp_path, epochs=2, minutes=1e-9).metrics is None
    with pytest.raises(FileExistsError):
        fit("blend", example, out=tmp_path, epochs=2)
    resumed = fit("blend", example, out=tmp_path, epochs=2, resume=True)
    assert (
        resumed.metrics["test"] == fit("blend", example, epochs=2).metrics["test"]
        and not (tmp_path / ".parts").exists()
    )
