"""Keeping costly work off the event loop, when an agent wrote both the schema and the value.

The validator holds the interpreter's lock and cannot be interrupted, so a thread is no help. Work
that may be slow is done in the process pool, where each caller has one process at a time.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from toolcell import admission
from toolcell.schema import process_pool

T = TypeVar("T")

_hurried = threading.local()


class _NotQuick(Exception):
    pass


async def inline_or_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Do small work here. Start it over in a thread if it comes to need `in_limited_process`."""
    if not admission.is_large():
        _hurried.on = True
        try:
            return work(*arguments)
        except _NotQuick:
            pass
        finally:
            _hurried.on = False
    return await admission.in_thread(work, *arguments)


def in_limited_process(what: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do the work in the process pool. See `process_pool.run`."""
    if getattr(_hurried, "on", False):
        raise _NotQuick
    return process_pool.run(what, work, *arguments)
