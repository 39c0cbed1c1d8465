"""Variants, seeds, callbacks, given vectors and the losses of papers' baselines."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import same_weights, small
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from pyg_kge import CoPE, KnowledgeGraph, RiQKGC, compare, finalize, fit, load, nn
from pyg_kge.data.io.entity_vectors import read_entity_vectors
from pyg_kge.nn.poincare import distance
from pyg_kge.ranking import Predictor
from pyg_kge.ranking.differences import paired_difference
from pyg_kge.runs import tables

QUICK = {"epochs": 2, "hidden_channels": 8}


@pytest.mark.parametrize(
    ("name", "parent"), [("CoPE", CoPE), ("RiQ_KGC", RiQKGC), ("PathNet", nn.PathNet)]
)
def test_an_unchanged_subclass_gives_its_parents_weights(name, parent, example):
    class Mine(parent):
        pass

    runs = [fit(model, example, seed=3, **QUICK) for model in (name, Mine)]
    assert same_weights(runs[0].model, runs[1].model)


def test_an_instance_is_told_what_it_lacks(example):
    with pytest.warns(UserWarning, match="without its recipe's loop_bias=True, dropout=0.4"):
        run = fit(CoPE.from_graph(example, hidden_channels=8), example, epochs=1)
    assert "loop_bias=True" in repr(run) and "loop_bias=True" in run.notes[0]
    chosen = CoPE.from_graph(example, hidden_channels=8, loop_bias=True, dropout=0.1)
    assert fit(chosen, example, epochs=1).plan.lacking == {}


def test_an_objective_that_the_user_set_is_kept(example):
    class Mine(nn.DistMult):
        objective = nn.Objective("margin", negatives=3)

    model = nn.DistMult.from_graph(example, hidden_channels=8)
    model.objective = Mine.objective
    for given in (model, Mine):
        assert fit(given, example, epochs=1).model.objective == Mine.objective
    assert fit(Mine, example, epochs=1, negatives=5).settings["negatives"] == 5


def test_the_two_losses_equal_pykeens():
    losses = pytest.importorskip("pykeen.losses")
    scores, target = torch.randn(6, 5), torch.zeros(6, dtype=torch.long)
    options = {"negatives": 4, "loss_margin": 2.0, "adversarial_temperature": 0.5}
    theirs = {"margin": losses.MarginRankingLoss(2.0), "adversarial": losses.NSSALoss(2.0, 0.5)}
    for name, loss in theirs.items():
        ours = nn.Objective(name, **options).by_query(lambda _: scores, target, 9).mean()
        halved = 2 if name == "adversarial" else 1  # PyKEEN averages the two terms.
        assert_close(ours / halved, loss.process_slcwa_scores(scores[:, :1], scores[:, 1:]))


def test_callbacks_see_each_epoch_and_change_nothing(example):
    seen, settings = [], {"epochs": 4, "validate_every": 2, "hidden_channels": 8}
    run = fit("cope", example, callbacks=[seen.append, lambda _: torch.rand(3)], **settings)
    assert [(x.epoch, x.loss, x.valid) for x in seen] == [
        (line["epoch"], line["loss"], line["valid"]) for line in run.history
    ]
    assert len(seen) == 4 and seen[0].model is run.model
    assert same_weights(run.model, fit("cope", example, **settings).model)


def test_a_stopped_run_is_finished_with_its_last_epoch_validated(example, tmp_path):
    def stop(epoch):
        if epoch.epoch == 3:
            epoch.stop()

    settings = small("riq-kgc") | {"epochs": 50, "fine_tune_epochs": 2}
    fit("riq-kgc", example, out=tmp_path, callbacks=[stop], **settings)
    run = fit(out=tmp_path, resume=True)
    assert run.metrics["kept_epochs"] == [3] and len(run.history) == 3 and run.history[-1]["valid"]
    assert "stopped training after epoch 3" in run.notes[0]
    assert len(finalize(run).history) == 3


def test_tensorboard_reads_back_the_history_of_the_latest_run(command, tmp_path):
    train = "train", "--model", "DistMult", "--out", "run", "--tensorboard", "--overwrite"
    command(*train, "--epochs", 5)
    command(*train, "--epochs", 3)
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard" / "distmult")).Reload()
    history = load(tmp_path / "run").history
    assert [x.step for x in events.Scalars("loss")] == [1, 2, 3]
    assert [x.value for x in events.Scalars("loss")] == pytest.approx([x["loss"] for x in history])
    assert events.Scalars("valid/mrr")[-1].value == pytest.approx(history[-1]["valid"]["mrr"])


def vectors_for(labels, dimension):
    values = np.random.default_rng(0).normal(size=(len(labels), dimension)).astype(np.float32)
    return pd.DataFrame(values, index=labels)


@pytest.mark.parametrize("settings", [{"weight_decay": 1.0}, {"sparse": True, "negatives": 8}])
def test_frozen_vectors_stay_through_resuming_finalizing_and_growing(example, settings, tmp_path):
    given = vectors_for([*example.entities[:99:-1], "a stranger"], 16)
    options = QUICK | settings | {"freeze_entity_vectors": True}
    fit("complex", example, out=tmp_path, entity_vectors=given, minutes=1e-9, **options)
    run = fit(out=tmp_path, resume=True)
    grown = fit(graph=example, start_from=run, lr=0.1)
    wanted = torch.tensor(given.loc[example.entities[100:]].to_numpy())
    for one in (run, finalize(run), grown):
        assert torch.equal(one.model.entity_embeddings()[100:], wanted)
    assert (grown.model.entity_embeddings()[:100] != run.model.entity_embeddings()[:100]).any()
    free = fit("complex", example, entity_vectors=given, **QUICK, **settings)
    assert 0 < (free.model.entity_embeddings()[100:] - wanted).abs().mean() < 0.3
    assert fit("complex", free.graph, **QUICK).graph.vectors is None


@pytest.mark.parametrize("dimension", [3, 50])
def test_vectors_of_another_dimension_keep_their_geometry(example, dimension):
    given = vectors_for(example.entities, 3) @ np.linalg.qr(np.random.rand(dimension, 3)).Q.T
    run = fit("distmult", example, entity_vectors=given, freeze_entity_vectors=True, **QUICK)
    ours, theirs = torch.pdist(run.model.node_emb.weight), torch.pdist(torch.tensor(given.values))
    assert_close(ours / ours.mean(), (theirs / theirs.mean()).float(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".tsv", ".csv"])
def test_an_export_is_read_back_as_vectors(example, suffix, tmp_path):
    graph = example.with_entity_table(pd.DataFrame({"id": ["Lisbon"], "name": "Lisboa"}))
    run = fit("complex", graph, **QUICK)
    run.export(tmp_path / f"e{suffix}")
    found = read_entity_vectors(tmp_path / f"e{suffix}", graph.entity_labels)
    assert_close(found, run.model.entity_embeddings())


def test_vectors_in_other_forms(saved):
    graph = KnowledgeGraph.read([("1", "r", "2"), ("2", "r", "0")])
    sources = [
        {1: [1.0, 2.0], 2: torch.tensor([0.0, 1.0])},
        pd.DataFrame([[1, 2], [0, 1]], index=[1, 2]),
        pd.DataFrame({"id": [1, 2], "a": [1.0, 0.0], "b": [2.0, 1.0]}),
        saved("1 1.0 2.0\n2 0.0 1.0\n", "glove.txt"),
        saved("2 2\n1 1.0 2.0\n2 0.0 1.0\n", "word2vec.txt"),
        saved("\ufeffid,0,1\r\n1,1,2\r\n2,0,1\r\n"),
    ]
    for source in sources:
        vectors = read_entity_vectors(source, graph.entity_labels)
        assert vectors[0].isnan().all() and vectors[1:].tolist() == [[1, 2], [0, 1]], source


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("distmult", {"entity_vectors": {"nobody": [1.0]}}, "none of the graph's entities"),
        ("distmult", {"entity_vectors": {"Lisbon": [np.nan]}}, "missing or infinite.*Lisbon"),
        ("distmult", {"entity_vectors": {"Lisbon": ["a"]}}, "then numbers"),
        ("distmult", {"entity_vectors": vectors_for(["Lisbon"] * 2, 2)}, "two different"),
        ("distmult", {"freeze_entity_vectors": True}, "needs `entity_vectors`"),
        ("pathnet", {"entity_vectors": {"Lisbon": [1.0]}}, "has no embeddings"),
    ],
)
def test_bad_vectors_are_refused(example, model, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fit(model, example, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_comparison_continues_and_equals_single_runs(example, tmp_path):
    models = {"A_1 | =x": ("distmult", {"lr": 0.1}), "plain": nn.ComplEx}
    with pytest.raises(TimeoutError, match="seed 0"):
        compare(models, example, seeds=2, out=tmp_path, minutes=1e-9, **QUICK)
    table = compare(models, example, seeds=2, out=tmp_path, **QUICK)
    singles = [fit("distmult", example, seed=s, lr=0.1, **QUICK).metrics["test"] for s in (0, 1)]
    mrr, first = [found["mrr"] for found in singles], table.iloc[0]
    assert [first["mrr"], first["mrr_std"]] == pytest.approx([np.mean(mrr), np.std(mrr, ddof=1)])
    assert table["difference"].tolist() == pytest.approx(list(table["mrr"] - table["mrr"].max()))
    assert first["parameters"] == 8 * (example.num_nodes + 2 * example.num_relations)
    assert compare(models, example, seeds=2, out=tmp_path, **QUICK).equals(table)  # Times too.

    assert r"| A\_1 \| =x |" in (tmp_path / "comparison.md").read_text()
    assert r"A\_1 \textbar{} =x &" in tables.as_latex(table)
    assert pd.read_csv(tmp_path / "comparison.csv")["mrr"].tolist() == pytest.approx(table["mrr"])
    with pytest.raises(ValueError, match="Cannot resume with epochs"):
        compare(models, example, seeds=2, out=tmp_path, epochs=3)


def test_a_wrong_model_is_refused_before_any_is_trained(command, tmp_path):
    assert "Unknown model" in command(
        "compare", "--model", "distmult", "--model", "copy", "--out", "c", code=1
    )
    assert not (tmp_path / "c").exists()
    options = "--seeds", 1, "--set", "epochs=1", "--out", "c", "--no-test"
    printed = command("compare", "--model", "DistMult", "--model", "paths", *options)
    assert "DistMult" in printed and "best" in printed and "274 valid queries" in printed


def test_the_paired_interval_covers_the_truth_and_finds_a_small_gain(cope_run):
    base, chance = cope_run.evaluate(), np.random.default_rng(0)
    pair, covered, found = base.pair_numbers(), 0, 0

    def seeds(mean):
        results = [base.subset(torch.arange(len(pair))) for _ in range(3)]
        for one in results:
            noise = chance.normal(0, 0.003) + chance.normal(0, 0.02, len(pair))
            one.ranks = torch.from_numpy(1 / (mean + noise))
        return results

    for _ in range(300):
        hardness = chance.uniform(0.3, 0.7, pair.max() + 1)[pair]
        gain = 0.02 + chance.normal(0, 0.05, pair.max() + 1)[pair]
        _, low, high = paired_difference(seeds(hardness + gain), seeds(hardness)).values()
        covered, found = covered + (low < 0.02 < high), found + (low > 0)
    assert 0.91 < covered / 300 < 0.99 and found / 300 > 0.9


@pytest.mark.parametrize("curvature", [1.0, 0.3])
def test_nearest_is_exact_for_close_points_at_the_boundary(example, curvature):
    model = CoPE.from_graph(example, hidden_channels=8, curvature=curvature)
    model.node_emb.weight.data[:20] = 1.7 + torch.randn(20, 8) / 1000
    frame = Predictor(model, example).nearest(example.entities[0], k=30)
    points = model.double().entity_embeddings()
    wanted = distance(points[:1], points, curvature).sort()
    assert frame["entity"].tolist() == [example.entities[i] for i in wanted.indices[1:31]]
    assert frame["distance"].tolist() == pytest.approx(wanted.values[1:31].tolist(), rel=1e-3)


@pytest.mark.parametrize(
    ("cls", "options", "p"),
    [
        (nn.ComplEx, {}, None),
        (nn.RotatE, {}, 2),
        (nn.CoEE, {}, 2),
        (nn.TransE, {"p_norm": 1}, 1),
        (nn.TransE, {"p_norm": 2}, 2),
    ],
)
def test_nearest_has_the_metric_that_the_docs_give_for_an_export(example, cls, options, p):
    model = cls.from_graph(example, hidden_channels=8, **options)
    points = model.entity_embeddings().detach().double()
    cosine = 1 - torch.cosine_similarity(points[:1], points)
    wanted = (torch.cdist(points[:1], points, p)[0] if p else cosine).sort().values[1:11]
    found = Predictor(model, example).nearest(example.entities[0])["distance"]
    assert found.tolist() == pytest.approx(wanted.tolist(), rel=1e-4)
