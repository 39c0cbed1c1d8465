"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from .progress import Progress


def _describe(progress: Progress) -> str:
    text = f"epoch {progress.total_epochs}"
    if progress.history:
        text += f"  loss {progress.history[-1]['loss']:.3f}"
    if progress.best_mrr is not None:
        text += f"  best valid MRR {progress.best_mrr:.3f}"
    return text


@contextmanager
def progress_bar(name: str, wanted: bool | None) -> Iterator[Callable[[float, Progress], None]]:
    """Gives a function to call with the fraction done. In a log, each validation prints a line."""
    console = Console(stderr=True)
    in_terminal = console.is_interactive or Console().is_jupyter
    columns = name, bars.BarColumn(20), "{task.description}", bars.TimeRemainingColumn(), "left"
    hidden = wanted is False or not in_terminal
    bar = bars.Progress(
        *columns, console=console, disable=hidden, transient=True, refresh_per_second=2
    )
    task, epochs_logged = bar.add_task("", total=1), 0

    def show(fraction: float, progress: Progress) -> None:
        nonlocal epochs_logged
        bar.update(task, completed=fraction, description=_describe(progress))
        just_validated = len(progress.history) > epochs_logged and progress.history[-1]["valid"]
        if wanted and not in_terminal and just_validated:
            epochs_logged = len(progress.history)
            seconds_left = progress.seconds * (1 - fraction) / fraction
            print(f"{name} {_describe(progress)}  {seconds_left:.0f} s left", file=sys.stderr)

    with bar:
        yield show
