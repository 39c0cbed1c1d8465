"""The ``pyg-kge`` command: arguments and printing only. Imports wait until a command needs them."""

from .commands import main, program

__all__ = ["main", "program"]
