"""Connections and transactions, on SQLite or PostgreSQL."""

import asyncio
import logging
import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

from sqlalchemy import (
    URL,
    Column,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Select,
    Table,
    and_,
    bindparam,
    event,
    make_url,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects import sqlite as sqlite_dialect
from sqlalchemy.exc import ArgumentError, DatabaseError, DataError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from toolcell import admission
from toolcell.errors import SetupError, ToolcellError
from toolcell.store import sqlite
from toolcell.store.cache import READ_EPOCH, Cache, stale_keys
from toolcell.store.cache import invalidate as invalidate
from toolcell.store.migrate import migrate

if TYPE_CHECKING:
    from toolcell.store.postgres_direct import EpochReader, Inserter

T = TypeVar("T")

log = logging.getLogger("toolcell")

LOCK_SECONDS: Final = 10
# So that a replica which stops in a transaction frees its rows before the others give up on them.
_END_IF_FROZEN: Final = "SET LOCAL idle_in_transaction_session_timeout = '8s'"
_FOLD_BYTES: Final = 4 << 20  # calls wait for a checkpoint, so each must be short
_FEW_ROWS: Final = 100


class Database:
    """`read` and `write` block, so async code runs them in a thread."""

    def __init__(self, data_dir: Path, url: str | None = None) -> None:
        self.data_dir = data_dir
        try:
            data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.engine = _make_engine(url or f"sqlite:///{data_dir.resolve() / 'toolcell.db'}")
            migrate(self.engine, data_dir)
        except (OSError, ArgumentError, DatabaseError) as error:
            cause = getattr(error, "orig", error)
            raise SetupError(f"The database cannot be opened: {cause}") from error
        is_sqlite = self.engine.dialect.name == "sqlite"
        # Where SQLite keeps it, which need not be in the data folder.
        self.file = Path(str(self.engine.url.database)).resolve() if is_sqlite else None
        self.direct = sqlite.direct_connection(self.file) if self.file else None
        # Orders this process's writers, and with them its chain of the record.
        self.write_lock = threading.Lock()
        self._waiting_threads: set[int] = set()  # for that lock
        # After a lost connection, the server may be a standby that lacks the latest commits.
        self.disconnects = 0
        event.listen(self.engine, "invalidate", self.note_disconnect)
        self._epochs: EpochReader | None = None
        self.inserter: Inserter | None = None
        if not is_sqlite:
            from toolcell.store import postgres_direct  # psycopg is slow to import

            self._epochs = postgres_direct.EpochReader(self, LOCK_SECONDS)
            self.inserter = postgres_direct.Inserter(self, LOCK_SECONDS)
        self._cache, self._cached_after_disconnects = Cache(), 0
        self._unfolded_bytes = self._spare_bytes = 0
        # Why this process takes no new work, and whether it has stopped writing. See `standby.py`.
        self.standby_reason, self.is_fenced = "", False
        if self.file:
            with self.read() as connection:
                self._spare_bytes = sqlite.spare_bytes(connection)

    @property
    def files(self) -> list[Path]:
        return [Path(f"{self.file}{end}") for end in ("", "-wal", "-shm") if self.file]

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with translating_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, synced: bool = False, bulk: int = 0) -> Iterator[Connection]:
        """One transaction. Unless `synced`, it may not survive a crash of the whole host.

        `bulk` is the size of the contents that it adds or deletes, where that may be large.
        """
        with self._write_turn(), self.read() as connection:
            if self.file:
                sqlite.begin_write(connection, synced)
            else:
                connection.exec_driver_sql(_END_IF_FROZEN)
            yield connection
            connection.commit()
        if bulk:
            self.after_bulk(bulk)

    def after_bulk(self, size: int) -> None:
        """Keep SQLite's log short, after a commit of this many bytes."""
        self._unfolded_bytes += size
        if self._unfolded_bytes >= _FOLD_BYTES:
            with suppress(ToolcellError):  # the commit stands
                self.fold_log()

    def free_space(self) -> sqlite.Space | None:
        """None for PostgreSQL, which does not tell."""
        spare = self._spare_bytes - self._unfolded_bytes
        return sqlite.free_space(self.file, spare) if self.file else None

    async def query(self, load: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.read() as connection:
                return load(connection)

        return await asyncio.to_thread(run)

    async def rows(self, query: Select[Any], **parameters: str) -> Sequence[Sequence[Any]]:
        """For a query on every call's path, which an index answers with plain text and numbers.

        SQLite gives a few rows in less time than a hop to a thread takes.
        """
        if self.direct:
            try:
                cursor = self.direct.execute(sqlite.text_of(query), parameters or ())
                if len(found := cursor.fetchmany(_FEW_ROWS)) < _FEW_ROWS:
                    return found
                cursor.close()
            except sqlite3.OperationalError:  # it is busy, and a thread can wait
                pass
        return await self.query(lambda connection: connection.execute(query, parameters).all())

    async def refresh(self) -> None:
        """Drop from the cache what any process has changed. Runs once for each request."""
        cache, known = self._cache, self._cache.epoch
        if not self._epochs or (epoch := await self._epochs.read()) is None:
            [(epoch,)] = await self.rows(READ_EPOCH)
        if epoch < known or self._cached_after_disconnects != self.disconnects:
            self._cached_after_disconnects = self.disconnects
            cache.drop(None, epoch)
        elif epoch > cache.epoch:
            keys = await self.query(lambda connection: stale_keys(connection, known, epoch))
            if epoch > cache.epoch:  # unless another request got there first
                cache.drop(keys, epoch)

    async def cached(self, key: Hashable, load: Callable[[Connection], T]) -> T:
        """`query`, remembered until a transaction calls `invalidate`. Errors are not."""
        try:
            return self._cache.values[key]  # type: ignore[no-any-return]
        except KeyError:
            drops = self._cache.drops
        found = await self.query(load)
        self._cache.put(key, found, drops)
        return found

    def fold_log(self) -> None:
        """Move SQLite's write-ahead log into the database, while no process can commit."""
        self._unfolded_bytes = 0
        if self.file:
            sqlite.sync_log(self.file)
            with self.read() as connection, self._write_turn(), self.read() as lock_holder:
                sqlite.begin_write(lock_holder, synced=False)
                self._spare_bytes = sqlite.checkpoint(connection)

    def check_keeps_sessions(self) -> None:
        """For a service. Raises SetupError behind a pooler that shares them."""
        if not self.file:
            from toolcell.store import postgres

            postgres.check_keeps_sessions(self.engine)

    def fence(self) -> None:
        """Wait for the write in progress, and refuse all later ones."""
        with self.write_lock:
            self.is_fenced = True

    def close(self) -> None:
        for connection in (self.direct, self._epochs, self.inserter):
            if connection:
                connection.close()
        self.engine.dispose()

    def take_free_turn(self) -> bool:
        """For the event loop: take `write_lock`, unless a thread has it or waits for it."""
        if self._waiting_threads or not self.write_lock.acquire(blocking=False):
            return False
        if self.is_fenced:
            self.write_lock.release()
            return False
        return True

    def note_disconnect(self, *_: object) -> None:
        self.disconnects += 1

    @contextmanager
    def _write_turn(self) -> Iterator[None]:
        self._waiting_threads.add(thread := threading.get_ident())
        has_turn = self.write_lock.acquire(timeout=LOCK_SECONDS)
        self._waiting_threads.remove(thread)
        if not has_turn:
            raise unavailable("it is busy")
        try:
            if self.is_fenced:
                raise unavailable(self.standby_reason)
            with admission.holding_up_others():
                yield
        finally:
            self.write_lock.release()


def matching(*columns: Column[Any]) -> ColumnElement[bool]:
    """Each equals the parameter of its name. For a frequent statement, so that it is built once."""
    return and_(*(column == bindparam(column.name) for column in columns))


def upsert(connection: Connection, table: Table, row: dict[str, Any], **changes: Any) -> bool:
    """Insert a row, or apply `changes` to the one with its key. False if nothing was written."""
    build = _upsert if changes else _insert_unless_taken
    # With `.values(row)`, the statement cache would keep the row.
    statement = build(connection.dialect.name, table, **changes)
    return connection.execute(statement, row).first() is not None


def _upsert(dialect: str, table: Table, /, **changes: Any) -> Executable:
    insert = (sqlite_dialect if dialect == "sqlite" else postgresql).insert(table)
    if changes:
        insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    else:
        insert = insert.on_conflict_do_nothing()
    statement: Executable = insert.returning(*table.primary_key)
    return statement


_insert_unless_taken = lru_cache(_upsert)  # building a statement costs more than running it


def stream_rows(connection: Connection, query: Select[Any]) -> Iterator[Sequence[Any]]:
    """Rows as they are stored, with only one in memory at a time. The query has no parameters."""
    sql = str(query.compile(connection))
    if connection.dialect.name == "sqlite":
        with connection.exec_driver_sql(sql) as rows:
            yield from rows
    else:
        from toolcell.store import postgres

        yield from postgres.stream_rows(connection, sql)


def unavailable(reason: str) -> ToolcellError:
    return ToolcellError("store_unavailable", f"The database cannot be used just now: {reason}.")


def parse_url(text: URL | str) -> URL:
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        backend = url.get_backend_name()
        if backend in ("postgres", "postgresql") or (backend == "sqlite" and url.database):
            return url
    raise SetupError("--database takes postgresql://... or sqlite:///FILE.")


def _make_engine(text: str) -> Engine:
    if (url := parse_url(text)).get_backend_name() == "sqlite":
        return sqlite.make_engine(url, LOCK_SECONDS)
    from toolcell.store import postgres  # psycopg is slow to import

    return postgres.make_engine(url, LOCK_SECONDS)


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise ToolcellError("invalid_request", "A field holds NUL or is out of range.") from error
    except (DatabaseError, InterfaceError, PoolTimeout) as error:
        # SQLite reports a damaged file as a bare DatabaseError. Its other subclasses are our bugs.
        if type(error) not in (DatabaseError, OperationalError, InterfaceError, PoolTimeout):
            raise
        cause = getattr(error, "orig", error)
        log.warning("The database failed: %s", cause)  # in full only here: it may name a host
        is_sqlite = isinstance(cause, sqlite3.Error)
        reason = str(cause) if is_sqlite else "it is busy, read-only or out of reach"
        raise unavailable(reason) from error
