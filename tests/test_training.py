import json
import multiprocessing
import os
import random
import resource
import shutil
import time

import pandas as pd
import pytest
import torch
from conftest import NAMES, ROOT, RUN_FILES, facts, same_weights, small
from torch_geometric.nn import kge

from pyg_kge import CoPE, KnowledgeGraph, RiQKGC, evaluate, finalize, fit, load, tune
from pyg_kge.recipes import memory
from pyg_kge.runs import folder as folders
from pyg_kge.training import loop
from pyg_kge.training.optimizers import Optimizer

QUICK = {"hidden_channels": 16, "epochs": 4, "lr": 3e-3}


class Bilinear(kge.KGEModel):
    def forward(self, head_index, rel_type, tail_index):
        return (self.node_emb(head_index) * self.rel_emb(rel_type) * self.node_emb(tail_index)).sum(
            -1
        )

    def loss(self, *triples):
        return (1 + self(*self.random_sample(*triples)) - self(*triples)).relu().mean()


@pytest.fixture
def at_step(monkeypatch):
    """Runs an action before the optimiser's n-th step, with a checkpoint at every chance."""
    monkeypatch.setattr(loop, "CHECKPOINT_SPACING", 0)
    step = Optimizer.step

    def install(number, action):
        count = iter(range(10**9))

        def counted(self, lr):
            if next(count) == number:
                action(self)
            step(self, lr)

        monkeypatch.setattr(Optimizer, "step", counted)

    return install


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_leaves_its_files_and_keeps_the_best_weights(cope_run):
    names = {path.name for path in cope_run.path.iterdir() if not path.name.startswith(".")}
    assert names == RUN_FILES
    run = load(cope_run.path)
    assert [line["epoch"] for line in run.history] == list(range(1, 31))
    assert run.metrics["valid"]["mrr"] == pytest.approx(
        max(x["valid"]["mrr"] for x in run.history if x["valid"])
    )
    assert run.metrics["test"]["mrr"] > 0.4 and run.metrics["world_size"] == 1
    assert any(line.startswith("equation: loop_bias") for line in run.plan.departures)


