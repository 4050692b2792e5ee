"""File contents, in the database so that replicas share them, in chunks so memory stays flat."""

import asyncio
import hashlib
from bisect import bisect_right
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Final

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.store.database import Database, upsert
from toolcell.store.ids import new_id
from toolcell.store.tables import chunks

CHUNK_SIZE: Final = 1 << 20


@dataclass(frozen=True, slots=True)
class Blob:
    id: str
    digest: str
    size: int


def put(connection: Connection, content: bytes) -> Blob:
    """Store contents that are already in memory, once however many files share them."""
    digest = jsontext.digest(content)
    for number, start in enumerate(range(0, len(content), CHUNK_SIZE)):
        data = content[start : start + CHUNK_SIZE]
        upsert(connection, chunks, {"blob_id": digest, "number": number, "data": data})
    return Blob(digest, digest, len(content))


def get(connection: Connection, blob_id: str) -> bytes:
    query = select(chunks.c.data).where(chunks.c.blob_id == blob_id).order_by(chunks.c.number)
    return b"".join(connection.scalars(query))


class Writer:
    """Stores streams in short transactions, so that calls are recorded in between.

    Small streams share a transaction. What is left at the end waits for `flush`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows: list[dict[str, object]] = []
        self._rows_size = 0

    async def put(self, stream: AsyncIterator[bytes], at_once: bool = False) -> Blob:
        """With `at_once`, none of it waits."""
        blob_id, hasher = new_id("blob"), hashlib.sha256()
        pending, number, size = bytearray(), 0, 0

        def store(data: bytes) -> None:
            hasher.update(data)
            with self._database.write() as connection:
                self.flush(connection)

        async def add(data: bytes) -> None:
            self._rows.append({"blob_id": blob_id, "number": number, "data": data})
            self._rows_size += len(data)
            if self._rows_size < CHUNK_SIZE and not at_once:
                hasher.update(data)
            else:
                await asyncio.to_thread(store, data)

        try:
            async for data in stream:
                pending += data
                size += len(data)
                if len(pending) >= CHUNK_SIZE:
                    await add(bytes(pending))
                    pending, number = bytearray(), number + 1
            if pending:
                await add(bytes(pending))
        except BaseException:
            await asyncio.to_thread(discard, self._database, blob_id)
            raise
        return Blob(blob_id, "sha256:" + hasher.hexdigest(), size)

    def flush(self, connection: Connection) -> None:
        if self._rows:
            connection.execute(insert(chunks), self._rows)
            self._rows, self._rows_size = [], 0


async def put_stream(database: Database, stream: AsyncIterator[bytes]) -> Blob:
    return await Writer(database).put(stream, at_once=True)


async def stream(
    database: Database, blob_id: str, size: int, offset: int = 0
) -> AsyncIterator[bytes]:
    """The contents from `offset` on. The chunks before it are not read."""
    number, skip, left = 0, offset, size - offset
    if offset >= CHUNK_SIZE:
        number, skip = await database.query(lambda connection: _locate(connection, blob_id, offset))
    while left > 0:
        query = select(chunks.c.data).where(chunks.c.blob_id == blob_id, chunks.c.number == number)
        data = await database.query(lambda connection: connection.scalar(query))  # noqa: B023
        if data is None:
            raise ToolcellError("not_found", "Retention has dropped this file's contents.")
        yield data[skip:]
        number, skip, left = number + 1, 0, left - (len(data) - skip)


def _locate(connection: Connection, blob_id: str, offset: int) -> tuple[int, int]:
    """The chunk that holds an offset, and the place in it. Chunks differ in size."""
    query = select(func.length(chunks.c.data)).filter_by(blob_id=blob_id).order_by(chunks.c.number)
    starts = [0, *accumulate(connection.scalars(query))]
    number = bisect_right(starts, offset) - 1
    return number, offset - starts[number]


def discard(database: Database, *blob_ids: str) -> None:
    statement = delete(chunks).where(chunks.c.blob_id == bindparam("id"))
    with database.write() as connection:
        connection.execute(statement, [{"id": blob_id} for blob_id in blob_ids])
