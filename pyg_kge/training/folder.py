"""Taking possession of a run folder without harming what is there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .storage import FILES, PARTIAL, PLAN

LOCK, REPORT = ".lock", "report.html"
# Marks a folder that is being set up, whose files are ours though it is not yet a run.
STARTING = ".starting"


def as_folder(path: str | os.PathLike) -> Path:
    return Path(path).expanduser()


def is_run(folder: Path) -> bool:
    return (folder / PLAN).is_file()


def check_available(folder: Path, overwrite: bool) -> None:
    if is_run(folder) and not overwrite:
        raise FileExistsError(f"{folder} already holds a run. Choose another --out, or pass --resume or --overwrite.")
    ours = is_run(folder) or (folder / STARTING).exists() or not folder.exists()
    if not ours and (not folder.is_dir() or any(entry.name != LOCK for entry in folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a run, so it is left alone. Choose another --out.")


@contextmanager
def locked(folder: Path | None) -> Iterator[None]:
    """Keeps a second writer out. The lock ends with its process, so a kill leaves none behind."""
    if folder is None:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"Another process is writing to {folder}.") from None
    with lock:
        yield


def clear(folder: Path, overwrite: bool) -> None:
    """Removes an earlier run's files, and no others, from a locked folder."""
    check_available(folder, overwrite)
    (folder / STARTING).touch()
    for name in (*FILES, REPORT):
        (folder / name).unlink(missing_ok=True)
        (folder / (name + PARTIAL)).unlink(missing_ok=True)


@contextmanager
def starting(folder: Path, overwrite: bool) -> Iterator[None]:
    """Clears a locked folder for a body that ends by writing the plan."""
    clear(folder, overwrite)
    yield
    (folder / STARTING).unlink()
