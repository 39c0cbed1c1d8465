"""Prediction never changes a model, is safe from many threads, and reflects the current weights."""

import copy
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import NAMES, ROOT, python, small
from torch.testing import assert_close

from pyg_kge import Classifier, blend, evaluate, fit, load
from pyg_kge.ranking import Predictor

QUERIES = [("Hue", "located_in", None), (None, "knows", "Python")] * 20


def answers(run):
    frames = run.predict("Hue Design lead", "knows"), run.predict_many(QUERIES, k=3)
    return [score for frame in frames for score in frame["score"]]


def fresh_answers(run):
    """From a model that has never been asked anything."""
    model = fit(run.plan.model, run.graph, epochs=1, **small(run.plan.model)).model
    model.load_state_dict(run.model.state_dict())
    return answers(Predictor(model, run.graph))


@pytest.mark.parametrize("name", NAMES)
def test_any_order_of_predicting_training_and_loading_gives_a_fresh_models_scores(
    name, example, tmp_path
):
    run = fit(name, example, out=tmp_path, epochs=1, **small(name))
    saved, batch = copy.deepcopy(run.model.state_dict()), example.triples("train")
    optimizer = torch.optim.Adam(run.model.parameters(), lr=0.05, fused=True)

    def fused_step():
        run.model.train().loss(*batch).backward()
        optimizer.step()

    def edit_data():
        for parameter in run.model.parameters():
            parameter.data.mul_(0.9)

    changes = [fused_step, edit_data, lambda: run.model.load_state_dict(saved)]
    changes.append(lambda: fit(run.model, example, epochs=1))
    for change in random.Random(name).sample(changes * 2, 8):
        answers(run)
        change()
        assert answers(run) == pytest.approx(fresh_answers(run), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", ["cope", "riq-kgc", "complex"])
def test_threads_agree_and_leave_the_model_trainable(name, example):
    run = fit(name, example, epochs=1, **small(name))
    wanted, attributes = answers(run), set(vars(run.model))
    run.model.train()
    with ThreadPoolExecutor(8) as pool:
        assert all(found == wanted for found in pool.map(lambda _: answers(run), range(48)))
    assert (
        all(module.training for module in run.model.modules())
        and set(vars(run.model)) == attributes
    )
    before = {name: p.clone() for name, p in run.model.named_parameters() if "emb" in name}
    fit(run.model, example, epochs=1)
    assert not any(
        torch.equal(weight, run.model.get_parameter(name)) for name, weight in before.items()
    )


def test_everything_works_in_inference_mode(cope_run, example):
    paths = fit("paths", example, epochs=1)
    with torch.inference_mode():
        run = load(cope_run.path)
        assert answers(run) == answers(cope_run) and len(run.predict(relation="knows")) == 10
        assert Classifier(run).evaluate() == Classifier(cope_run).evaluate()
        assert evaluate(run.model, example).mrr == run.metrics["test"]["mrr"]
        blended = blend([cope_run, paths])
    assert_close(blended.model.weight, blend([cope_run, paths]).model.weight)


def test_a_callers_autocast_does_not_reach_a_ranking(example):
    model = fit("complex", example, epochs=2, hidden_channels=16).model
    with torch.autocast("cpu", torch.bfloat16):
        ranks = evaluate(model, example).ranks
    assert torch.equal(ranks, evaluate(model, example).ranks)


def test_threads_survive_numbas_fallback_pool(cope_run):
    script = """
import sys, torch, pyg_kge
from concurrent.futures import ThreadPoolExecutor
run = pyg_kge.load(sys.argv[1])
def ask(_):
    torch.set_num_threads(2)
    return len(run.predict_many([(name, "knows", None) for name in run.graph.entities], k=1))
print(sum(ThreadPoolExecutor(8).map(ask, range(200))))
"""
    settings = {
        "NUMBA_THREADING_LAYER": "workqueue",
        "NUMBA_NUM_THREADS": "2",
        "OMP_NUM_THREADS": "2",
    }
    result = python("-c", script, cope_run.path, env=os.environ | settings)
    assert result.stdout.strip() == str(200 * 254), result.stderr


def test_it_works_with_nowhere_to_cache(tmp_path):
    """A file stands where each cache folder would be made, which stops even root."""
    package = shutil.copytree(
        ROOT / "pyg_kge", tmp_path / "pyg_kge", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))
    }
    script = "import pyg_kge as k; print(k.__file__); "
    script += "print(k.fit('distmult', k.datasets.load('example'), epochs=1))"
    result = python("-c", script, cwd=tmp_path, env=environment | {"HOME": str(home)})
    assert str(package) in result.stdout and "Run(distmult" in result.stdout, result.stderr