@pytest.mark.parametrize(
    ("name", "settings", "step"),
    [
        *((name, {}, 22) for name in NAMES),
        ("cope", {"sparse": True, "negatives": 16}, 18),
        ("complex", {"sparse": True}, 5),
        ("riq-kgc", {"optimizer": "adamax", "fine_tune_epochs": 1}, 40),
    ],
)
def test_resuming_is_exact(name, settings, step, example, tmp_path, at_step):
    settings = {"epochs": 4, "batch_size": 128, **small(name), **settings}
    straight = fit(name, example, **settings)
    at_step(step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(name, example, out=tmp_path, **settings)
    resumed = fit(out=tmp_path, resume=True)
    assert (
        same_weights(straight.model, resumed.model)
        and resumed.metrics["test"] == straight.metrics["test"]
    )
    assert [x["loss"] for x in load(tmp_path).history] == pytest.approx(
        [x["loss"] for x in straight.history]
    )


def _train_when_told(pipe, graph, out):
    loop.CHECKPOINT_SPACING = 1  # Half of the time goes on writing, so that kills land there too.
    fit("cope", graph, epochs=1, hidden_channels=16)
    while pipe.recv():
        if (child := os.fork()) == 0:
            try:
                fit("cope", graph, out=out, resume=True, hidden_channels=16, epochs=60, lr=3e-3)
            finally:
                os._exit(0)
        time.sleep(pipe.recv())
        os.kill(child, 9)
        pipe.send(os.waitpid(child, 0)[1])


def test_twenty_kills_change_nothing(example, tmp_path):
    began = time.perf_counter()
    straight = fit("cope", example, hidden_channels=16, epochs=60, lr=3e-3)
    span = min(time.perf_counter() - began, 2) / 8
    context, chance, kills = multiprocessing.get_context("spawn"), random.Random(0), 0
    pipe, theirs = context.Pipe()
    context.Process(target=_train_when_told, args=(theirs, example, tmp_path), daemon=True).start()
    while kills < 20:
        pipe.send(True)
        pipe.send(chance.uniform(0, span) * (kills + 1) / 20)
        assert pipe.poll(120)
        kills += pipe.recv() == 9
        if (tmp_path / "metrics.json").exists():
            assert same_weights(straight.model, load(tmp_path).model)
            shutil.rmtree(tmp_path)
    pipe.send(False)
    assert same_weights(
        straight.model,
        fit(
            "cope", example, out=tmp_path, resume=True, hidden_channels=16, epochs=60, lr=3e-3
        ).model,
    )


def test_a_full_disk_loses_no_checkpoint(example, tmp_path, at_step):
    straight, limits = fit("cope", example, **QUICK), resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step(22, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    try:
        with pytest.raises(OSError, match="intact"):
            fit("cope", example, out=tmp_path, **QUICK)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "unfinished" in load(tmp_path).notes[0] and not list(tmp_path.glob("*.partial"))
    assert same_weights(straight.model, fit(out=tmp_path, resume=True).model)


def test_a_time_budget_pauses(example, tmp_path):
    assert fit("cope", example, out=tmp_path, minutes=1e-9, **QUICK).metrics is None
    with pytest.raises(ValueError, match="resume=True"):
        load(tmp_path)
    for wrong in (
        {"epochs": 5},
        {"model": "coee"},
        {"graph": KnowledgeGraph.read(example.frame(example.triples()), seed=3)},
    ):
        with pytest.raises(ValueError, match="Cannot resume"):
            fit(out=tmp_path, resume=True, **wrong)
    assert same_weights(
        fit("cope", example, **QUICK).model,
        fit("cope", example, out=tmp_path, resume=True, **QUICK).model,
    )


def test_divergence_keeps_the_best_weights(example, tmp_path, at_step):
    at_step(20, lambda optimizer: optimizer.parameters[0].grad.fill_(torch.nan))
    fit("cope", example, out=tmp_path, **QUICK)
    run = load(tmp_path)
    assert (
        run.metrics["status"] == "diverged" and len(run.history) == 2 and "diverged" in run.notes[0]
    )
    assert run.metrics["valid"]["mrr"] == pytest.approx(
        max(line["valid"]["mrr"] for line in run.history)
    )
    with pytest.raises(FloatingPointError, match="Lower lr"):
        fit("distmult", example, lr=1e30)


def test_a_finite_loss_that_keeps_growing_is_divergence(example):
    with pytest.raises(FloatingPointError, match="rose to over 1,000 times"):
        fit("distmult", example, lr=1e4, regularization=0)
    run = fit("rotate", example, lr=30, regularization=0, epochs=3)
    assert run.metrics["status"] == "diverged" and "ended at" in run.notes[0]


def test_nothing_is_overwritten_unasked(example, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(FileExistsError, match="not a run"):
        fit("cope", example, out=tmp_path, overwrite=True)
    first = fit("cope", example, out=(out := tmp_path / "run"), **QUICK)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fit("coee", example, out=out)
    with pytest.raises(ValueError, match="activation"):
        fit("coee", example, out=out, overwrite=True, activation="wrong")
    with folders.locked(out), pytest.raises(FileExistsError, match="Another process"):
        fit("coee", example, out=out, overwrite=True)
    assert same_weights(first.model, load(out).model)
    fit("coee", example, out=out, overwrite=True, **QUICK)
    assert load(out).plan.model == "coee" and (out / "notes.txt").exists()


@pytest.mark.parametrize(
    "name", ["run.json", "labels.json", "graph.safetensors", "model.safetensors", "metrics.json"]
)
@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_damaged_run_is_named(name, harm, cope_run, tmp_path):
    path = shutil.copytree(cope_run.path, tmp_path / "run") / name
    content = bytearray(path.read_bytes())
    content[-30] ^= 0x80
    path.write_bytes(content[: len(content) // 2] if harm == "cut" else content)
    with pytest.raises(ValueError, match=f"damaged.*{name}"):
        load(path.parent)


def test_a_newer_format_is_named(cope_run, tmp_path):
    path = shutil.copytree(cope_run.path, tmp_path / "run") / "run.json"
    path.write_text(json.dumps({"format": 4}))
    with pytest.raises(ValueError, match="newer"):
        load(path.parent)


@pytest.mark.parametrize(
    "path",
    sorted((ROOT / "tests" / "runs").glob("*/*")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_runs_saved_by_a_release_still_open(path, tmp_path):
    if not (path / "metrics.json").exists():
        path = fit(out=shutil.copytree(path, tmp_path / "run"), resume=True).path
    run = load(path)
    assert len(run.history) >= run.settings["epochs"] or run.plan.parts
    assert (run.graph.names is not None) == (path.parent.name == "format-3")
    run.report(tmp_path / "report.html")
    assert evaluate(run.model, run.graph).mrr == pytest.approx(run.metrics["test"]["mrr"], abs=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda g: CoPE(g.num_nodes, g.num_relations, 8, "M", curvature=0.5),
        lambda g: kge.TransE(g.num_nodes, g.num_relations, 8, p_norm=2),
        lambda g: kge.ComplEx(g.num_nodes, g.num_relations, 8, sparse=True),
        lambda g: RiQKGC(
            g.num_nodes,
            g.num_relations,
            edge_index=g.train.edge_index,
            edge_type=g.train.edge_type,
            **small("riq-kgc"),
        ),
    ],
)
def test_an_instance_trains_in_place_and_loads_by_itself(build, example, tmp_path):
    model = build(example)
    before = model.node_emb.weight.clone()
    assert fit(model, example, out=tmp_path, epochs=2).model is model and not torch.equal(
        before, model.node_emb.weight
    )
    again = load(tmp_path).model
    assert (
        type(again) is type(model) and evaluate(again, example).mrr == evaluate(model, example).mrr
    )


def test_a_users_class_needs_an_instance_to_load(example, tmp_path):
    run = fit(Bilinear(254, 10, 8), example, out=tmp_path, epochs=2)
    with pytest.raises(ValueError, match="your own class Bilinear.*model="):
        load(tmp_path)
    assert (
        load(tmp_path, model=Bilinear(254, 10, 8))
        .predict("Hue", "located_in")
        .equals(run.predict("Hue", "located_in"))
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must"),
        ({"lr": "x"}, "lr must"),
        ({"preset": "x"}, "preset"),
    ],
)
def test_wrong_settings_are_named(settings, message, example):
    with pytest.raises(ValueError, match=message):
        fit("cope", example, **settings)


def test_a_model_too_large_is_refused_with_what_would_fit(example, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda device: 2**30)
    with pytest.raises(MemoryError, match="hidden_channels=4096 would fit"):
        fit("cope", example, out=tmp_path / "run", hidden_channels=10**6)
    assert not (tmp_path / "run").exists()


def test_fit_leaves_the_global_generator_alone(example):
    state = torch.get_rng_state()
    fit("cope", example, **QUICK)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", NAMES)
def test_growing_matches_by_label_and_never_tests_on_trained_triples(name, example):
    frame = example.frame(example.triples())
    old = fit(name, KnowledgeGraph.read(frame[:900]), epochs=2, **small(name))
    new = pd.DataFrame(
        [("Aaron", "admires", person) for person in example.entities[:30]], columns=frame.columns
    )
    graph = KnowledgeGraph.read(pd.concat([frame[20:], new]), seed=5)
    assert facts(graph, "test") & facts(old.graph, "train")
    grown = fit(graph=graph, start_from=old, epochs=1, lr=1e-12)
    assert not facts(grown.graph, "valid", "test") & facts(old.graph, "train") and facts(
        grown.graph
    ) == facts(graph)
    if name not in ("riq-kgc", "paths", "pathnet"):  # Those read the new edges.
        for query in ({"head": "Hue"}, {"tail": "Asia"}):
            before, after = (
                r.predict(
                    relation="lives_in", include_known=True, candidates=["Hanoi", "Gdansk"], **query
                )
                for r in (old, grown)
            )
            assert after["score"].tolist() == pytest.approx(
                before["score"].tolist(), rel=1e-4, abs=1e-6
            )
    # A triple that left the graph and comes back is still one that these weights know.
    back = fit(
        graph=KnowledgeGraph.read(frame, holdout=(0.3, 0.3), seed=6), start_from=grown, epochs=1
    )
    assert not facts(back.graph, "valid", "test") & facts(old.graph, "train")


@pytest.mark.parametrize("name", ["cope", "riq-kgc", "blend"])
def test_a_final_fit_trains_on_everything_and_labels_its_metrics(name, example, tmp_path):
    held_out = fit(name, example, epochs=2, **({} if name == "blend" else small(name)))
    finalize(held_out, out=tmp_path)
    final = load(tmp_path)
    assert facts(final.graph, "train") == facts(example) and final.settings == held_out.settings
    assert (
        final.metrics["test"] == held_out.metrics["test"]
        and final.metrics["measured_on"] == "the held-out run"
    )
    assert "held-out run's" in final.notes[0]


@pytest.mark.parametrize("kept", [[3], [2, 0, 1]])
def test_a_final_fit_stops_where_validation_did(kept, example):
    settings = {"epochs": 5, "fine_tune_epochs": 2, "batch_size": 600, **small("riq-kgc")}
    held_out = fit("riq-kgc", example, **settings)
    held_out.metrics["kept_epochs"] = kept
    stages = [line["stage"] for line in finalize(held_out).history]
    assert stages == [stage for stage, epochs in enumerate(kept) for _ in range(epochs)]


def test_a_final_fit_follows_the_whole_schedule(example, monkeypatch):
    rates, step = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda self, lr: rates.append(lr) or step(self, lr))
    held_out = fit("cope", example, batch_size=2000, **QUICK)
    held_out.metrics["kept_epochs"] = [2]
    finalize(held_out)
    assert rates[4:] == rates[:2]


def test_tuning_resumes_and_gives_settings_that_fit_takes(example, tmp_path):
    fit("cope", example, **QUICK)  # Compiles, outside the budget.
    counts = []
    for _ in range(2):
        best = tune("cope", example, out=tmp_path, minutes=0.03, **QUICK)
        counts.append(len((tmp_path / "trials.log").read_text().splitlines()))
    assert counts[1] > counts[0] and json.loads((tmp_path / "best.json").read_text()) == best
    assert (
        fit(graph=example, **best).metrics["valid"]["mrr"]
        >= fit("cope", example, **QUICK).metrics["valid"]["mrr"]
    )
    with pytest.raises(ValueError, match="another model"):
        tune("coee", example, out=tmp_path, **QUICK)


def test_a_blends_parts_share_one_time_budget(example, monkeypatch):
    budgets, train = [], loop.Trainer.train
    monkeypatch.setattr(
        loop.Trainer,
        "train",
        lambda self, minutes, show: budgets.append(minutes) or train(self, None, show),
    )
    fit("blend", example, epochs=1, minutes=10)
    assert 10 >= budgets[-3] > budgets[-2] > budgets[-1]  # Those before are CoPE's trials.
