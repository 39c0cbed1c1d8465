"""The accuracy suite's runner, and that the docs' tables are what the recorded results give."""

import pytest
from conftest import ROOT

from benchmarks import accuracy, render
from benchmarks.__main__ import parser
from benchmarks.experiments import EXPERIMENTS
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
