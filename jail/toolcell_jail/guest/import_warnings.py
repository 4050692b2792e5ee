"""Warnings from imports that are done ahead. Each waits for the tool's own import, and its filters.

Python asks whether a loaded module is `__spec__._initializing` each time that it is imported again.
That is the only sign of such an import which needs no wrapper round every other.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, cast


class _Held(NamedTuple):
    imported: list[str]  # the modules whose imports it came in
    blamed: str  # the module that it is about, which a filter may name
    report: warnings.WarningMessage


_held: list[_Held] = []
_is_ahead = False


class _OnImport:
    def __init__(self, module: str) -> None:
        self._module = module

    def __bool__(self) -> bool:
        if not _is_ahead:
            for each in _due_at(self._module):
                _give(each)
        return False


@contextmanager
def ahead() -> Iterator[None]:
    """Meanwhile, no import is the tool's own."""
    global _is_ahead
    _is_ahead = True
    try:
        yield
    finally:
        _is_ahead = False
    for name in filter(_due_at, list(sys.modules)):
        with suppress(AttributeError):  # it has no spec
            sys.modules[name].__spec__._initializing = _OnImport(name)  # type: ignore[union-attr]


@contextmanager
def holding(module: str) -> Iterator[None]:
    """`catch_warnings` would also undo the filters that the library adds."""
    hooks = vars(warnings)
    show, hooks["_showwarnmsg_impl"] = hooks["_showwarnmsg_impl"], partial(_hold, module)
    try:
        yield
    finally:
        hooks["_showwarnmsg_impl"] = show


def _hold(module: str, report: warnings.WarningMessage) -> None:
    frames = [sys._getframe()]
    while caller := frames[-1].f_back:
        frames.append(caller)
    blamed = next(
        (each for each in frames if each.f_code.co_filename == report.filename), frames[-1]
    )
    loading = [each for each in frames if each.f_code.co_name == "<module>"]
    imported = [module, *(str(each.f_globals.get("__name__")) for each in loading)]
    _held.append(_Held(imported, str(blamed.f_globals.get("__name__")), report))


def _due_at(module: str) -> list[_Held]:
    return [e for e in _held if any(f"{module}.".startswith(f"{name}.") for name in e.imported)]


def _give(held: _Held) -> None:
    report = held.report
    warning = cast(Warning, report.message), report.category, report.filename, report.lineno
    with suppress(ValueError):  # another thread has given it
        _held.remove(held)
        try:
            warnings.warn_explicit(*warning, held.blamed)
        except Warning:  # a filter has made it an error, but the import has succeeded
            warnings.showwarning(*warning)
