"""An Optuna study that is saved whole after each trial. Only ``tune`` imports it, when called."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import TrialState

from ..files import write_text
from ..recipes.base import SearchSpace


class _Journal(BaseJournalBackend):
    """Optuna's own file is torn by a full disk, and its lock outlasts a kill."""

    def __init__(self, path: Path) -> None:
        self.path = path
        *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
        self.logs = [json.loads(line) for line in lines]

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs

    def save(self) -> None:
        write_text(self.path, "".join(json.dumps(log) + "\n" for log in self.logs))


class Search:
    """``subject`` says what is searched, so that a folder is not continued with something else."""

    def __init__(self, path: Path, subject: str, space: SearchSpace) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.journal, self.space = _Journal(path), space
        self.study = optuna.create_study(
            storage=JournalStorage(self.journal),
            study_name="search",
            direction="maximize",
            load_if_exists=True,
        )
        if self.study.user_attrs.get("subject", subject) != subject:
            raise ValueError(
                f"{path.parent} holds a search for another model, graph or settings. "
                "Choose another `out`."
            )
        self.study.set_user_attr("subject", subject)
        self.study.sampler = optuna.samplers.TPESampler(
            seed=len(self.study.trials), n_startup_trials=5
        )

    def _has_result(self) -> bool:
        return bool(self.study.get_trials(states=[TrialState.COMPLETE]))

    def _suggest(self, trial: optuna.Trial) -> dict[str, Any]:
        return {
            name: trial.suggest_categorical(name, options)
            if isinstance(options, list)
            else trial.suggest_float(name, *options, log=True)
            for name, options in self.space.items()
        }

    def run(
        self,
        measure: Callable[[dict[str, Any]], float | None],
        start: dict[str, Any],
        deadline: float,
    ) -> dict[str, Any] | None:
        """Tries values until the deadline, beginning with ``start``. Returns the best so far."""
        if not self._has_result():
            self.study.enqueue_trial(
                {name: start.get(name, self.space[name][0]) for name in self.space}
            )
        while time.monotonic() < deadline:
            trial = self.study.ask()
            try:
                result = measure(self._suggest(trial))
            except (FloatingPointError, MemoryError):
                result = None
            self.study.tell(trial, result, TrialState.FAIL if result is None else None)
            self.journal.save()
        return self.study.best_params if self._has_result() else None
