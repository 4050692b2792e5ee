"""Admission: every request is held to its caller's share of the service's time and memory.

A request gets a `Ticket` in its caller's `Lane` before any route sees it. The functions here act
on the ticket of the request that the code is serving. For the service's own background work there
is none, and they do nothing.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, TypeVar

from toolcell import jsontext
from toolcell.admission.lanes import Admission, Ticket, current
from toolcell.admission.memory import COPIES, SHARE, UNCOUNTED, WITH_REFERENCES
from toolcell.admission.metering import start_part
from toolcell.errors import ToolcellError
from toolcell.jsontext.scan import memory_to_parse
from toolcell.policy import MB

__all__ = ["COPIES", "Admission", "Ticket", "memory_to_parse", "start_part"]

T = TypeVar("T")


async def take_turn(*, just_started: bool = False) -> None:
    """Pause between two pieces of long work, for as long as the caller is over its share.

    It always lets other tasks run, unless this one has `just_started`, and so they just have.
    """
    ticket = current.get()
    if (seconds := ticket.lane.rest() if ticket else 0) or not just_started:
        await asyncio.sleep(seconds)


def _competing() -> Ticket | None:
    ticket = current.get()
    return ticket if ticket and ticket.lane.admission.has_others(ticket.lane) else None


async def wait_as_a_request() -> None:
    """Beside other callers, a part of a request waits for its turn as a whole one would."""
    if ticket := _competing():
        await ticket.start()


def compile_turn() -> AbstractAsyncContextManager[None]:
    """A compile keeps a core busy, so beside others a caller gets one at a time.

    It is no `heavy_turn`: a compile may wait for memory, whose holder may wait for such a turn.
    """
    ticket = _competing()
    return ticket.lane.compiling if ticket else nullcontext()


@asynccontextmanager
async def heavy_turn() -> AsyncIterator[None]:
    """A caller does one piece of heavy work at a time, and rests between them."""
    ticket = current.get()
    async with ticket.lane.heavy_work if ticket else nullcontext():
        await take_turn()
        yield


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Do heavy work off the event loop."""
    async with heavy_turn():
        working = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:  # hanging up does not buy another turn
            await asyncio.gather(working, return_exceptions=True)
            raise


@contextmanager
def holding_up_others() -> Iterator[None]:
    """For a thread that holds a lock which all callers need: its waiting is charged as well."""
    idle = time.monotonic() - time.thread_time()
    try:
        yield
    finally:
        if ticket := current.get():
            ticket.charge(time.monotonic() - time.thread_time() - idle)


async def hold(size: int, *, patient: bool = False) -> None:
    """Wait for room for this many more bytes, which the request keeps until it ends.

    Raises `overloaded` after `pool.queue_seconds`, unless `patient`.
    """
    if (ticket := current.get()) is None:
        return
    if ticket.holding.size + size <= UNCOUNTED:
        ticket.holding.size += size
    elif not ticket.take(size):
        await ticket.wait_for_room(size, patient=patient)


async def hold_to_parse(text: bytes) -> None:
    """`hold` room for the objects that a JSON text will become."""
    await hold(await in_thread(memory_to_parse, text) if len(text) > MB else memory_to_parse(text))


def parse_stored(text: bytes) -> Any:
    """Parse stored JSON that a caller chose the size of. Raises `NoRoom` rather than wait."""
    size = COPIES * len(text) + memory_to_parse(text)
    if ticket := current.get():
        held = ticket.holding.size
        if min(held, size) > UNCOUNTED and held + size > WITH_REFERENCES:
            message = (
                "With the values that it refers to, this request would take more than the limit "
                f"of {WITH_REFERENCES // MB} MB of memory. Pass large data as files."
            )
            raise ToolcellError("invalid_request", message, status=413)
        if not ticket.take(size):
            raise NoRoom
    return jsontext.loads_stored(text)


async def with_room(work: Callable[[], Awaitable[T]]) -> T:
    """Do work that is safe to repeat. If it finds no room, wait for an overdraft and start over."""
    if (ticket := current.get()) is None:
        return await work()
    held = ticket.holding.size
    with suppress(NoRoom):
        return await work()
    await hold(SHARE + 1)
    ticket.holding.size = held
    return await work()


def is_large() -> bool:
    """Whether the request holds so much that work on it belongs `in_thread`."""
    ticket = current.get()
    return ticket is not None and ticket.holding.size > 2 * MB


def overdraws() -> bool:
    """Whether the request holds its caller's one overdraft, for which others may be waiting."""
    ticket = current.get()
    return ticket is not None and ticket.holding.overdraws


class NoRoom(ToolcellError):
    def __init__(self) -> None:
        message = "Large requests fill this caller's share of memory. Try again shortly."
        super().__init__("overloaded", message)


def count_against_rate() -> None:
    """Raises `overloaded` past `pool.calls_per_minute`. For calls, submits and uploads."""
    if ticket := current.get():
        ticket.lane.admission.rate.count(ticket.token_id)


def keep_until_done(task: asyncio.Future[Any]) -> None:
    """Work that may outlive its request still counts as its caller's."""
    if ticket := current.get():
        ticket.users += 1
        task.add_done_callback(lambda _: ticket.release())


def tidy_up(work: Callable[[], None]) -> None:
    """Start blocking work that a request has caused, and that its reply need not wait for.

    The caller is charged its time, and the request keeps its memory, which slows a flood. But the
    request is not open meanwhile, or whoever acts on its reply would seem to compete with it.
    """
    task = start_part(asyncio.to_thread, work)
    if ticket := current.get():
        ticket.tidying = task
