"""Keeping costly work off the event loop, when an agent wrote both the schema and the value.

The validator holds the interpreter's lock and cannot be interrupted, so a thread is no help. Work
that may be slow is done in a fork, under a limit, and each caller has one such fork at a time.
"""

import asyncio
import gc
import os
import signal
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final, NoReturn, TypeVar
from weakref import WeakValueDictionary

from toolcell import jsontext
from toolcell.errors import ToolcellError

T = TypeVar("T")

MAX_SECONDS: Final = 2  # of processor time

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


def in_limited_process(work: Callable[[], Any], what: str) -> Any:
    """Do the work in a fork, and return the JSON or raise the ToolcellError that it ends in."""
    if _hurried.get():
        raise _NotQuick
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as pipe:
        with open(writing_end, "wb"):
            if not (child := os.fork()):
                _answer(work, writing_end)
        answer = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise ToolcellError(
            "resource_limit",
            f"Checking the {what} takes longer than the limit of {MAX_SECONDS} seconds. "
            "Use simpler types or a smaller value.",
            {"limit": "validation"},
        )
    found, failure = jsontext.loads_stored(answer)
    if failure:
        raise ToolcellError(*failure)
    return found


def _answer(work: Callable[[], Any], pipe: int) -> NoReturn:
    try:
        gc.freeze()  # no finalizer of the service's may run here
        signal.set_wakeup_fd(-1)
        # Nor may its port, its cells or its locks outlive it in this process.
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        for number in (signal.SIGPROF, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        signal.alarm(15 * MAX_SECONDS)
        try:
            answer: object = (work(), None)
        except ToolcellError as error:
            answer = (None, (error.code, error.message, error.details))
        with open(pipe, "wb") as file:
            file.write(jsontext.dumps(answer))
        os._exit(0)
    finally:
        os._exit(1)
