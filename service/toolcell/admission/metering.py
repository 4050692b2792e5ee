"""Measuring the processor time that the service spends on each request, in tasks and threads."""

import asyncio
import time
import types
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from toolcell.admission.lanes import Ticket, current

T = TypeVar("T")


def install(loop: asyncio.AbstractEventLoop) -> None:
    """Charge every task and thread that a request starts to that request."""
    loop.set_task_factory(_new_task)
    # Some work holds a thread for long, such as building an environment.
    loop.set_default_executor(_Executor(256))


async def on_ticket(work: Coroutine[Any, Any, T], ticket: Ticket) -> T:
    """Do all of a request's work, or a scheduled run's, and then release its ticket."""
    current.set(ticket)
    try:
        return await _steps(work, ticket)
    finally:
        ticket.release()


def start_part(work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> asyncio.Task[T]:
    """A task for work that a request waits for, such as an inner call.

    It has a ticket of its own, so its memory is given back as it ends.
    """
    return asyncio.Task(_as_part(work, arguments))


async def _as_part(work: Callable[..., Coroutine[Any, Any, T]], arguments: Sequence[Any]) -> T:
    if (whole := current.get()) is None:
        return await work(*arguments)
    current.set(ticket := whole.part())
    try:
        return await _steps(work(*arguments), ticket)
    finally:
        ticket.release()


async def _metered(work: Coroutine[Any, Any, T], ticket: Ticket) -> T:
    return await _steps(work, ticket)


@types.coroutine
def _steps(work: Coroutine[Any, Any, T], ticket: Ticket) -> Generator[Any, Any, T]:
    """What `await work` does, with a clock round each step."""
    step: Callable[[Any], Any] = work.send
    given: Any = None
    while True:
        began = time.thread_time()
        try:
            awaited = step(given)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            given = None
            ticket.charge(time.thread_time() - began)
        try:
            step, given = work.send, (yield awaited)
        except BaseException as error:
            step, given = work.throw, error


def _new_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    context = options.get("context")
    ticket = current.get() if context is None else context.get(current)
    if ticket is None or not ticket.users:
        return asyncio.Task(work, loop=loop, **options)
    task = asyncio.Task(_metered(work, ticket), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # in case it was cancelled before it began
    return task


class _Executor(ThreadPoolExecutor):
    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        ticket = current.get()
        if ticket is None or not ticket.users:
            return super().submit(work, *arguments, **named)
        loop, seconds = asyncio.get_running_loop(), 0.0

        def timed() -> T:
            nonlocal seconds
            began = time.thread_time()
            try:
                return work(*arguments, **named)
            finally:
                seconds = time.thread_time() - began

        def ended() -> None:
            ticket.threads -= 1
            ticket.charge(seconds)
            ticket.release()

        ticket.users += 1  # a thread goes on after its caller has hung up
        ticket.threads += 1
        future = super().submit(timed)
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended))
        return future
