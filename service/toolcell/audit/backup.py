"""Backup and restore. A backup is a SQLite file, whichever database it came from or goes to."""

import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Final

import msgspec
from sqlalchemy import Connection, Table, Text, column, delete, insert, select, table, update

from toolcell.audit.verify import Audit
from toolcell.errors import SetupError, ToolcellError
from toolcell.store.database import Database, stream_rows
from toolcell.store.keys import Keys, passphrases
from toolcell.store.tables import Json, approvals, entries, install, metadata, steps

_BATCH_BYTES: Final = 4 << 20
_MARKS_OF_A_BACKUP: Final = {"alembic_version", "install", "entries", "approvals", "chunks"}


def back_up(database: Database, target: Path) -> None:
    """Copy one moment of a database that may be in use. The passphrase is not in the copy."""
    if target.exists() or not target.parent.is_dir():
        raise SetupError(f"{target} must be a new file in a folder that exists.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        try:
            with closing(Database(Path(folder))) as copy, database.read() as source:
                _copy_moment(source, copy, target)
        except ToolcellError as error:
            raise SetupError(f"No backup was made. {error.message}") from error
        file = Path(folder, "toolcell.db")
        with closing(sqlite3.connect(file)) as finished, finished:
            digest = _digest(finished)
            finished.execute("CREATE TABLE backup AS SELECT ? AS digest", [digest])
        file.rename(target)


def restore(backup: Path, data_dir: Path, url: str | None, *, accept_damage: bool = False) -> None:
    """Fill a new database. A backup from an older release is migrated. A refusal leaves nothing."""
    data_dir = data_dir.resolve()
    with ExitStack() as undo:
        if missing := [each for each in (data_dir, *data_dir.parents) if not each.exists()]:
            undo.callback(shutil.rmtree, missing[-1], ignore_errors=True)
        data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=data_dir) as folder:
            _check_file(backup, shutil.copyfile(backup, Path(folder, "toolcell.db")), accept_damage)
            with closing(Database(Path(folder))) as copy:
                problems = _verify(copy, passphrases(data_dir, url))
                if problems and not accept_damage:
                    raise _damaged(backup, " ".join(problems[:3]), can_accept=True)
                with closing(Database(data_dir, url)) as database:
                    _fill(database, copy)
        undo.pop_all()


def _copy_moment(source: Connection, copy: Database, target: Path) -> None:
    if source.dialect.name == "sqlite":
        source.exec_driver_sql("BEGIN")
    else:
        source.execution_options(isolation_level="REPEATABLE READ")
    with copy.write() as destination:
        destination.execute(delete(install))
    for each in metadata.sorted_tables:
        for batch in _batches(source, each):
            space = copy.free_space()
            if space and space.free < space.reserve:  # it may be the service's own disk
                raise SetupError(f"No backup was made: {target.parent} has too little free space.")
            with copy.write(bulk=_BATCH_BYTES) as destination:
                _insert(destination, each, batch)


def _check_file(backup: Path, copy: Path, accept_damage: bool) -> None:
    with copy.open("rb") as file:
        is_sqlite = file.read(16) == b"SQLite format 3\0"
    try:
        with closing(sqlite3.connect(copy)) as connection:
            if not is_sqlite or not _MARKS_OF_A_BACKUP.issubset(names := _tables(connection)):
                raise SetupError(f"{backup} is not a toolcell backup.")
            [(finding,)] = connection.execute("PRAGMA integrity_check(1)")
            if finding != "ok":
                raise _damaged(backup, f"SQLite finds: {finding.splitlines()[-1]}.")
            # A backup of 0.1.0 has no digest, and nor has a copy of a data folder's own file.
            if "backup" in names and not accept_damage:
                noted = connection.execute("SELECT digest FROM backup").fetchall()
                if noted != [(_digest(connection),)]:
                    raise _damaged(backup, "It has changed since it was made.", can_accept=True)
    except sqlite3.Error as error:
        raise _damaged(backup, f"It may be cut short ({error}).") from error


def _verify(copy: Database, known_passphrases: list[str]) -> list[str]:
    with copy.read() as connection:
        if connection.scalar(select(install.c.sealed_key)) is None:  # no service ever ran on it
            return []
    return Audit(copy, Keys(copy, known_passphrases)).verify().problems


def _fill(database: Database, copy: Database) -> None:
    with copy.read() as source, database.write(synced=True) as destination:
        if destination.scalar(select(entries.c.id).limit(1)):
            raise SetupError("This database is in use. Restore into a new one.")
        for each in metadata.sorted_tables:
            destination.execute(delete(each))
            for batch in _batches(source, each):
                _insert(destination, each, batch)
        # These may have run after the backup was made, and must not run twice.
        unfinished = approvals.c.state.in_(("pending", "approved", "running"))
        of_those = steps.c.approval_id.in_(select(approvals.c.id).where(unfinished))
        unsent = update(steps).where(of_those, steps.c.state == "unsent")
        destination.execute(unsent.values(state="sending"))
        destination.execute(update(approvals).where(unfinished).values(state="unknown"))


def _batches(source: Connection, of: Table) -> Iterator[list[dict[str, Any]]]:
    """Bounded in bytes, since one row may hold anything up to a whole result."""
    names, batch, size = of.c.keys(), [], 0
    for row in stream_rows(source, select(of)):
        batch.append(dict(zip(names, row, strict=True)))
        size += 1024 + sum(len(value) for value in row if isinstance(value, str | bytes))
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _insert(destination: Connection, into: Table, rows: list[dict[str, Any]]) -> None:
    """JSON goes in as the text that it is."""
    columns = (column(c.name, Text if isinstance(c.type, Json) else c.type) for c in into.c)
    destination.execute(insert(table(into.name, *columns)), rows)


def _tables(connection: sqlite3.Connection) -> set[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return {name for (name,) in connection.execute(query)}


def _digest(connection: sqlite3.Connection) -> str:
    """Of every row. The record's own hashes do not cover tokens, tools or approvals."""
    hasher = hashlib.sha256()
    for name in sorted(_tables(connection) - {"backup"}):
        quoted = name.replace('"', '""')
        for row in connection.execute(f'SELECT * FROM "{quoted}" ORDER BY rowid'):
            hasher.update(msgspec.msgpack.encode((name, row)))
    return hasher.hexdigest()


def _damaged(backup: Path, finding: str, *, can_accept: bool = False) -> SetupError:
    remedy = ", or pass --accept-damage to restore it as it is" if can_accept else ""
    return SetupError(
        f"{backup} is damaged, and nothing was restored. {finding} Use another backup{remedy}."
    )
