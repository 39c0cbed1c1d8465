"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from .loop import Progress


@contextmanager
def progress_bar(name: str, wanted: bool | None) -> Iterator[Callable[[float, Progress], None]]:
    """Gives a function to call with the share done. In a log file, each validation prints a line instead."""
    terminal = Console(stderr=True).is_interactive or Console().is_jupyter
    columns = name, bars.BarColumn(20), "{task.description}", bars.TimeRemainingColumn(), "left"
    disable, reported = wanted is False or not terminal, 0
    with bars.Progress(
        *columns, console=Console(stderr=True), disable=disable, transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=1)

        def show(share: float, progress: Progress) -> None:
            nonlocal reported
            text = f"epoch {sum(progress.epochs)}"
            if progress.history:
                text += f"  loss {progress.history[-1]['loss']:.3f}"
            if progress.best_mrr is not None:
                text += f"  best valid MRR {progress.best_mrr:.3f}"
            bar.update(task, completed=share, description=text)
            if wanted and not terminal and len(progress.history) > reported and progress.history[-1]["valid"]:
                reported = len(progress.history)
                print(f"{name} {text}  {progress.seconds * (1 - share) / share:.0f} s left", file=sys.stderr)

        yield show
