"""How `multiprocessing` starts processes, in cells and workers."""

import importlib


def default_to_fork() -> None:
    """The other methods start a new Python, which a cell forbids, and which lacks the tool.

    `set_start_method` would do this too, but a tool's own call to it would then raise.
    """
    context = importlib.import_module("multiprocessing.context")._default_context
    context._default_context = context.get_context("fork")
    context.set_start_method(None, force=True)
