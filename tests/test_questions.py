"""Metrics for one relation, one side or new triples; their interval and baseline; relations."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import facts, make_graph
from torch.testing import assert_close

from benchmarks.scale import Popularity
from pyg_kge import KnowledgeGraph, evaluate, finalize, fit
from pyg_kge.ranking import Metrics


@pytest.fixture(scope="module")
def typed(example):
    types = [str(len(label.split())) for label in example.entities]
    return example.with_entity_table(pd.DataFrame({"id": example.entities, "type": types}))


def test_a_relation_and_a_side_are_a_part_of_the_whole(cope_run):
    whole = cope_run.evaluate()
    part = evaluate(cope_run.model, cope_run.graph, relations=["knows"], side="head")
    wanted = whole.by_relation["knows"].by_side["head"]
    assert torch.equal(part.ranks, wanted.ranks) and torch.equal(part.triple, wanted.triple)
    assert part.summary() == wanted.summary() and part.protocol["relations"] == ["knows"]
    pd.testing.assert_frame_equal(part.to_frame(), wanted.to_frame())
    assert "not the standard" in repr(part) and "not the standard" not in repr(whole)
    with pytest.raises(ValueError, match="no types"):
        cope_run.evaluate(candidates="types")


def test_each_rank_is_the_answers_place_in_a_prediction(cope_run):
    frame = cope_run.evaluate(filtered=False).to_frame()
    assert list(frame) == ["head", "relation", "tail", "side", "rank"]
    for row in frame[::40].to_dict("records"):
        query = {role: row[role] for role in ("head", "relation", "tail") if role != row["side"]}
        listed = cope_run.predict(**query, k=254, include_known=True)[row["side"]].tolist()
        assert listed.index(row[row["side"]]) + 1 == row["rank"]


def test_new_triples_are_filtered_too_and_unknown_rows_are_counted(cope_run, example, saved):
    test = example.frame(example.triples("test"))
    assert torch.equal(cope_run.evaluate(test).ranks, cope_run.evaluate().ranks)

    best = cope_run.predict(tail="Python", relation="knows", k=2)[["head", "relation", "tail"]]
    path = saved(pd.concat([best, best[:1]]).to_csv(index=False) + "nobody,knows,Python\n")
    metrics = cope_run.evaluate(path, side="head")
    assert metrics.ranks.tolist() == [1, 1] and metrics.caveats["unknown_labels"] == 1
    assert "line 5: Unknown entity 'nobody'" in "".join(metrics.notes)
    assert finalize(cope_run).evaluate(test).caveats["in_training"] == len(test)


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize("candidates", [None, "seen", "types", torch.arange(0, 254, 2)], ids=str)
def test_the_baseline_is_a_model_that_only_counts(candidates, filtered, typed):
    metrics = evaluate(Popularity(typed), typed, filtered=filtered, candidates=candidates)
    assert torch.equal(metrics.popularity_ranks, metrics.ranks)
    part = metrics.by_side["head"].summary()
    assert part["popularity_mrr"] == part["mrr"]


@pytest.mark.parametrize(("count", "worst"), [(5, 3), (30, 100), (400, 10)])
def test_the_interval_holds_the_true_mrr_95_times_in_100(count, worst):
    graph = make_graph(count + 1, 1, train=[(i, 0, i + 1) for i in range(count)])
    true, intervals = float((1 / torch.arange(1, worst + 1)).mean()), []
    for _ in range(400):
        ranks = torch.randint(1, worst + 1, (count,)).double().repeat(2)  # The sides agree.
        triple = torch.arange(count).repeat(2)
        intervals.append(Metrics(ranks, triple * 0, triple, graph, graph.triples()).mrr_interval)
    coverage = sum(low <= true <= high for low, high in intervals) / len(intervals)
    assert 0.92 <= coverage <= (0.98 if count > 100 else 1)


def test_holding_out_some_relations_alone_keeps_their_twins_out_of_training():
    pairs = [(f"a{i}", f"b{j}") for i in range(12) for j in range(10)]
    rows = [row for a, b in pairs for row in ((a, "parent", b), (b, "child", a), (a, "x", b + "!"))]
    graph = KnowledgeGraph.read(rows, holdout_relations=["parent"])
    for split in ("valid", "test"):
        parents = {row for row in facts(graph, split) if row[1] == "parent"}
        assert len(parents) == 12
        assert facts(graph, split) - parents == {(b, "child", a) for a, _, b in parents}
    with pytest.raises(ValueError, match="Did you mean 'parent'"):
        KnowledgeGraph.read(rows, holdout_relations=["parnet"])
    with pytest.raises(ValueError, match="`holdout_relations` does not apply"):
        KnowledgeGraph.read({"train": rows, "valid": rows[:1]}, holdout_relations=["x"])


def test_relations_are_ranked_by_probability_whatever_each_querys_offset(cope_run):
    pair = {"head": "Hue Design intern", "tail": "Vietnam"}
    listed = cope_run.predict(**pair, include_known=True)
    assert listed["relation"][0] == "citizen_of" and listed["known"][0]
    assert np.exp(listed["score"]).sum() == pytest.approx(1)
    assert "citizen_of" not in set(cope_run.predict(**pair)["relation"])

    def score_with_offsets(query, candidates=slice(None)):
        return (
            type(cope_run.model).score(cope_run.model, query, candidates) + 5 * query.rel[:, None]
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cope_run.model, "score", score_with_offsets)
        shifted = cope_run.predict(**pair, include_known=True)
    assert_close(shifted["score"].to_numpy(), listed["score"].to_numpy(), atol=1e-3, rtol=0)


def test_a_batch_may_ask_for_any_of_the_three(cope_run):
    queries = [("Hue", "?", "Asia"), (None, "knows", "Python"), ("Porto", None, "Portugal")]
    together = cope_run.predict_many(queries, k=3)
    for number, query in enumerate(queries):
        alone = cope_run.predict(*(None if cell == "?" else cell for cell in query), k=3)
        rows = together[together["query"] == number].drop(columns="query").reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, alone, atol=1e-4)
    pairs = pd.DataFrame({"source": ["Hue"], "target": ["Asia"]})
    pd.testing.assert_frame_equal(cope_run.predict_many(pairs, k=3), together[:3], atol=1e-4)


def test_the_model_finds_a_relation_that_counting_cannot():
    """Every entity has both relations equally often. Only the pair says which one holds."""
    rows = [
        (f"a{i}", "same" if i % 2 == j % 2 else "other", f"b{j}")
        for i in range(16)
        for j in range(16)
    ]
    run = fit("distmult", KnowledgeGraph.read(rows), epochs=40, hidden_channels=8, lr=0.05)
    metrics = run.evaluate(side="relation")
    assert metrics.mrr > 0.95 and metrics.popularity_mrr < 0.8
    assert set(metrics.to_frame()["side"]) == {"relation"}
