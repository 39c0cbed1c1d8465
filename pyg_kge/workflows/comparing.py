"""Trains several models over several seeds, on one split."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..files import as_path
from ..kernels.devices import choose_device
from ..ranking import Metrics
from ..ranking.differences import paired_difference
from ..runs import folder as folders
from ..runs.tables import write_comparison
from ..training.distributed import World
from .fitting import check_request, fit
from .job import minutes_left

Model: TypeAlias = str | type[KGEModel]
_AVERAGED = ("mrr", "hits@1", "hits@3", "hits@10", "mean_rank")


class Entry(NamedTuple):
    """A row of the comparison."""

    label: str
    model: Model
    settings: dict[str, Any]

    @property
    def folder_name(self) -> str:
        return "-".join(re.findall(r"[^\W_]+", self.label.lower()))


class Result(NamedTuple):
    """One seed's."""

    metrics: Metrics
    seconds: float
    parameters: int


def _entries(models: Sequence[Model] | Mapping[str, Any], shared: dict[str, Any]) -> list[Entry]:
    listed = [models] if isinstance(models, str | type) else models
    labelled = listed.items() if isinstance(listed, Mapping) else [(None, one) for one in listed]
    entries = []
    for label, given in labelled:
        model, own = given if isinstance(given, tuple) else (given, {})
        if not isinstance(model, str | type):
            raise TypeError("Each seed builds its own model, so pass the class, not an instance.")
        if "seed" in shared | own:
            raise ValueError("A comparison takes `seeds`, not the setting seed.")
        name = model if isinstance(model, str) else model.__name__
        entries.append(Entry(label or name, model, shared | own))
    if not entries or len({entry.folder_name for entry in entries} - {""}) < len(entries):
        raise ValueError("Give at least one model, and labels that differ in a letter or a digit.")
    return entries


def _row(label: str, results: list[Result], best: list[Result]) -> dict[str, Any]:
    seeds = pd.DataFrame(result.metrics.summary() for result in results)
    row = {"model": label, **seeds[list(_AVERAGED)].mean(), "mrr_std": seeds["mrr"].std()}
    row |= paired_difference([one.metrics for one in results], [one.metrics for one in best])
    row["popularity_mrr"], row["queries"] = seeds["popularity_mrr"][0], seeds["queries"][0]
    seconds = sum(result.seconds for result in results) / len(results)
    parameters = max(result.parameters for result in results)
    return row | {"seeds": len(results), "seconds": seconds, "parameters": parameters}


def _summarize(results: dict[str, list[Result]], seeds: list[int], split: str) -> pd.DataFrame:
    best = max(results.values(), key=lambda own: sum(result.metrics.mrr for result in own))
    frame = pd.DataFrame(_row(label, own, best) for label, own in results.items())
    frame.attrs["split"] = split
    frame.attrs["runs"] = [
        {"model": label, "seed": seed, **result.metrics.summary(), "seconds": result.seconds}
        for label, own in results.items()
        for seed, result in zip(seeds, own)
    ]
    return frame


def _run_folder(out: Path | None, entry: Entry, seed: int) -> Path | None:
    return out and out / entry.folder_name / str(seed)


def compare(
    models: Sequence[Model] | Mapping[str, Model | tuple[Model, dict[str, Any]]],
    graph: KnowledgeGraph,
    *,
    seeds: int | Sequence[int] = 3,
    out: str | os.PathLike | None = None,
    device: str | torch.device | None = None,
    minutes: float | None = None,
    test: bool = True,
    progress: bool | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Trains each model with each seed, and measures it by the standard protocol.

    Args:
        models: Names or classes. For variants, a dict from each row's label to its model, or to
            ``(model, settings)``.
        graph: What to train on, with one split for all.
        seeds: How many, from 0; or which.
        out: Keeps the runs, as ``LABEL/SEED``, and the tables. Calling again continues, and more
            models or seeds may be added.
        minutes: Raises ``TimeoutError`` after this much training, to be continued.
        test: With ``False``, compares on validation and leaves the test split unseen.
        device, progress: As for :func:`fit`.
        settings: For every model: any settings, ``preset``, ``callbacks`` or ``entity_vectors``.

    Returns:
        A row for each model, with means over the seeds. ``difference`` is its MRR less the best
        model's, with a paired 95% interval. ``attrs["runs"]`` has each seed's figures.

    Example:
        >>> table = compare(["distmult", "complex"], datasets.load("example"), seeds=2, epochs=2)
        >>> table["model"].tolist(), table["difference"].max().item()
        (['distmult', 'complex'], 0.0)
    """
    entries, split = _entries(models, settings), "test" if test else "valid"
    numbers = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    folder, chosen = None if out is None else as_path(out), choose_device(device)
    if not numbers or not getattr(graph, split).num_edges:
        raise ValueError(f"A comparison needs at least one seed, and some {split} triples.")
    if folder and folders.is_run(folder):
        raise FileExistsError(f"{folder} holds a run. Choose another `out`.")
    for entry in entries:  # Now, and not after hours of training the others.
        check_request(entry.model, graph, chosen, **entry.settings)

    results: dict[str, list[Result]] = {entry.label: [] for entry in entries}
    began = time.monotonic()
    for seed in numbers:
        for entry in entries:
            place = _run_folder(folder, entry, seed)
            choices: dict[str, Any] = {"out": place, "resume": place is not None, "test": False}
            choices |= {"minutes": minutes_left(minutes, began), "progress": progress}
            run = fit(entry.model, graph, device=chosen, seed=seed, **choices, **entry.settings)
            if run.metrics is None:
                raise TimeoutError(f"Paused at {entry.label}, seed {seed}. Repeat it to continue.")
            if run.metrics["status"] == "diverged":
                raise FloatingPointError(f"{entry.label}, seed {seed}: {run.notes[0]}")
            size = sum(parameter.numel() for parameter in run.model.parameters())
            results[entry.label].append(Result(run.evaluate(split), run.metrics["seconds"], size))

    frame = _summarize(results, numbers, split)
    if folder and World.join(chosen).is_first:
        write_comparison(frame, folder)
    return frame
