"""File contents, in the database so that replicas share them, in chunks so memory stays flat."""

import asyncio
import hashlib
from bisect import bisect_right
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Final

from sqlalchemy import Connection, delete, func, insert, select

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


async def put_stream(database: Database, stream: AsyncIterator[bytes]) -> Blob:
    """Store a stream in short transactions, so that calls are recorded in between."""
    blob_id, hasher = new_id("blob"), hashlib.sha256()
    pending, number, size = bytearray(), 0, 0

    def store(number: int, data: bytes) -> None:
        hasher.update(data)
        with database.write() as connection:
            connection.execute(insert(chunks), {"blob_id": blob_id, "number": number, "data": data})

    try:
        async for data in stream:
            pending += data
            size += len(data)
            if len(pending) >= CHUNK_SIZE:
                await asyncio.to_thread(store, number, bytes(pending))
                pending, number = bytearray(), number + 1
        if pending:
            await asyncio.to_thread(store, number, bytes(pending))
    except BaseException:
        await asyncio.to_thread(discard, database, blob_id)
        raise
    return Blob(blob_id, "sha256:" + hasher.hexdigest(), size)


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


def discard(database: Database, blob_id: str) -> None:
    with database.write() as connection:
        connection.execute(delete(chunks).where(chunks.c.blob_id == blob_id))
