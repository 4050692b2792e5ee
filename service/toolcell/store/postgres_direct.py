"""The event loop's own connections to PostgreSQL, for the two statements that every call makes.

Through a thread and the pool, each takes four round trips. These take one. They are only a short
cut: while one is not open, its work goes to a thread.
"""

import asyncio
import math
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, Final, Protocol

import psycopg
from psycopg.errors import ReadOnlySqlTransaction
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError, OperationalError

from toolcell.store import postgres
from toolcell.store.cache import READ_EPOCH
from toolcell.store.inserts import Insert, is_one_row

_READ_EPOCH: Final = str(READ_EPOCH)
_REOPEN_SECONDS: Final = 1  # between attempts
_FRESH_SECONDS: Final = 0.1  # for so long after an answer, a write needs no ping before it


class _Database(Protocol):
    engine: Engine
    disconnects: int  # of all its connections

    def note_disconnect(self) -> None: ...


class _DirectConnection:
    """One task at a time may use it."""

    def __init__(self, database: _Database, lock_seconds: float) -> None:
        self._database, self._lock_seconds = database, lock_seconds
        engine = database.engine
        self._options = postgres.connect_options(engine.dialect.create_connect_args(engine.url)[1])
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._opening: asyncio.Task[None] | None = None
        self._next_attempt = self._answered_at = 0.0
        self._backend: int | None = None
        self._disconnects = 0
        self._is_busy = False

    def close(self) -> None:
        self._next_attempt = math.inf
        if self._opening:
            self._opening.cancel()
        self._drop()

    def _keep_open(self) -> bool:
        """Whether it is open now. It is opened anew once any other connection has been lost."""
        if self._opening:
            return False
        if self._disconnects != self._database.disconnects:
            self._disconnects = self._database.disconnects
            self._drop()
        if not self._connection and (now := time.monotonic()) >= self._next_attempt:
            self._next_attempt = now + _REOPEN_SECONDS
            self._opening = asyncio.create_task(self._open(), context=Context())
            self._opening.add_done_callback(lambda _: setattr(self, "_opening", None))
        return self._connection is not None

    async def _open(self) -> None:
        with suppress(psycopg.Error):
            options: dict[str, Any] = self._options | {"autocommit": True}
            self._connection = await psycopg.AsyncConnection.connect(**options)
            async with self._watched() as connection:
                cursor = await connection.execute(postgres.SET_UP, [f"{self._lock_seconds}s"])
                [(self._backend, *_)] = await cursor.fetchall()

    async def _read(self, sql: str) -> Any:
        """One value, or None if the connection has failed."""
        with suppress(psycopg.Error):
            async with self._watched() as connection:
                [(value,)] = await (await connection.execute(sql)).fetchall()
                return value
        return None

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        """Any failure ends the connection. So does silence: see `WatchedConnection`."""
        assert self._connection
        connection, self._is_busy = self._connection, True
        watch = asyncio.create_task(self._hang_up_if_silent())
        try:
            yield connection
            self._answered_at = time.monotonic()
        except BaseException as error:
            self._connection = self._backend = None
            if connection.closed or isinstance(error, ReadOnlySqlTransaction):
                self._database.note_disconnect()
            raise
        finally:
            watch.cancel()
            self._is_busy = False
            if connection is not self._connection:
                connection.pgconn.finish()

    async def _hang_up_if_silent(self) -> None:
        await asyncio.sleep(postgres.SILENCE_SECONDS)
        while await asyncio.to_thread(postgres.is_working, self._options, self._backend):
            await asyncio.sleep(postgres.SILENCE_SECONDS)
        await asyncio.sleep(postgres.TICK_SECONDS)  # for an answer that has only just come
        self._drop()

    def _drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._is_busy:  # the loop waits on its descriptor, which must stay open
            with suppress(OSError, psycopg.Error), _socket_of(connection) as line:
                line.shutdown(socket.SHUT_RDWR)
        elif connection:
            connection.pgconn.finish()


class EpochReader(_DirectConnection):
    """Those who ask while a query is under way share the next one, so none gets an old answer."""

    _next: asyncio.Future[int | None] | None = None
    _reading: asyncio.Task[None] | None = None

    async def read(self) -> int | None:
        """None if a thread has to read it."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
        if self._reading is None:
            self._reading = asyncio.create_task(self._read_while_wanted(), context=Context())
        return await asyncio.shield(self._next)

    async def _read_while_wanted(self) -> None:
        answer = None
        try:
            while answer := self._next:
                self._next = None
                answer.set_result(await self._read(_READ_EPOCH) if self._keep_open() else None)
        finally:
            self._reading = None
            if answer:
                answer.set_result(None)


class Inserter(_DirectConnection):
    async def is_ready(self) -> bool:
        """A write that fails may have landed, and cannot be repeated. So this finds out first."""
        if not self._keep_open():
            return False
        assert self._connection
        said_goodbye = postgres.has_input(self._connection)  # a server sends nothing else unasked
        is_fresh = time.monotonic() - self._answered_at < _FRESH_SECONDS and not said_goodbye
        return is_fresh or bool(await self._read("SELECT 1") and self._connection)

    async def commit(self, inserts: Sequence[Insert]) -> None:
        """Raises what SQLAlchemy would."""
        try:
            async with self._watched() as connection:
                if is_one_row(inserts):
                    await connection.execute(inserts[0].text("format"), inserts[0].rows[0])
                    return
                async with connection.pipeline():
                    await connection.execute("BEGIN")
                    for each in inserts:
                        await connection.cursor().executemany(each.text("format"), each.rows)
                    await connection.execute("COMMIT")
        except psycopg.Error as error:
            if isinstance(error, ReadOnlySqlTransaction):
                raise OperationalError(None, None, error) from error
            raise DBAPIError.instance(None, None, error, psycopg.Error) from error


def _socket_of(connection: psycopg.AsyncConnection[Any]) -> socket.socket:
    return socket.socket(fileno=socket.dup(connection.fileno()))
