"""A job's open requests. They are answered side by side, each in a task of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from toolcell import admission
from toolcell.runners.frames import BadFrame, FrameStream
from toolcell_jail import protocol

Answer = Callable[[int, dict[str, Any], bytes], Awaitable[bytes]]
T = TypeVar("T")


class Waiter:
    """The code in the cell that waits for one response, as far as the guest reports on it.

    A REQUEST whose head is {"impatient": ID, "gone": bool} says that the time limit of a library
    has passed, or with "gone" that it has closed its socket and will never see the response.
    """

    def __init__(self) -> None:
        self.gone = False
        self._impatient = False
        self._limit: asyncio.Timeout | None = None

    async def while_patient(self, work: Awaitable[T]) -> T:
        """Raises TimeoutError once the waiter has lost patience."""
        try:
            async with asyncio.timeout(0 if self._impatient else None) as self._limit:
                return await work
        finally:
            self._limit = None

    def lose_patience(self, gone: bool) -> None:
        if self.gone or (self._impatient and not gone):
            raise BadFrame("it gave up on one request twice")
        if self._limit and not self._impatient:
            self._limit.reschedule(0)
        self._impatient, self.gone = True, gone


current_waiter: ContextVar[Waiter] = ContextVar("current_waiter")


class OpenRequests:
    """The warden bounds their number and their total size.

    Each waits for memory only once it has been read. A warden that cannot finish writing one
    request reads no response, so the others would never give their memory back.
    """

    def __init__(
        self, stream: FrameStream, answer: Answer, on_error: Callable[[Exception], None]
    ) -> None:
        self._stream, self._answer, self._on_error = stream, answer, on_error
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiters: dict[object, Waiter] = {}
        self._context = copy_context()  # the job's, whoever calls `start`

    def start(self, head: dict[str, Any], body: bytes) -> None:
        request_id = head.get("id") if type(head.get("id")) is int else None
        if "impatient" in head:
            self._lose_patience(head["impatient"], gone=head.get("gone") is True)
            self._stream.write(protocol.pack(protocol.RESPONSE, {"id": request_id}))
            return
        self._waiters[request_id] = waiter = Waiter()
        self._tasks.add(self._context.run(admission.start_part, self._respond, waiter, head, body))

    def cancel(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # a second time would cut its clean-up short
                task.cancel()

    async def close(self) -> None:
        """Afterwards each inner call has its entry, and has given back its cell."""
        if self._tasks:
            self.cancel()
            await asyncio.wait(self._tasks)
            self._tasks.clear()  # of those that were cancelled before they began
        del self._on_error  # or a cycle would keep the call, arguments and all, in memory

    def _lose_patience(self, request_id: object, *, gone: bool) -> None:
        if type(request_id) is not int or request_id not in self._waiters:
            raise BadFrame("it gave up on a request that it never made")
        self._waiters[request_id].lose_patience(gone)

    async def _respond(self, waiter: Waiter, head: dict[str, Any], body: bytes) -> None:
        current_waiter.set(waiter)
        try:
            await admission.take_turn(just_started=True)
            await admission.hold(admission.COPIES * len(body), patient=True)
            self._stream.write(await self._answer(protocol.REQUEST, head, body))
            if self._stream.is_backed_up:
                with suppress(ConnectionError):  # the next `receive` says so
                    await self._stream.drain()
        except Exception as error:
            self._on_error(error)
        finally:
            self._tasks.discard(asyncio.current_task(self._loop))
