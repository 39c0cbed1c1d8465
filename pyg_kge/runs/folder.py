"""A run's folder: taking it without harm to what is there, and replacing its run in one step.

A new run is put together in ``.next``. Renaming that to ``.ready`` is the moment at which it
replaces the old one. Its files then move up one by one, and until they have, readers look in
``.ready`` first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..files import PARTIAL, remove

PLAN, LABELS, GRAPH = "run.json", "labels.json", "graph.safetensors"
WEIGHTS, CHECKPOINT = "model.safetensors", "checkpoint.safetensors"
HISTORY, METRICS, REPORT = "history.jsonl", "metrics.json", "report.html"
TENSORBOARD = "tensorboard"
# The metrics mark a run as finished, and come last.
FILES = (PLAN, LABELS, GRAPH, WEIGHTS, CHECKPOINT, HISTORY, METRICS)
LOCK, STAGED, READY, PARTS = ".lock", ".next", ".ready", ".parts"
# In format 1, this marked a blend in training, whose parts were in `parts`.
_FORMAT_1_MARK = ".starting"


def locate(folder: Path, name: str) -> Path:
    waiting = folder / READY / name
    return waiting if waiting.exists() else folder / name


def is_run(folder: Path) -> bool:
    return locate(folder, PLAN).is_file()


def is_finished(folder: Path) -> bool:
    return locate(folder, METRICS).exists()


def latest_run(folder: Path) -> Path | None:
    """Returns where the run to resume is: one that is to replace the folder's, or else that."""
    return next((place for place in (folder / STAGED, folder) if is_run(place)), None)


def check_available(folder: Path, overwrite: bool) -> None:
    if is_run(folder):
        if not overwrite:
            raise FileExistsError(
                f"{folder} already holds a run. "
                "Choose another `out`, or pass `resume=True` or `overwrite=True`."
            )
    elif folder.exists() and not (folder / _FORMAT_1_MARK).exists():
        ours = (LOCK, STAGED, READY, TENSORBOARD)
        if not folder.is_dir() or any(entry.name not in ours for entry in folder.iterdir()):
            raise FileExistsError(
                f"{folder} exists and is not a run, so it is left alone. Choose another `out`."
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second writer out. The lock ends with its process, so a kill leaves none behind."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"Another process is writing to {folder}.") from None
    with lock:
        yield


def recover(folder: Path) -> None:
    """Completes or clears what a killed writer left in a locked folder."""
    _move_up(folder)
    for name in FILES:
        remove(folder / (name + PARTIAL))
        remove(folder / STAGED / (name + PARTIAL))
    if (folder / _FORMAT_1_MARK).exists() and (folder / "parts").is_dir():
        (folder / "parts").rename(folder / PARTS)
    if is_finished(folder):
        remove_training_state(folder)


def stage(folder: Path) -> Path:
    """Returns an empty place in which to put a new run together."""
    remove(folder / STAGED)
    (folder / STAGED).mkdir()
    return folder / STAGED


def publish(folder: Path) -> None:
    """Makes the staged run the folder's own."""
    if not is_run(folder):
        remove_run_files(folder)
    (folder / STAGED).replace(folder / READY)
    _move_up(folder)
    remove(folder / _FORMAT_1_MARK)


def _move_up(folder: Path) -> None:
    ready = folder / READY
    if (ready / METRICS).exists():  # What the old run had, and a finished one has not.
        remove(folder / REPORT)
        remove_training_state(folder)
    for name in FILES:
        if (ready / name).exists():
            (ready / name).replace(folder / name)
    remove(ready)


def remove_training_state(folder: Path) -> None:
    remove(folder / CHECKPOINT)
    remove(folder / PARTS)


def remove_run_files(folder: Path) -> None:
    for name in FILES:
        remove(folder / name)
