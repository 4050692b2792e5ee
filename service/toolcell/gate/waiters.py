"""Waiting for answers. One query a tick serves every waiter, whichever replica takes the answer."""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Final
from weakref import WeakValueDictionary

from sqlalchemy import Connection, select

from toolcell.errors import ToolcellError
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.tables import approvals

_TICK_SECONDS: Final = 0.1
_IDS_PER_QUERY: Final = 1000


class Waiters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._poller: asyncio.Task[None] | None = None

    async def wait(self, approval_id: str, seconds: float) -> bool:
        """Whether the approval stopped being pending in that time."""
        answered = self._events.setdefault(approval_id, asyncio.Event())
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=Context())  # on no request
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await answered.wait()
        return answered.is_set()

    async def _poll(self) -> None:
        while self._events:
            await asyncio.sleep(_TICK_SECONDS)
            ids = list(self._events)
            with suppress(ToolcellError):  # the database may be back by the next tick
                for start in range(0, len(ids), _IDS_PER_QUERY):
                    await self._wake(ids[start : start + _IDS_PER_QUERY])

    async def _wake(self, ids: list[str]) -> None:
        def no_longer_pending(connection: Connection) -> list[str]:
            over = (approvals.c.state != "pending") | (approvals.c.expires_at <= now_ms())
            query = select(approvals.c.id).where(approvals.c.id.in_(ids), over)
            return list(connection.scalars(query))

        for approval_id in await self._database.query(no_longer_pending):
            if answered := self._events.pop(approval_id, None):
                answered.set()
