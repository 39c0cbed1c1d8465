"""The docs' `console` and `python` blocks run, in order, and their links lead somewhere."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import sys

import pytest
import torch
from conftest import ROOT

import pyg_kge
from pyg_kge import cli, ranking
from pyg_kge.recipes import registry

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "datasets" / "README.md"]
BLOCK = re.compile(r"```(console|python)\n(.*?)```", re.S)


@pytest.fixture
def scratch_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    registered = dict(registry.RECIPES)
    yield
    registry.RECIPES.clear()
    registry.RECIPES.update(registered)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_snippets_run(page, scratch_checkout, monkeypatch):
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "console" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert stop.value.code == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_example_script_learns():
    names = runpy.run_path(ROOT / "examples" / "pyg_script.py")
    assert names["evaluate"](names["model"], names["graph"]).mrr > 0.3


def test_the_page_on_adding_a_model_shows_the_example_file():
    page = (ROOT / "docs" / "adding-a-model.md").read_text("utf-8")
    assert (ROOT / "examples" / "mure.py").read_text("utf-8") in page


def public_objects():
    found = [pyg_kge.datasets.load, pyg_kge.datasets.false_triples]
    found += [pyg_kge.datasets.KGDataset, pyg_kge.datasets.CoDEx]
    for module in (pyg_kge, pyg_kge.nn, pyg_kge.recipes, ranking):
        found += [getattr(module, name) for name in module.__all__]
    return list(dict.fromkeys(one for one in found if not inspect.ismodule(one)))


@pytest.mark.parametrize("public", public_objects(), ids=lambda one: one.__name__)
def test_help_is_enough_to_work_from(public, cope_run, scratch_checkout):
    text = inspect.getdoc(public)
    assert "Args:" in text and "Example:" in text
    for name in inspect.signature(public).parameters:
        assert re.search(rf"\b{name}\b", text), name
    if inspect.isclass(public):
        members = [name for name in vars(public) if not name.startswith("_")]
        callables = [name for name in members if inspect.isroutine(getattr(public, name))]
        assert [name for name in callables if not inspect.getdoc(getattr(public, name))] == []
    elif inspect.signature(public).return_annotation is not None:
        assert "Returns:" in text

    names = {name: getattr(pyg_kge, name) for name in pyg_kge.__all__}
    names |= {"torch": torch, "run": cope_run}
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(public, extraglobs=names):
        runner.run(test)
    assert not runner.failures
