"""The one step of a library's import that starts a thread, put off until a tool's code is to run.

A copy keeps only the thread that made it, so the library could otherwise have no snapshot.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from toolcell_jail.guest import patching

# By module, a function whose result is not used, and which the rest of the import can do without.
_STEPS = {"polars._plr": "__register_startup_deps"}

_waiting: list[Callable[[], object]] = []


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


def run() -> None:
    while _waiting:
        _waiting.pop(0)()
