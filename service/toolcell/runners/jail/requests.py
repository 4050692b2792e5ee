"""A job's open requests. They are answered side by side, each in a task of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from toolcell import admission
from toolcell.runners.frames import FrameStream
from toolcell_jail import protocol

Answer = Callable[[int, dict[str, Any], bytes], Awaitable[bytes]]


class OpenRequests:
    """The warden bounds their number and their total size.

    Each waits for memory only once it has been read. A warden that cannot finish writing one
    request reads no response, so the others would never give their memory back.
    """

    def __init__(
        self, stream: FrameStream, answer: Answer, on_error: Callable[[Exception], None]
    ) -> None:
        self._stream, self._answer, self._on_error = stream, answer, on_error
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, head: dict[str, Any], body: bytes) -> None:
        task = admission.Part().start(self._respond(head, body))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def cancel(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # a second time would cut its clean-up short
                task.cancel()

    async def close(self) -> None:
        """Afterwards each inner call has its entry, and has given back its cell."""
        if self._tasks:
            self.cancel()
            await asyncio.wait(self._tasks)

    async def _respond(self, head: dict[str, Any], body: bytes) -> None:
        try:
            await admission.hold(admission.COPIES * len(body), patient=True)
            self._stream.write(await self._answer(protocol.REQUEST, head, body))
            with suppress(ConnectionError):  # the next `receive` says so
                await self._stream.drain()
        except Exception as error:
            self._on_error(error)
