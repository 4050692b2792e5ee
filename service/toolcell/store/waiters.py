"""Waiting for rows to change. One query a tick serves every waiter, whichever replica writes."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Final, Generic, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from toolcell.errors import ToolcellError
from toolcell.store.database import Database

K = TypeVar("K", bound=Hashable)

_TICK_SECONDS: Final = 0.1
_KEYS_PER_QUERY: Final = 1000


class Waiters(Generic[K]):
    """`find_ready` is given keys that are waited for, and returns those whose wait is over."""

    def __init__(
        self, database: Database, find_ready: Callable[[list[K], Connection], Iterable[K]]
    ) -> None:
        self._database = database
        self._find_ready = find_ready
        self._events: WeakValueDictionary[K, asyncio.Event] = WeakValueDictionary()
        self._poller: asyncio.Task[None] | None = None

    async def wait(self, key: K, seconds: float) -> bool:
        """Whether it was woken in that time."""
        ready = self._events.setdefault(key, asyncio.Event())
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=Context())  # on no request
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await ready.wait()
        return ready.is_set()

    async def _poll(self) -> None:
        while self._events:
            await asyncio.sleep(_TICK_SECONDS)
            keys = list(self._events)
            with suppress(ToolcellError):  # the database may be back by the next tick
                for start in range(0, len(keys), _KEYS_PER_QUERY):
                    find = partial(self._find_ready, keys[start : start + _KEYS_PER_QUERY])
                    self._wake(await self._database.query(find))

    def _wake(self, keys: Iterable[K]) -> None:
        for key in keys:
            if ready := self._events.pop(key, None):
                ready.set()
