"""Storing and dropping the contents of uploads and output files, so that none is ever left behind.

Contents go in and out in many short transactions, so that calls are recorded in between. For as
long as they belong to no file, a row of `loose_blobs` says who is writing them, if anyone. The row
covers every blob whose id starts with its own.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection, delete, func, insert, select, tuple_, update

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.store.blobs import CHUNK_SIZE, Blob
from toolcell.store.database import Database, unavailable
from toolcell.store.ids import new_id
from toolcell.store.liveness import Liveness
from toolcell.store.quotas import DiskIsLow, Quotas
from toolcell.store.tables import chunks, loose_blobs

T = TypeVar("T")

_ATTEMPTS: Final = 20
# The most that one transaction deletes.
_DISCARD_BYTES: Final = 4 * CHUNK_SIZE
_DISCARD_CHUNKS: Final = 200
_BEING_WRITTEN: Final = loose_blobs.c.process.is_not(None)


class Loose(NamedTuple):
    id: str
    workspace: str
    actor: str
    size: int


class BlobWriter:
    def __init__(self, database: Database, liveness: Liveness, quotas: Quotas) -> None:
        self.database = database
        self.liveness = liveness
        self.quotas = quotas
        # Drops about so many bytes that a caller no longer needs. False if it has none.
        self.reclaim: Callable[[Caller, int], bool] = lambda caller, size: False
        self._open = WeakValueDictionary[str, Batch]()

    def batch(self, caller: Caller, *, over_quota: bool = False) -> "Batch":
        """With `over_quota`, its bytes count but are not refused."""
        batch = Batch(self, caller, over_quota)
        self._open[batch.id] = batch
        return batch

    def detach(self, connection: Connection, blobs: list[Loose]) -> None:
        """Files let go of these contents. Call `discard` or `sweep` after the commit."""
        freed = Counter[tuple[str, str]]()
        for blob in blobs:
            connection.execute(insert(loose_blobs), blob._asdict())
            freed[blob.workspace, blob.actor] += blob.size
        self.quotas.free_file_bytes(connection, freed)

    def discard(self, loose_id: str) -> None:
        """Drop contents that belong to no file. If the database fails, `sweep` will finish."""
        self._open.pop(loose_id, None)
        with suppress(ToolcellError):
            while self._discard_some(loose_id):
                pass

    def sweep(self) -> None:
        """Drop what a failure, a cancellation or a crash has left."""
        with self.database.read() as connection:
            rows = connection.execute(select(loose_blobs.c.id, loose_blobs.c.process)).all()
            left = [row.id for row in rows if not self._is_open(connection, *row)]
        for loose_id in left:
            self.discard(loose_id)

    def _is_open(self, connection: Connection, loose_id: str, process: str | None) -> bool:
        if process == self.liveness.process:
            return loose_id in self._open
        return process is not None and self.liveness.is_alive(connection, process)

    def _discard_some(self, loose_id: str) -> bool:
        """True if there may be more. Deleting fills SQLite's log just as writing does."""
        with self.database.write(bulk=_DISCARD_BYTES // 2) as connection:
            query = select(loose_blobs).filter_by(id=loose_id).with_for_update()
            if (row := connection.execute(query).first()) is None:
                return False
            if row.process is not None:
                connection.execute(update(loose_blobs).filter_by(id=loose_id).values(process=None))
                self.quotas.add_file_bytes(connection, row.workspace, row.actor, -row.size)
            covered = chunks.c.blob_id.between(loose_id, f"{loose_id}999999")
            last_first = (chunks.c.blob_id.desc(), chunks.c.number.desc())
            sizes = select(chunks.c.blob_id, chunks.c.number, func.length(chunks.c.data))
            found = connection.execute(
                sizes.where(covered).order_by(*last_first).limit(_DISCARD_CHUNKS)
            ).all()
            keys, total = list[tuple[str, int]](), 0
            for blob_id, number, size in found:
                if (total := total + size) <= _DISCARD_BYTES or not keys:
                    keys.append((blob_id, number))
            chosen = tuple_(chunks.c.blob_id, chunks.c.number).in_(keys)
            connection.execute(delete(chunks).where(covered, chosen))
            if not (more := len(keys) < len(found) or len(found) == _DISCARD_CHUNKS):
                connection.execute(delete(loose_blobs).filter_by(id=loose_id))
        return more


class Batch:
    """The files of one upload or call. They are swept away if it is dropped before `keep`.

    Small files share a transaction, and the last of them wait in memory for `keep`.
    """

    def __init__(self, writer: BlobWriter, caller: Caller, over_quota: bool) -> None:
        self.id = new_id("blob")
        self._writer, self._caller, self._over_quota = writer, caller, over_quota
        self._blobs = 0
        self._waiting: list[dict[str, Any]] = []
        self._waiting_size = 0
        self._is_loose = False

    async def put(self, stream: AsyncIterator[bytes]) -> Blob:
        self._blobs += 1
        blob_id, hasher, number, size = f"{self.id}{self._blobs:06}", hashlib.sha256(), 0, 0

        def store(data: bytes) -> None:
            hasher.update(data)
            self.with_room(partial(self._store_waiting, is_first=not self._is_loose))

        async for data in _in_chunks(stream):
            self._waiting.append({"blob_id": blob_id, "number": number, "data": data})
            self._waiting_size += len(data)
            number, size = number + 1, size + len(data)
            if self._waiting_size >= CHUNK_SIZE:
                await asyncio.to_thread(store, data)
            else:
                hasher.update(data)
        return Blob(blob_id, "sha256:" + hasher.hexdigest(), size)

    def make_room(self, more: int = 0) -> None:
        """Raises if the disk or the quota cannot take what waits, and `more` bytes. It blocks."""
        may_reclaim = True
        while True:
            try:
                with self._writer.database.read() as connection:
                    return self._check_fits(connection, more)
            except ToolcellError as error:
                if not (may_reclaim and _is_for_room(error)):
                    raise
            # If there is nothing left to drop, another request may just have dropped it.
            may_reclaim = self._writer.reclaim(self._caller, self._waiting_size + more)

    def with_room(self, commit: Callable[[], T]) -> T:
        """For a transaction that stores what waits. Another request may take the room first."""
        for _ in range(_ATTEMPTS):
            self.make_room()
            try:
                return commit()
            except ToolcellError as error:
                if not _is_for_room(error):
                    raise
        return commit()

    def _check_fits(self, connection: Connection, more: int = 0) -> None:
        quotas, size = self._writer.quotas, self._waiting_size + more
        if not self._over_quota:
            quotas.check_files(connection, self._caller, size)
        quotas.check_disk(size)

    def keep(self, connection: Connection, *, checked: bool) -> None:
        """In the transaction that adds the files' rows. Unless `checked`, it refuses nothing."""
        taken = delete(loose_blobs).filter_by(id=self.id).where(_BEING_WRITTEN)
        if self._is_loose and not connection.execute(taken).rowcount:
            raise _swept()
        self._flush(connection, checked)

    async def discard(self) -> None:
        if self._is_loose:
            await asyncio.to_thread(self._writer.discard, self.id)

    def _store_waiting(self, is_first: bool) -> None:
        with self._writer.database.write(bulk=self._waiting_size) as connection:
            self._note_loose(connection, is_first)
            self._flush(connection, checked=True)

    def _note_loose(self, connection: Connection, is_first: bool) -> None:
        if is_first:
            self._is_loose = True
            owner = {"workspace": self._caller.workspace, "actor": self._caller.actor}
            row = {"id": self.id, "size": 0, "process": self._writer.liveness.process}
            connection.execute(insert(loose_blobs), row | owner)
        grow = update(loose_blobs).filter_by(id=self.id).where(_BEING_WRITTEN)
        if not connection.execute(
            grow.values(size=loose_blobs.c.size + self._waiting_size)
        ).rowcount:
            raise _swept()

    def _flush(self, connection: Connection, checked: bool) -> None:
        if self._waiting:
            caller, quotas, size = self._caller, self._writer.quotas, self._waiting_size
            quotas.add_file_bytes(connection, caller.workspace, caller.actor, size)
            if checked:
                self._check_fits(connection, -size)  # which has just been counted
                quotas.check_disk(size)
            connection.execute(insert(chunks), self._waiting)
            self._waiting, self._waiting_size = [], 0


def _is_for_room(error: ToolcellError) -> bool:
    return error.code == "quota_exceeded" or isinstance(error, DiskIsLow)


async def _in_chunks(stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for data in stream:
        pending += data
        if len(pending) >= CHUNK_SIZE:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _swept() -> ToolcellError:
    """Another replica took this one for dead, as it may when PostgreSQL restarts."""
    return unavailable("it was interrupted while a file was being stored")
