"""The package's shape: layers, no circles, and one place for each kind of knowledge."""

import ast
import graphlib
import re

import pytest
from conftest import ROOT, python

PACKAGE = ROOT / "pyg_kge"
# Each imports only from those before it.
LAYERS = [
    "files",
    "data",
    "kernels",
    "nn",
    "ranking",
    "recipes",
    "training",
    "runs",
    "workflows",
    "cli",
]
SOURCES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
    if path.name not in ("__init__.py", "__main__.py") or path.parent != PACKAGE
}


def imports(module, source):
    """Yields the package's modules that one imports, in any function or for type checking alone."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("pyg_kge")):
            named = tuple(node.module.split(".")) if node.module else ()
            parent = module[: -node.level] + named if node.level else named[1:]
            for alias in node.names:
                options = (
                    (*parent, alias.name),
                    (*parent, alias.name, "__init__"),
                    parent,
                    (*parent, "__init__"),
                )
                yield from [option for option in options if option in SOURCES][:1]


def check_imports(sources):
    graph = {module: set(imports(module, source)) for module, source in sources.items()}
    for module, used in graph.items():
        for other in used:
            assert LAYERS.index(other[0]) <= LAYERS.index(module[0]), f"{module} imports {other}"
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_follow_the_layers_and_form_no_circle():
    check_imports(SOURCES)


@pytest.mark.parametrize(
    ("line", "error"),
    [("from ..runs import Run", AssertionError), ("from .base import Scorer", graphlib.CycleError)],
)
def test_that_check_can_fail(line, error):
    with pytest.raises(error):
        check_imports(SOURCES | {("nn", "objective"): line})


def modules_matching(pattern):
    return {module for module, source in SOURCES.items() if re.search(pattern, source)}


def test_only_the_kernels_ask_which_device_this_is():
    askers = modules_matching(r"\.is_(cuda|cpu)\b|device\.type|torch\.cuda|dist\.(all_|broadcast)")
    assert {module[0] for module in askers} == {"kernels"}


def test_only_a_model_and_its_recipe_know_it():
    def code(source):
        return re.sub(r'""".*?"""|#[^\n]*', "", source, flags=re.S)

    pattern = (
        r'CoPE|CoEE|RiQ|ComplEx|Paths\b|"(riq-kgc|coee|rotate|transe|distmult)"|node_emb|tail_bias'
    )
    knowing = {module[0] for module, source in SOURCES.items() if re.search(pattern, code(source))}
    assert knowing - {"cli"} <= {"nn", "recipes", "kernels"}  # The command's help lists the names.


def test_submodules_are_attributes_and_a_failed_import_shows_its_cause():
    assert "Objective" in python("-c", "import pyg_kge; print(pyg_kge.nn.Objective)").stdout
    result = python("-c", "import torch; del torch.jit.script; from pyg_kge import fit")
    assert (
        "ImportError" in result.stderr.splitlines()[-1]
        and "'script'" in result.stderr.splitlines()[-1]
    )
