"""How `multiprocessing` starts processes, in cells and workers."""

import importlib
import sys


def default_to_fork() -> None:
    """The other methods start a new Python, which a cell forbids, and which lacks the tool.

    `set_start_method` would do this too, but a tool's own call to it would then raise.
    """
    context = importlib.import_module("multiprocessing.context")._default_context
    context._default_context = context.get_context("fork")
    forget_choice()


def forget_choice() -> None:
    """Undo a call of `set_start_method`."""
    sys.modules["multiprocessing.context"]._default_context.set_start_method(None, force=True)
