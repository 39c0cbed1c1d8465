import pandas as pd
import pytest
from conftest import INPUTS, python

from pyg_kge import load

SMALL = ["--epochs", "2", "--set", "hidden_channels=8"]


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "pyg_kge", "--help")
    assert "predict" in result.stdout and not any(
        name in result.stderr for name in ("torch", "pandas", "numpy")
    )


def test_training_prints_metrics_and_predictions_and_picks_a_free_folder(command):
    printed = command("train", *SMALL)
    assert all(text in printed for text in ("synthetic", "by popularity", "Some predictions"))
    assert command("train", *SMALL, "--json")["test"] == command(
        "evaluate", "runs/example-cope", "--json"
    )
    assert "runs/example-cope-2" in command("train", "--resume")


def test_json_is_alone_on_standard_output(command, cope_run):
    found = command(
        "predict", cope_run.path, "--tail", "Hue", "--relation", "lives_in", "-k", 3, "--json"
    )
    assert [list(row) for row in found] == [["head", "relation", "tail", "score"]] * 3
    assert command("inspect", INPUTS / "padded.tsv", "--json")["triples"] == 6
    assert not command("evaluate", cope_run.path, "--split", "valid", "--raw", "--json")[
        "protocol"
    ]["filtered"]
    assert command("classify", cope_run.path, "--json")["accuracy"] > 0.85


def test_labels_stay_text_in_terminals_and_spreadsheets(command, tmp_path):
    (tmp_path / "odd.tsv").write_text("a\tr\t\x1b[2J[bold]x\nb\tr\t=1+1\n", encoding="utf-8")
    assert "Nothing could be held out" in command("train", "odd.tsv", "--out", "run", *SMALL)
    shown = command("predict", "run", "--head", "b", "--relation", "r", "--include-known")
    assert "\\x1b[2J[bold]x" in shown and "\x1b" not in shown
    command("predict", "run", "--head", "a", "--relation", "r", "--out", "found.csv")
    assert "'=1+1" in set(pd.read_csv("found.csv")["tail"])


def test_settings_reach_the_run(command, tmp_path):
    (tmp_path / "s.json").write_text('{"model": "coee", "lr": 0.5, "epochs": 9}')
    pairs = [
        part
        for pair in ("activation=none", "gates=true", "negatives=null", "dropout=.25")
        for part in ("--set", pair)
    ]
    command(
        "train",
        INPUTS / "unknown-header.csv",
        "--header",
        "--settings",
        "s.json",
        *SMALL,
        *pairs,
        "--out",
        "run",
    )
    run = load("run")
    wanted = {
        "lr": 0.5,
        "epochs": 2,
        "activation": "none",
        "gates": True,
        "negatives": None,
        "dropout": 0.25,
    }
    assert run.plan.model == "coee" and wanted.items() <= run.settings.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere.csv"], "no file, folder or benchmark"),
        (["train", INPUTS / "missing-tail.tsv"], "line 4"),
        (["train", "--model", "gpt"], "Unknown model"),
        (["train", "--device", "cuda:99"], "not available"),
        (["train", "--device", "abacus"], "not available"),
        (["train", "--device", "mps"], "use cpu or cuda"),
        (["train", "--set", "dropout=2"], "dropout"),
        (["train", "--set", "dropout=high"], "dropout"),
        (["train", "--set", "out=x"], "Unknown setting"),
        (["train", "--model", "riq-kgc", "--set", "hidden_channels=30"], "divisible by 4"),
        (["train", "--out", "none", "--resume"], "holds no run"),
        (["evaluate", "."], "not a run"),
        (["evaluate", "RUN", "--split", "dev"], "--split takes"),
        (["predict", "RUN", "--head", "Hue"], "--relation"),
        (["predict", "RUN", "--head", "Hoe", "--relation", "knows"], "Did you mean 'Hue'"),
        (["predict", "RUN", "--head", "Hue", "--relation", "knows", "-k", "0"], "at least 1"),
        (["predict", "RUN", "--queries", INPUTS / "clean.tsv"], "line 1: a query must leave"),
        (
            ["predict", "RUN", "--triples", INPUTS / "clean.tsv", "--candidates", "seen"],
            "does not apply",
        ),
        (["classify", "RUN", "--out", "judged.csv"], "Give triples"),
        (
            ["classify", "RUN", INPUTS / "clean.tsv", "--false-test", INPUTS / "clean.tsv"],
            "Give triples",
        ),
        (["tune", "--model", "blend"], "Tune its parts"),
        (["tune", "--set", "lr=fast"], "lr must be a number"),
        (["tune", "--set", "hidden_channels=wide"], "whole number"),
        (["export", "RUN", "--out", "x.xlsx"], "Cannot export"),
        (["blend", "RUN", "--out", "x"], "at least two"),
    ],
)
def test_user_errors_are_one_line(arguments, message, command, cope_run, tmp_path):
    error = command(*(cope_run.path if word == "RUN" else word for word in arguments), code=1)
    assert error.startswith("Error: ") and message in error and not list(tmp_path.iterdir())
