"""Whatever goes wrong, a folder holds the old run or the new one, whole."""

import json
import os
import shutil
import tracemalloc
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import DRUGS, ROLES, RUN_FILES, same_weights

from pyg_kge import KnowledgeGraph, blend, finalize, fit, load, tune

QUICK = {"hidden_channels": 8, "epochs": 2, "lr": 3e-3}


class Killed(BaseException):
    """Nothing catches it to clean up, as with a kill."""


@pytest.fixture
def failing_at(monkeypatch):
    """Runs some work with its n-th change to the disk failing. Returns whether it got that far."""

    def attempt(number, error, work):
        changes = count()

        def counted(change):
            def maybe(*arguments, **options):
                if next(changes) == number:
                    raise error
                return change(*arguments, **options)

            return maybe

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", counted(lambda descriptor: None))
            patch.setattr(Path, "replace", counted(Path.replace))
            try:
                work()
            except (Killed, OSError):
                assert next(changes) > number
                return True
        return False

    return attempt


@pytest.fixture(scope="module")
def parts(drugs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return [fit(name, drugs, out=folder / name, **QUICK) for name in ("distmult", "coee")]


def visible_files(folder):
    return {path.name for path in folder.iterdir()} - {".lock"}


@pytest.mark.parametrize(
    "error", [Killed(), OSError(28, "No space left on device")], ids=["kill", "full"]
)
@pytest.mark.parametrize("job", ["train", "train a blend", "blend", "finalize"])
def test_a_failure_at_any_write_leaves_the_old_run_or_the_new(
    job, error, parts, drugs, failing_at, tmp_path, monkeypatch
):
    monkeypatch.setattr("pyg_kge.training.loop.CHECKPOINT_SPACING", 10**6)
    work = {
        "train": lambda **where: fit("cope", drugs, **QUICK, **where),
        "train a blend": lambda **where: fit("blend", drugs, epochs=1, **where),
        "blend": lambda **where: blend(parts, **where),
        "finalize": lambda **where: finalize(parts[1], **where),
    }[job]
    old, new, survivors = parts[0], work(), set()
    for number in count(step=3 if job == "train a blend" else 1):
        out = shutil.copytree(old.path, tmp_path / str(number))
        (out / "notes.txt").write_text("mine")
        if not failing_at(number, error, lambda out=out: work(out=out, overwrite=True)):
            break
        found = load(out)
        survivor = old if found.plan.model == old.plan.model else new
        assert (
            same_weights(found.model, survivor.model)
            and found.metrics["test"] == survivor.metrics["test"]
        )
        survivors.add(survivor.plan.model)
        resumed = fit(out=out, resume=True)
        assert any(same_weights(resumed.model, one.model) for one in (old, new))
    assert len(survivors) == 2 and visible_files(out) == RUN_FILES | {"notes.txt"}


@pytest.mark.parametrize("name", ["cope", "blend"])
def test_a_new_run_resumes_after_a_failure_at_any_write(name, drugs, failing_at, tmp_path):
    straight = fit(name, drugs, epochs=2)
    for number in count(step=4 if name == "blend" else 1):
        out = tmp_path / str(number)
        if not failing_at(number, Killed(), lambda out=out: fit(name, drugs, out=out, epochs=2)):
            break
        assert same_weights(fit(name, drugs, out=out, epochs=2, resume=True).model, straight.model)
        assert visible_files(out) == RUN_FILES
    assert number > 10


@pytest.mark.parametrize(
    "settings",
    [
        ["--model", "blend", "--epochs", "0"],
        ["--set", "relation_prediction=0.5"],
        ["--set", "lr=3"],
    ],
    ids=" ".join,
)
def test_overwriting_with_settings_that_fail_keeps_the_old_run(settings, parts, command, tmp_path):
    out = shutil.copytree(parts[0].path, tmp_path / "run")
    command("train", DRUGS, "--out", out, "--overwrite", *settings, code=1)
    assert same_weights(load(out).model, parts[0].model) and visible_files(out) == RUN_FILES


def test_settings_that_fail_at_once_do_not_block_the_folder(drugs, tmp_path):
    with pytest.raises(ValueError, match="relation_prediction"):
        fit("cope", drugs, out=tmp_path, relation_prediction=0.5)
    assert fit("cope", drugs, out=tmp_path, **QUICK).metrics


def test_a_paused_replacement_leaves_the_old_run_in_use(parts, drugs, tmp_path):
    out = shutil.copytree(parts[0].path, tmp_path / "run")
    fit("cope", drugs, out=out, overwrite=True, minutes=1e-9, **QUICK)
    assert load(out).plan.model == "distmult"
    fit(out=out, resume=True)
    assert same_weights(load(out).model, fit("cope", drugs, **QUICK).model)


def test_one_lock_covers_a_blend_and_its_parts(drugs, tmp_path, monkeypatch):
    from pyg_kge.training.loop import Trainer

    train, refusals = Trainer.train, []

    def intrude(self, *arguments):
        monkeypatch.setattr(Trainer, "train", train)
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(FileExistsError) as refusal:
                fit("cope", drugs, out=tmp_path, **QUICK, **options)
            refusals.append(refusal)
        return train(self, *arguments)

    monkeypatch.setattr(Trainer, "train", intrude)
    assert fit("blend", drugs, out=tmp_path, epochs=1).plan.model == "blend" and len(refusals) == 3


@pytest.mark.parametrize("where", [["--out", "run"], []], ids=["named", "default folder"])
def test_a_stopped_blend_resumes_without_being_named(where, command):
    command("train", DRUGS, "--model", "blend", "--epochs", 2, "--minutes", 1e-9, *where)
    assert len(command("train", DRUGS, "--resume", "--json", *where)["parts"]) == 3


def test_resuming_with_other_settings_or_data_is_refused(parts, drugs, tmp_path):
    fit("blend", drugs, out=tmp_path / "blend", epochs=1)
    for other in ({"epochs": 2}, {"seed": 1}, {"lr": 0.5}):
        with pytest.raises(ValueError, match="Cannot resume"):
            fit("blend", drugs, out=tmp_path / "blend", resume=True, **other)

    frame = drugs.frame(drugs.triples())
    more = [frame, pd.DataFrame([("aspirin", "treats", "angina")], columns=ROLES)]
    graph, growing = (
        KnowledgeGraph.read(frame, seed=1),
        {"start_from": parts[0], "out": tmp_path / "grown"},
    )
    fit(graph=graph, **growing)
    assert fit(graph=graph, resume=True, **growing).metrics
    with pytest.raises(ValueError, match="Cannot resume"):
        fit(graph=KnowledgeGraph.read(pd.concat(more), seed=1), resume=True, **growing)


def test_growing_from_the_additions_alone_is_refused(parts):
    additions = pd.DataFrame([("aspirin", "treats", "gout"), ("colchicine", "treats", "gout")])
    with pytest.raises(ValueError, match="To add facts, give the whole graph"):
        fit(graph=KnowledgeGraph.read(additions), start_from=parts[0])


@pytest.mark.parametrize("name", sorted(RUN_FILES - {"labels.json"}))
def test_a_file_of_another_run_is_refused(name, parts, drugs, tmp_path):
    fit("distmult", drugs, out=tmp_path, seed=1, **QUICK)
    shutil.copy(parts[0].path / name, tmp_path / name)
    with pytest.raises(ValueError, match="belongs to another run"):
        load(tmp_path)


def test_files_follow_the_umask(drugs, tmp_path):
    before = os.umask(0o027)
    try:
        run = fit("cope", drugs, out=tmp_path, **QUICK)
        run.export(tmp_path / "e.npz")
    finally:
        os.umask(before)
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in visible_files(tmp_path)} == {0o640}


