"""File contents, in the database so that replicas share them, in chunks so memory stays flat."""

import hashlib
import logging
from bisect import bisect_right
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count
from typing import Any, Final

from sqlalchemy import Connection, Table, func, select

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.store.database import Database, matching, upsert
from toolcell.store.ids import new_id
from toolcell.store.tables import chunks

log = logging.getLogger("toolcell")

CHUNK_SIZE: Final = 1 << 20
_CHUNK: Final = select(chunks.c.data).where(matching(chunks.c.blob_id, chunks.c.number))
_CHUNKS: Final = select(chunks.c.data).where(matching(chunks.c.blob_id)).order_by(chunks.c.number)


@dataclass(frozen=True, slots=True)
class Blob:
    id: str
    digest: str
    size: int


def put(connection: Connection, content: bytes) -> Blob:
    """Store a tool's file for good, once however many files share its contents."""
    digest = jsontext.digest(content)
    for number, start in enumerate(range(0, len(content), CHUNK_SIZE)):
        data = content[start : start + CHUNK_SIZE]
        upsert(connection, chunks, {"blob_id": digest, "number": number, "data": data})
    return Blob(digest, digest, len(content))


def rows_of(content: bytes) -> tuple[Blob, list[tuple[Table, dict[str, Any]]]]:
    """Contents that no other file shares, for another package to insert."""
    blob = Blob(new_id("blob"), jsontext.digest(content), len(content))
    return blob, [(chunks, {"blob_id": blob.id, "number": 0, "data": content})]


def get(connection: Connection, blob: Blob) -> bytes:
    content = b"".join(connection.scalars(_CHUNKS, {"blob_id": blob.id}))
    if jsontext.digest(content) != blob.digest:
        raise damaged(blob)
    return content


def is_intact(connection: Connection, blob: Blob) -> bool:
    hasher, numbers = hashlib.sha256(), count()
    while (data := _chunk(blob.id, next(numbers), connection)) is not None:
        hasher.update(data)
    return blob.digest == f"sha256:{hasher.hexdigest()}"


async def stream(database: Database, blob: Blob, offset: int = 0) -> AsyncIterator[bytes]:
    """The contents from `offset` on. The chunks before it are not read.

    From the start, it checks the digest before the last chunk, so no damaged file arrives whole.
    """
    number, skip, left, hasher = 0, offset, blob.size - offset, hashlib.sha256()
    if offset >= CHUNK_SIZE:
        number, skip = await database.query(lambda connection: _locate(connection, blob.id, offset))

    def read(number: int, connection: Connection) -> bytes | None:
        hasher.update((data := _chunk(blob.id, number, connection)) or b"")
        return data

    while left > 0:
        if (data := await database.query(partial(read, number))) is None:
            raise ToolcellError("not_found", "This file's contents were deleted, or are damaged.")
        part = data[skip:]
        number, skip, left = number + 1, 0, left - len(part)
        if left <= 0 and not offset and blob.digest != f"sha256:{hasher.hexdigest()}":
            raise damaged(blob)
        yield part


def damaged(blob: Blob) -> ToolcellError:
    log.error("The contents of %s are damaged. `toolcell audit verify` lists such files.", blob.id)
    message = f"A stored file is damaged: its contents no longer match the digest {blob.digest}."
    return ToolcellError("internal_error", message)


def _chunk(blob_id: str, number: int, connection: Connection) -> bytes | None:
    data = connection.scalar(_CHUNK, {"blob_id": blob_id, "number": number})
    return data if isinstance(data, bytes) else None


def _locate(connection: Connection, blob_id: str, offset: int) -> tuple[int, int]:
    """The chunk that holds an offset, and the place in it. Chunks differ in size."""
    query = select(func.length(chunks.c.data)).filter_by(blob_id=blob_id).order_by(chunks.c.number)
    starts = [0, *accumulate(connection.scalars(query))]
    number = bisect_right(starts, offset) - 1
    return number, offset - starts[number]
