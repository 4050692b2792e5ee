"""What is particular to SQLite: its settings, its write-ahead log, and the disk beneath it."""

import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

from sqlalchemy import URL, ClauseElement, Connection, Engine, create_engine, event
from sqlalchemy.dialects import sqlite

from toolcell.store.inserts import Insert, is_one_row

RESERVE_BYTES: Final = 128 << 20  # or an eighth of the disk, if that is less


class Space(NamedTuple):
    free: int  # bytes that the database could still take
    reserve: int  # how many of them large writes must leave


def make_engine(url: URL, lock_seconds: float) -> Engine:
    # Never opened if it exists: closing a descriptor drops all of this process's locks on the file.
    with suppress(FileExistsError):
        Path(str(url.database)).touch(mode=0o600, exist_ok=False)
    engine = create_engine(
        url,
        max_overflow=-1,
        hide_parameters=True,
        connect_args={"timeout": lock_seconds, "isolation_level": None},
    )
    event.listen(engine, "connect", lambda connection, _record: _configure(connection))
    return engine


def direct_connection(file: Path) -> sqlite3.Connection:
    """For the event loop: SQLite answers in less time than a hop to a thread takes.

    It never waits for a lock and never syncs; whoever finds it busy falls back to a thread.
    """
    connection = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
    _configure(connection)
    connection.execute("PRAGMA synchronous=NORMAL")
    return connection


@cache
def text_of(statement: ClauseElement) -> str:
    """For the direct connection, with named parameters. The statement must be a constant."""
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named")))


def commit(connection: sqlite3.Connection, inserts: Sequence[Insert]) -> None:
    """On the direct connection."""
    if is_one_row(inserts):
        connection.execute(inserts[0].text("qmark"), inserts[0].rows[0])
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for each in inserts:
            connection.executemany(each.text("qmark"), each.rows)


def _configure(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_autocheckpoint=0")  # see `checkpoint`
    connection.execute("PRAGMA journal_size_limit=33554432")
    # In pages. After a spill, a commit reads the log back to compute its checksums again.
    connection.execute("PRAGMA cache_spill=4000")
    connection.execute("PRAGMA fullfsync=ON")  # on macOS, a plain fsync stops at the drive's cache


def begin_write(connection: Connection, synced: bool) -> None:
    connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def checkpoint(connection: Connection) -> int:
    """Copy the log into the database. Another connection must hold the write lock meanwhile.

    In SQLite 3.7.0 to 3.51.2, a commit that restarts the log just as a checkpoint begins corrupts
    the database (the "WAL-reset bug"). So automatic checkpoints, which take no such lock, are off.
    The one at close is safe: it runs only when no other connection is open, in any process.

    Returns `spare_bytes`, less what is left in the log.
    """
    _, logged, copied = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
    return spare_bytes(connection, pages_to_come=logged - copied)


def spare_bytes(connection: Connection, pages_to_come: int = 0) -> int:
    """The room inside the database's file. One that 0.1.0 created never gives it back."""
    query = "SELECT freelist_count, page_size FROM pragma_freelist_count, pragma_page_size"
    free_pages, page_size = connection.exec_driver_sql(query).one()
    return int((free_pages - pages_to_come) * page_size)


def sync_log(file: Path) -> None:
    """Flush the log while writers go on, so that a checkpoint holds them up for less time."""
    with suppress(OSError), open(f"{file}-wal", "rb") as log:  # SQLite holds no lock on this file
        os.fsync(log.fileno())


def free_space(file: Path, spare: int) -> Space:
    disk = shutil.disk_usage(file.parent)
    return Space(max(0, disk.free + spare), reserve_on(disk.total))


def reserve_on(disk_bytes: int) -> int:
    return min(RESERVE_BYTES, disk_bytes // 8)