def test_a_kill_while_tensors_are_written_leaves_nothing_stray(drugs, tmp_path, monkeypatch):
    import sys

    module = next(
        m
        for name, m in list(sys.modules.items())
        if name.startswith("pyg_kge.") and hasattr(m, "save_file")
    )

    def die(tensors, path, metadata):
        (Path(path).parent / ".tmpAb12Cd").write_text("half")  # Where safetensors writes first.
        raise Killed

    fit("cope", drugs, out=tmp_path, minutes=1e-9, **QUICK)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(module, "save_file", die)
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
        fit(out=tmp_path, resume=True)
    assert list(tmp_path.rglob(".tmp*"))
    fit(out=tmp_path, resume=True)
    assert visible_files(tmp_path) == RUN_FILES


@pytest.mark.parametrize("lr", ["3", "10", "1e4"])
def test_divergence_is_an_error_of_one_line(lr, command):
    *_, last = command("train", DRUGS, "--set", f"lr={lr}", code=1).splitlines()
    assert last.startswith("Error: Training diverged") and "Lower lr" in last


def test_words_for_yes_and_no_mean_what_they_say(command):
    command(
        "train",
        DRUGS,
        "--epochs",
        1,
        "--set",
        "gates=no",
        "--set",
        "sparse=no",
        "--set",
        "loop_bias=Yes",
        "--out",
        "run",
    )
    model = load("run").model
    assert model.gates is None and not model.node_emb.sparse and model.loop_bias is not None


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("riq-kgc", "layers=2"),
        ("riq-kgc", "hop_sizes=[1,2,'x']"),
        ("cope", "gates=maybe"),
        ("paths", "max_fan_out=1.5"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(name, setting, command):
    error = command("train", DRUGS, "--model", name, "--set", setting, code=1)
    assert error.startswith(f"Error: {setting.split('=')[0]} must be") and error.count("\n") == 1


def test_a_search_survives_a_failure_at_any_write(drugs, failing_at, tmp_path):
    def search():
        return tune("distmult", drugs, out=tmp_path, minutes=0.01, **QUICK)

    fit("distmult", drugs, **QUICK)  # Compiles, outside the budget.
    for number in range(4):
        assert failing_at(number, OSError(28, "No space left on device"), search)
    best = search()
    with open(tmp_path / "trials.log", "a") as journal:
        journal.write('{"op_code": 4, "worker')
    assert search().keys() == best.keys() == json.loads((tmp_path / "best.json").read_text()).keys()


def test_a_search_needs_no_symlink_and_ignores_a_stale_lock(drugs, tmp_path, monkeypatch):
    def forbidden(*arguments):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", forbidden)
    (tmp_path / "trials.log").touch()
    (tmp_path / "trials.log.lock").touch()
    assert "lr" in tune("distmult", drugs, out=tmp_path, minutes=0.02, hidden_channels=8, epochs=2)


def test_a_search_leaves_out_what_a_variant_lacks(drugs, tmp_path):
    fit("cope", drugs, variant="A", **QUICK)
    best = tune("cope", drugs, out=tmp_path, minutes=0.02, variant="A", **QUICK)
    assert not {"gates", "dropout"} & best.keys() and fit(graph=drugs, **best).metrics


def test_one_long_label_does_not_inflate_an_export(tmp_path):
    labels = [f"e{i}" for i in range(4000)] + ["x" * 10_000]
    graph = KnowledgeGraph.read(pd.DataFrame({"head": labels, "relation": "r", "tail": "e0"}))
    run = fit("distmult", graph, epochs=1, hidden_channels=4)
    tracemalloc.start()
    run.export(tmp_path / "e.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (tmp_path / "e.npz").stat().st_size < 2**20 and peak < 2**25
    assert np.load(tmp_path / "e.npz")["labels"].tolist() == graph.entities
