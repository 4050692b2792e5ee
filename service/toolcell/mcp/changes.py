"""Noticing that a caller's listing has changed, whichever replica changed it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Final

from toolcell import admission
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.service import Service
from toolcell.store.ids import now_ms

_POLL_SECONDS: Final = 0.25
_KEEP_ALIVE_SECONDS: Final = 15


class Changes:
    """One poll serves all the watchers of a process, and there is none while nobody watches."""

    def __init__(self, service: Service, is_stopping: Callable[[], bool]) -> None:
        self._service = service
        self._is_stopping = is_stopping
        self._watchers: set[asyncio.Event] = set()

    async def poll(self) -> None:
        stamp, woken_at = None, time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._watchers:
                continue
            before = stamp
            with suppress(ToolcellError):  # the database may be back by the next turn
                stamp = await self._service.definitions.stamp()
            quiet_for = time.monotonic() - woken_at
            if stamp != before or quiet_for > _KEEP_ALIVE_SECONDS or self._is_stopping():
                woken_at = time.monotonic()
                for watcher in self._watchers:
                    watcher.set()

    async def watch(self, caller: Caller) -> AsyncIterator[bool]:
        """True for each change; False once it is watching, and then as a sign of life.

        The first step raises for a caller who gets no listing. Later it ends quietly, when the
        token or the service does.
        """
        wake = asyncio.Event()
        self._watchers.add(wake)
        try:
            listing = before = await self._service.definitions.listing(caller)
            with suppress(ToolcellError):
                while not self._is_stopping():
                    yield listing != before
                    await wake.wait()
                    wake.clear()
                    if caller.expires_at and caller.expires_at <= now_ms():
                        return  # an access token ends sooner than its person's row
                    async with admission.heavy_turn():  # one change can wake a thousand watchers
                        await self._service.tokens.recheck(caller.token_id)
                        before, listing = listing, await self._service.definitions.listing(caller)
        finally:
            self._watchers.discard(wake)
