"""Appending to the record. Each process writes a chain of its own, so replicas never contend."""

import asyncio
import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Literal

import msgspec
from sqlalchemy import Connection, Table, insert

from toolcell import admission, jsontext
from toolcell.policy import Policy, make_policy
from toolcell.store import sqlite, tables
from toolcell.store.database import Database, translating_errors, upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.inserts import Insert
from toolcell.store.quotas import Quotas

COLUMNS: Final = tuple(tables.entries.columns.keys())
_DETAIL: Final = COLUMNS.index("detail")
SMALL_PAYLOAD: Final = 256 << 10  # a larger one would hold up the event loop
_ROW_BYTES: Final = 512  # about what an entry's other columns and its indexes take

RowBeside = tuple[Table, dict[str, Any]]  # a whole row; it is inserted unless its key is taken
EntryKind = Literal[
    "call", "cancel", "intent", "approval", "rehearsal",
    "submit", "roll_back", "retire", "pin", "unpin", "endorse", "quarantine", "release",
    "upload", "delete_file", "endorse_value", "taint", "retention", "rotate_key",
    "token", "session", "revoke", "sign_in",
    "slot", "rule", "dependency", "package", "connection", "mount",
]  # fmt: skip


class Entry(msgspec.Struct):
    kind: EntryKind
    workspace: str
    actor: str
    detail: dict[str, Any] = {}
    tool: str | None = None
    version_id: str | None = None
    outcome: str = "ok"
    id: str = msgspec.field(default_factory=lambda: new_id("rec"))
    duration_us: int = 0
    labels: str = ""
    parents: Sequence[str] = ()  # the values and files that it drew on
    # The payload, as JSON. It is hashed by its digest, so retention can drop it.
    report: bytes | None = None  # error, trace and logs
    arguments: bytes | None = None
    result: bytes | None = None
    rows_beside: Sequence[RowBeside] = ()  # of other tables, to commit with it
    kept_beside: int = 0  # bytes that it stores for good in other tables, for the quota
    context: Context = msgspec.field(default_factory=copy_context)  # of its request, for tracing

    @property
    def payload_size(self) -> int:
        return len(self.report or b"") + len(self.arguments or b"") + len(self.result or b"")


def payload_digest(report: bytes | None, arguments: bytes | None, result: bytes | None) -> str:
    """Empty for an entry that has no payload."""
    if report is None and arguments is None and result is None:
        return ""
    hasher = hashlib.sha256()
    for part in (report, arguments, result):
        hasher.update(b"%d:" % (-1 if part is None else len(part)))
        hasher.update(part or b"")
    return hasher.hexdigest()


def link(previous_hash: str, entry_id: str, chain: str, position: int, facts: Sequence[Any]) -> str:
    """An entry's hash. `facts` are its columns from `at` to `payload_digest`."""
    linked = jsontext.dumps((previous_hash, entry_id, chain, position, *facts))
    return hashlib.sha256(linked).hexdigest()


@dataclass(frozen=True, slots=True)
class Transaction:
    """A change to the database, and the entries that commit with it or not at all."""

    connection: Connection
    entries: list[Entry]
    quotas: Quotas

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)


