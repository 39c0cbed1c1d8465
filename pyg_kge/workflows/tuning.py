"""A search for good settings, on validation."""

import json
import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..files import PARTIAL, as_path, checksum, write_text
from ..kernels.devices import choose_device
from ..recipes import Recipe, memory
from ..recipes.base import SearchSpace
from ..recipes.checking import as_json
from ..recipes.registry import BLEND, RECIPES, recipe_for, usual_name
from ..runs import folder as folders
from ..training.distributed import World
from .choosing import choose
from .fitting import fit
from .job import Job

JOURNAL, BEST = "trials.log", "best.json"


def _space_around(recipe: Recipe, start: dict[str, Any], fixed: dict[str, Any]) -> SearchSpace:
    searched = set(recipe.names()) - set(fixed) - set(recipe.inapplicable(fixed))
    space = {
        name: options for name, options in recipe.search_space(start).items() if name in searched
    }
    for name, options in space.items():
        # The first trial is the preset itself, so its values must be among the choices.
        if isinstance(options, list) and name in start and start[name] not in options:
            space[name] = [*options, start[name]]
    return space


def _check_folder(folder: Path) -> None:
    ours = (folders.LOCK, JOURNAL + PARTIAL)
    is_search = not folder.exists() or (folder / JOURNAL).exists()
    if not is_search and any(entry.name not in ours for entry in folder.iterdir()):
        raise FileExistsError(
            f"{folder} exists and is not a search, so it is left alone. Choose another `out`."
        )


def tune(
    model: str | type[KGEModel],
    graph: KnowledgeGraph,
    *,
    out: str | os.PathLike,
    minutes: float = 10,
    preset: str = "default",
    device: str | torch.device | None = None,
    **fixed: Any,
) -> dict[str, Any]:
    """Searches for settings with Optuna. The first trial is the preset. Test is never looked at.

    Args:
        model: A name, or a ``KGEModel`` class.
        graph: A graph with validation triples.
        out: Keeps the trials, so that calling again continues the search, and ``best.json``.
        minutes: How much longer to search.
        preset, device: As for :func:`fit`.
        fixed: Settings and model arguments that are not searched.

    Returns:
        The best settings so far, as ``fit`` takes them.

    Example:
        >>> graph = datasets.load("example")
        >>> best = tune("distmult", graph, out="runs/search", minutes=0.05, epochs=1)
        >>> run = fit(graph=graph, **best)
    """
    if find_spec("optuna") is None:
        raise ImportError("Tuning needs Optuna: pip install optuna")
    from .search import Search

    model = usual_name(model)
    if model == BLEND:
        raise ValueError(
            "A blend has no settings of its own. Tune its parts, and blend their runs."
        )
    if isinstance(model, KGEModel):
        raise TypeError("Each trial builds its own model, so pass the class, not an instance.")
    if not graph.valid.num_edges:
        raise ValueError("Tuning needs validation triples, and this graph has none.")
    recipe, chosen, folder = recipe_for(model), choose_device(device), as_path(out)
    unchosen = recipe.values(graph, preset, chosen, fixed)
    memory.check_fits(recipe, recipe.plan(unchosen, preset, graph), graph, chosen)
    _check_folder(folder)
    start = choose(Job(None, chosen, World()), recipe, graph, preset, fixed).values
    choice = {name: value for name, value in start.items() if value != unchosen.get(name)}
    deadline = time.monotonic() + 60 * minutes

    def validation_mrr(values: dict[str, Any]) -> float | None:
        left = max(deadline - time.monotonic(), 1e-3) / 60
        values = choice | fixed | values
        run = fit(model, graph, preset=preset, device=chosen, minutes=left, test=False, **values)
        if run.metrics is None or run.metrics["status"] == "diverged":
            return None
        return run.metrics["valid"]["mrr"]

    keys = {split: graph.keys(graph.triples(split)) for split in SPLITS}
    subject = json.dumps([recipe.name, preset, as_json(fixed), checksum(keys)], sort_keys=True)
    with folders.locked(folder):
        search = Search(folder / JOURNAL, subject, _space_around(recipe, start, fixed))
        found = search.run(validation_mrr, recipe.default_arguments() | start, deadline)
        if found is None:
            raise ValueError(
                f"No trial finished in {minutes:g} minutes. Give more, or fix fewer epochs."
            )
        best = {"preset": preset, **choice, **as_json(fixed), **found}
        named = {"model": recipe.name} if recipe.name in RECIPES else {}
        write_text(folder / BEST, json.dumps(named | best, indent=2))
    return {"model": model} | best
