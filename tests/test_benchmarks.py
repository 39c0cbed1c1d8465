"""The accuracy suite's runner, and that the docs' tables are what the recorded results give."""

import json
import subprocess

import pytest
from conftest import ROOT

from benchmarks import accuracy, render, speed
from benchmarks.__main__ import parser
from benchmarks.experiments import EXPERIMENTS
from benchmarks.timing import Job
from pyg_kge import fit


def test_an_experiment_pauses_resumes_and_is_recorded_once(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, path = "untuned/example/distmult", tmp_path / "mine.jsonl"
    command = ["accuracy", "--only", name, "--out", str(path)]
    accuracy.run(parser.parse_args([*command, "--minutes", "1e-9"]))
    assert not path.exists()
    accuracy.run(parser.parse_args(command))
    first = path.read_text()
    accuracy.run(parser.parse_args(command))
    assert path.read_text() == first
    direct = fit("distmult", example, device="cpu").metrics["test"]["mrr"]
    assert accuracy.read(path)[name, 0]["test"]["mrr"] == pytest.approx(direct, abs=1e-5)


def test_a_run_left_by_another_recipe_is_not_recorded(example, tmp_path):
    experiment = EXPERIMENTS["untuned/example/distmult"]
    fit("distmult", example, out=tmp_path / experiment.name / "0", epochs=1)
    with pytest.raises(ValueError, match="Cannot resume with epochs"):
        accuracy.train(experiment, 0, "cpu", None, tmp_path)


@pytest.mark.parametrize("page", sorted((ROOT / "docs").glob("*.md")), ids=lambda page: page.name)
def test_tables_match_the_recorded_results(page):
    text = page.read_text("utf-8")
    assert render.with_tables(text) == text


def test_each_speed_job_is_saved_before_the_next_begins(tmp_path, monkeypatch):
    def group(setup):
        yield Job("first", "toy", "calls", {"ours": lambda: 1, "theirs": lambda: 1}, ("ours",))
        raise KeyboardInterrupt

    monkeypatch.setitem(speed.GROUPS, "toy", group)
    with pytest.raises(KeyboardInterrupt):
        speed.run(parser.parse_args(["--only", "toy", "--out", str(tmp_path / "speed.json")]))
    assert json.loads((tmp_path / "speed.json").read_text())["groups"]["toy"][0]["job"] == "first"


def test_the_gpu_command_trains_first_and_is_stopped_within_8_minutes(monkeypatch, capsys):
    def too_slow(command, check, timeout):
        assert timeout < 8 * 60 and "cuda" in command
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(subprocess, "run", too_slow)
    speed.run_on_gpu(parser.parse_args(["gpu"]))
    assert "The time is up" in capsys.readouterr().out
    is_training = [speed.GROUPS[name].__module__.endswith("training") for name in speed.GPU_GROUPS]
    assert is_training == sorted(is_training, reverse=True)