class RecordWriter:
    def __init__(self, database: Database, policy: Policy | None = None) -> None:
        self.database = database
        self.quotas = Quotas(database, (policy or make_policy()).quotas)
        self.observers: list[Callable[[Entry], None]] = []  # told after the commit, on any thread
        self._head, self._disconnects = _new_chain(), database.disconnects
        self._waiting: list[tuple[Sequence[Entry], asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    @contextmanager
    def transaction(self, *, synced: bool = True, bulk: int = 0) -> Iterator[Transaction]:
        with self.database.write(synced=synced, bulk=bulk) as connection:
            transaction = Transaction(connection, [], self.quotas)
            yield transaction
            rows, edges, head = self._link(transaction.entries)
            if rows:
                connection.execute(insert(tables.entries), _named(COLUMNS, rows))
            if edges:
                connection.execute(insert(tables.edges), _named(("child", "parent"), edges))
            for entry in transaction.entries:
                for table, row in entry.rows_beside:
                    upsert(connection, table, row)
            # If the commit fails, it may have landed all the same: only a new chain is safe then.
            self._head = _new_chain()
            connection.commit()
            self._head = head
        self._tell(transaction.entries, rows)

    async def append(self, entry: Entry) -> None:
        """Commit one entry. Entries that arrive together share a transaction."""
        size = entry.payload_size
        self.quotas.check_disk(size)
        if size > SMALL_PAYLOAD:  # alone, so that its own caller is charged for it
            await asyncio.shield(self._append_large(entry))
        elif committed := self.start_appending((entry,)):
            await asyncio.shield(committed)

    def start_appending(self, entries: Sequence[Entry]) -> asyncio.Future[None] | None:
        """For small entries. None if they have been committed already."""
        if self._append_to_sqlite(entries):
            return None
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((entries, committed))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_waiting(), context=Context())
        return committed

    async def _append_large(self, entry: Entry) -> None:
        await admission.in_thread(self._write, [entry], 0)
        self.fold_after(entry)

    def fold_after(self, entry: Entry) -> None:
        """After a large entry has been committed, shorten SQLite's log in the background."""
        if entry.payload_size > SMALL_PAYLOAD:
            admission.tidy_up(partial(self.database.after_bulk, entry.payload_size))

    def _append_to_sqlite(self, entries: Sequence[Entry]) -> bool:
        if not ((direct := self.database.direct) and self.database.take_free_turn()):
            return False
        try:
            rows, edges, head = self._link(entries)
            sqlite.commit(direct, _inserts(entries, rows, edges))
            self._head = head
        except sqlite3.OperationalError:
            return False
        finally:
            self.database.write_lock.release()
        self._tell(entries, rows)
        return True

    async def _append_to_postgres(self, entries: Sequence[Entry]) -> bool:
        inserter = self.database.inserter
        if not (inserter and await inserter.is_ready() and self.database.take_free_turn()):
            return False
        try:
            rows, edges, head = self._link(entries)
            self._head = _new_chain()  # as in `transaction`
            with translating_errors():
                await inserter.commit(_inserts(entries, rows, edges))
            self._head = head
        finally:
            self.database.write_lock.release()
        self._tell(entries, rows)
        return True

    def _write(self, entries: list[Entry], bulk: int) -> None:
        with self.transaction(synced=False, bulk=bulk) as transaction:
            transaction.entries.extend(entries)

    async def _write_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                entries = [entry for some, _ in batch for entry in some]
                size = sum(entry.payload_size for entry in entries)
                if size > SMALL_PAYLOAD or not await self._append_to_postgres(entries):
                    await asyncio.to_thread(self._write, entries, size)
            except Exception as error:
                for _, committed in batch:
                    committed.set_exception(error)
                    committed.exception()  # or asyncio logs it if its call has ended first
            else:
                for _, committed in batch:
                    committed.set_result(None)
        self._writer = None

    def _link(
        self, entries: Sequence[Entry]
    ) -> tuple[list[tuple[Any, ...]], list[tuple[str, str]], tuple[str, int, str]]:
        """Rows for entries and edges, and the head that the chain will have once they commit."""
        if self._disconnects != self.database.disconnects:
            # After a failover the chain's last entries may be gone, which would leave a gap.
            self._head, self._disconnects = _new_chain(), self.database.disconnects
        chain, position, last_hash = self._head
        rows: list[tuple[Any, ...]] = []
        edges: list[tuple[str, str]] = []
        for entry in entries:
            detail = entry.detail
            if entry.parents:
                detail = detail | {"parents": entry.parents}
                edges += [(entry.id, parent) for parent in entry.parents]
            payload = (entry.report, entry.arguments, entry.result)
            facts = (
                now_ms(),
                entry.kind,
                entry.workspace,
                entry.actor,
                entry.tool,
                entry.version_id,
                entry.outcome,
                entry.duration_us,
                entry.labels,
                jsontext.dumps(detail).decode(),
                payload_digest(*payload),
            )
            position += 1
            last_hash = link(last_hash, entry.id, chain, position, facts)
            rows.append((entry.id, chain, position, last_hash, *facts, *payload))
        return rows, edges, (chain, position, last_hash)

    def _tell(self, entries: Sequence[Entry], rows: Sequence[tuple[Any, ...]]) -> None:
        for entry, row in zip(entries, rows, strict=True):
            size = _ROW_BYTES + len(row[_DETAIL]) + entry.payload_size + entry.kept_beside
            self.quotas.add_recorded(entry.workspace, entry.actor, size)
            for observer in self.observers:
                observer(entry)


def _inserts(
    entries: Sequence[Entry], rows: list[tuple[Any, ...]], edges: list[tuple[str, str]]
) -> list[Insert]:
    inserts = [Insert(tables.entries, rows)]
    if edges:
        inserts.append(Insert(tables.edges, edges))
    for entry in entries:
        for table, row in entry.rows_beside:
            values = tuple(row[column.name] for column in table.columns)
            inserts.append(Insert(table, [values], unless_taken=True))
    return inserts


def _new_chain() -> tuple[str, int, str]:
    return new_id("chain"), 0, ""


def _named(columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in rows]
