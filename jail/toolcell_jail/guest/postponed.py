"""The one step of a library's import that starts a thread, put off until a tool's code is to run.

A copy keeps only the thread that made it, so the library could otherwise have no snapshot.
"""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from toolcell_jail.guest import patching

# By module, a function whose result is not used, and which the rest of the import can do without.
_STEPS = {"polars._plr": "__register_startup_deps"}

_waiting: list[Callable[[], object]] = []
exit_functions = 0  # that the steps have registered


@contextmanager
def collecting() -> Iterator[None]:
    """Put off the steps of the libraries that are imported meanwhile."""
    is_collecting = True

    def call_or_put_off(step: Callable[..., object], *arguments: Any, **named: Any) -> None:
        if is_collecting:
            _waiting.append(partial(step, *arguments, **named))
        else:
            step(*arguments, **named)

    def patch(name: str, _: object) -> None:
        module = sys.modules[name]  # which may have put another in its own place
        if step := getattr(module, _STEPS[name], None):
            setattr(module, _STEPS[name], partial(call_or_put_off, step))

    patching.apply({name: partial(patch, name) for name in _STEPS if name not in sys.modules})
    finder = sys.meta_path[0]
    try:
        yield
    finally:
        is_collecting = False
        sys.meta_path.remove(finder)


@contextmanager
def until_needed() -> Iterator[None]:
    """Run the steps if code of their libraries is called meanwhile. That slows every function."""
    packages = {name.partition(".")[0] for name in _STEPS}

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and _package_of(frame) in packages:
            sys.setprofile(None)
            run()

    if _waiting:
        sys.setprofile(watch)
    try:
        yield
    finally:
        if sys.getprofile() is watch:
            sys.setprofile(None)


def run() -> None:
    global exit_functions
    while _waiting:
        before = atexit._ncallbacks()
        _waiting.pop(0)()
        exit_functions += atexit._ncallbacks() - before


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
