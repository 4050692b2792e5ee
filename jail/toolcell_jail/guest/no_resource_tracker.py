"""Preloaded for tools that use multiprocessing, so that its shared memory starts no program.

That program, the resource tracker, removes leaked segments. In a cell, the warden does.
"""

from multiprocessing import resource_tracker


def _do_nothing(*arguments: object) -> None:
    pass


for _name in ("ensure_running", "register", "unregister"):
    setattr(resource_tracker, _name, _do_nothing)
