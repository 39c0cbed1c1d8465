"""Saves a run as it is made, so that its folder always holds the old run or the new one, whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data import KnowledgeGraph
from ..files import remove
from ..ranking import Predictor
from ..recipes.settings import Plan
from . import folder as folders
from .rebuilding import make_probe
from .storage import SavedRun


class RunWriter:
    """Writes into a locked folder.

    A run that is to replace another stays staged until it has finished.
    """

    def __init__(self, folder: Path, saved: SavedRun) -> None:
        self.folder, self.saved = folder, saved

    @classmethod
    @contextmanager
    def new_run(cls, folder: Path, graph: KnowledgeGraph, overwrite: bool) -> Iterator["RunWriter"]:
        """Takes a folder, and stages a run in it. That becomes one with :meth:`start`."""
        folders.check_available(folder, overwrite)
        with folders.locked(folder):
            folders.recover(folder)
            folders.check_available(folder, overwrite)  # Another process may have taken it.
            writer = cls(folder, SavedRun.create(folders.stage(folder)))
            writer.saved.write_graph(graph)
            writer.saved.write_history([])
            with writer._discarding_if_unusable():
                yield writer

    @property
    def is_staged(self) -> bool:
        return self.saved.folder != self.folder

    @property
    def would_replace_a_run(self) -> bool:
        return self.is_staged and folders.is_run(self.folder)

    def start(self, plan: Plan) -> None:
        """From here on, the run can be resumed."""
        self.saved.write_plan(plan)
        if not self.would_replace_a_run:
            self.publish()

    def publish(self) -> None:
        if self.is_staged:
            folders.publish(self.folder)
            self.saved.folder = self.folder

    def write_model(self, run: Predictor, plan: Plan, history: list[dict[str, Any]]) -> None:
        if plan.parts:  # A blend has its history, and its parts' plans, only now.
            self.saved.write_history(history)
            if folders.is_run(self.saved.folder):
                self.saved.write_plan(plan)
        self.saved.write_weights(run.model.state_dict(), make_probe(run))

    def finish(self, plan: Plan, metrics: dict[str, Any]) -> None:
        self.saved.write_metrics(metrics)
        if not folders.is_run(self.saved.folder):  # It had no training that could be resumed.
            self.saved.write_plan(plan)
        folders.remove_training_state(self.saved.folder)
        self.publish()

    def discard(self) -> None:
        if self.is_staged:
            remove(self.saved.folder)
        else:
            folders.remove_training_state(self.folder)
            folders.remove_run_files(self.folder)

    @contextmanager
    def _discarding_if_unusable(self) -> Iterator[None]:
        """Settings that fail at once would fail again on resuming, and only block the folder."""
        try:
            yield
        except (ValueError, TypeError, FloatingPointError):
            if not any(self.saved.folder.rglob(folders.WEIGHTS)):
                self.discard()
            raise
