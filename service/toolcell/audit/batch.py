"""Entries that are committed a little late, together, which is much cheaper than one by one."""

import asyncio
from contextvars import Context
from typing import Final

from toolcell.audit.writer import SMALL_PAYLOAD, Entry, RecordWriter

MOST_ENTRIES: Final = 64
MOST_SECONDS: Final = 0.05


class EntryBatch:
    """Nothing that depends on its entries may leave the service before `commit` returns."""

    def __init__(self, record: RecordWriter) -> None:
        self._record = record
        self._entries: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._under_way: list[asyncio.Future[None]] = []

    async def add(self, entry: Entry) -> None:
        if entry.payload_size > SMALL_PAYLOAD // MOST_ENTRIES:
            self._send()
            await self._record.append(entry)
            return
        self._entries.append(entry)
        if len(self._entries) >= MOST_ENTRIES or self._under_way:
            await self.commit()
        elif self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(MOST_SECONDS, self._send, context=Context())

    async def commit(self) -> None:
        """Raises if any entry so far could not be committed, now or earlier."""
        self._send()
        for committed in self._under_way.copy():
            await asyncio.shield(committed)
        self._under_way = [each for each in self._under_way if not each.done() or each.exception()]

    def _send(self) -> None:
        if self._timer:
            self._timer.cancel()
        entries, self._entries, self._timer = self._entries, [], None
        if entries and (committed := self._record.start_appending(entries)):
            self._under_way.append(committed)
