"""A search for good settings, on validation."""

from __future__ import annotations

import json
import os
import time
from typing import TYPE_CHECKING, Any

import torch

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from . import folder as folders
from . import recipes, storage
from .fitting import fit
from .memory import check_fits
from .run import choose_device

if TYPE_CHECKING:
    import optuna

JOURNAL, BEST = "trials.log", "best.json"


def _space(model: str, start: dict[str, Any]) -> dict[str, list[Any] | tuple[float, float]]:
    """Choices, or bounds on a log scale, around the recipe."""
    space: dict[str, list[Any] | tuple[float, float]] = {"lr": (start["lr"] / 8, start["lr"] * 8)}
    if start.get("regularization"):
        space["regularization"] = (start["regularization"] / 10, start["regularization"] * 10)
    if model not in ("paths", "riq-kgc"):
        width = start["hidden_channels"]
        space["hidden_channels"] = [width // 2, width, width * 2]
    rates = [0.0, 0.1, 0.2, 0.3, 0.5]
    own: dict[str, dict[str, Any]] = {
        "cope": {
            "dropout": rates,
            "activation": ["none", "relu", "tanh"],
            "gates": [False, True],
            "curvature": [1.0, 0.3, 0.1],
        },
        "coee": {"dropout": rates, "activation": ["none", "relu", "tanh"], "gates": [False, True]},
        "riq-kgc": {"embedding_dropout": rates, "dropout": rates[:3], "neighbor_dropout": [0.3, 0.5, 0.7]},
        "paths": {"max_fan_out": [32, 128, 512]},
    }
    classic = {"relation_prediction": [0.0, 0.1, 0.5, 1.0]}
    if "logit_scale" in start:
        space["logit_scale"] = (start["logit_scale"] / 4, start["logit_scale"] * 4)
    space |= own.get(model, classic)
    # The first trial is the recipe itself, so its values must be among the choices.
    return {
        key: [*options, start[key]]
        if isinstance(options, list) and start.get(key, options[0]) not in options
        else options
        for key, options in space.items()
    }


def tune(
    model: str,
    graph: KnowledgeGraph,
    *,
    out: str | os.PathLike,
    minutes: float = 10,
    preset: str = "default",
    device: str | torch.device | None = None,
    **fixed: Any,
) -> dict[str, Any]:
    """Searches with Optuna for ``minutes`` more, and returns the best settings so far, as ``fit`` takes them.

    The first trial is the preset. ``out`` keeps the trials, so calling again continues the search, and
    receives the result as ``best.json``. Settings in ``fixed`` are not searched. Test is never looked at.
    """
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage
    except ImportError:
        raise ImportError("Tuning needs Optuna: pip install optuna") from None
    if model == "blend":
        raise ValueError("A blend has no settings of its own. Tune its parts, train them, and blend those runs.")
    recipes.check_names(fixed, recipes.allowed_names(model))
    if not graph.valid.num_edges:
        raise ValueError("Tuning needs validation triples, and this graph has none.")
    folder, deadline = folders.as_folder(out), time.monotonic() + 60 * minutes
    if folder.exists() and not (folder / JOURNAL).exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} exists and is not a search, so it is left alone. Choose another --out.")
    chosen = choose_device(device)
    start = recipes.recipe(model, graph, preset, chosen) | fixed
    check_fits(recipes.make_plan(model, start, preset, graph), graph, chosen)  # Before the folder records them.
    space = {key: options for key, options in _space(model, start).items() if key not in fixed}
    keys = {split: graph.keys(graph.triples(split)) for split in SPLITS}
    subject = json.dumps([model, preset, fixed, storage.checksum(keys)], sort_keys=True)

    folder.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = JournalStorage(JournalFileBackend(str(folder / JOURNAL)))
    study = optuna.create_study(storage=journal, study_name="search", direction="maximize", load_if_exists=True)
    if study.user_attrs.get("subject", subject) != subject:
        raise ValueError(f"{folder} holds a search for another model, graph or settings. Choose another --out.")
    study.set_user_attr("subject", subject)
    study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), n_startup_trials=5)

    def finished() -> list[optuna.trial.FrozenTrial]:
        return study.get_trials(states=[optuna.trial.TrialState.COMPLETE])

    def attempt(trial: optuna.Trial) -> float:
        values: dict[str, Any] = {
            key: trial.suggest_categorical(key, options)
            if isinstance(options, list)
            else trial.suggest_float(key, *options, log=True)
            for key, options in space.items()
        }
        left = max(deadline - time.monotonic(), 1e-3) / 60
        run = fit(model, graph, preset=preset, device=device, minutes=left, test=False, **fixed, **values)
        if run.metrics is None:
            raise optuna.TrialPruned
        return run.metrics["valid"]["mrr"]

    if not finished():
        study.enqueue_trial({key: start.get(key, options[0]) for key, options in space.items()})
    study.optimize(attempt, timeout=max(0, deadline - time.monotonic()), catch=(FloatingPointError, MemoryError))
    if not finished():
        raise ValueError(f"No trial finished in {minutes:g} minutes. Give it more, or fix fewer epochs.")
    best = {"model": model, "preset": preset, **fixed, **study.best_params}
    storage.write_text(folder / BEST, json.dumps(best, indent=2))
    return best
