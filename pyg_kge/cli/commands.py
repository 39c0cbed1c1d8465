"""Puts the commands together, and turns a user's error into one line."""

import gc
import sys
import warnings

import typer

from . import printing, run_commands, training_commands
from .flags import with_flags
from .options import with_option_groups

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
COMMANDS = (
    training_commands.train,
    run_commands.evaluate,
    run_commands.predict,
    run_commands.classify,
    training_commands.inspect,
    training_commands.extend,
    training_commands.finalize,
    training_commands.blend,
    training_commands.compare,
    training_commands.tune,
    run_commands.export,
    run_commands.report,
)


def program() -> None:
    """Runs :func:`main` as the whole of a process, which lets it start and end sooner."""
    # Importing torch and PyG makes a million objects that last, and collecting goes over them all.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    app = typer.Typer(
        help="Knowledge-graph link prediction for PyTorch Geometric.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in COMMANDS:
        app.command()(with_option_groups(command))  # type: ignore[arg-type]
    # PyG raises this on import, and a user of the command can do nothing about it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    warnings.showwarning = printing.warning
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="pyg-kge")
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError) as error:
        print(f"Error: {printing.plain(with_flags(error))}", file=sys.stderr)
        raise SystemExit(1) from None
