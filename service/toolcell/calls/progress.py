"""Passing a call's progress to a front end, at the pace at which its client reads."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Final, NamedTuple

OnProgress = Callable[[str, float | None], None]  # a message, and perhaps a percentage
_QUIET_SECONDS: Final = 15


class ProgressReport(NamedTuple):
    number: int  # the call's first is 1
    message: str
    percent: float | None


class Progress:
    def __init__(self) -> None:
        self._unsent: deque[tuple[str, float | None]] = deque(maxlen=100)  # the oldest give way
        self._changed = asyncio.Event()

    def note(self, message: str, percent: float | None) -> None:
        self._unsent.append((message, percent))
        self._changed.set()

    async def until_done(
        self, call: asyncio.Future[Any]
    ) -> AsyncIterator[tuple[str, float | None] | None]:
        """None stands for a long silence, in which a proxy might close the stream."""
        call.add_done_callback(lambda _: self._changed.set())
        while self._unsent or not call.done():
            if self._unsent:
                yield self._unsent.popleft()
                continue
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                yield None
            self._changed.clear()
