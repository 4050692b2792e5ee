"""Keeping costly work off the event loop, when an agent wrote both the schema and the value.

The validator holds the interpreter's lock and cannot be interrupted, so a thread is no help. Work
that may be slow is done in the process pool, where each caller has one process at a time.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from toolcell.schema import process_pool

T = TypeVar("T")

_hurried = ContextVar("hurried", default=False)
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class _NotQuick(Exception):
    pass


async def inline_or_thread(caller: str, work: Callable[..., T], *arguments: Any) -> T:
    """Do the work here, or start it over `in_thread` if it comes to need `in_limited_process`."""
    token = _hurried.set(True)
    try:
        return work(*arguments)
    except _NotQuick:
        pass
    finally:
        _hurried.reset(token)
    return await in_thread(caller, work, *arguments)


async def in_thread(caller: str, work: Callable[..., T], *arguments: Any) -> T:
    """Do the work in a thread, once this caller's earlier work is over."""
    turn = _turns.setdefault(caller, asyncio.Lock())
    await turn.acquire()
    working = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    working.add_done_callback(lambda _: turn.release())  # hanging up does not buy another turn
    return await asyncio.shield(working)


def in_limited_process(what: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do the work in the process pool. See `process_pool.run`."""
    if _hurried.get():
        raise _NotQuick
    return process_pool.run(what, work, *arguments)
