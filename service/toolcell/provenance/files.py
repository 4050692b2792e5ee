"""A row of provenance for every file, and uploads and downloads."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, insert, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import MB, Policy
from toolcell.provenance import graph, labels
from toolcell.provenance.labels import Labels
from toolcell.store import blobs
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import files, versions

FileKind = Literal["tool", "helper", "data", "upload", "output"]


class FileView(View):
    id: str
    kind: FileKind
    path: str
    digest: str
    size: int
    author: str
    created_at: datetime
    tainted: bool
    labels: list[str]
    version_id: str | None
    read_by_compile: bool


@dataclass(frozen=True, slots=True)
class File:
    id: str
    workspace: str
    kind: FileKind
    path: str
    digest: str
    size: int
    blob_id: str | None
    author: str
    created_at: int
    labels: Labels
    version_id: str | None = None
    read_by_compile: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def row(self) -> dict[str, Any]:
        row = {column: getattr(self, column) for column in files.columns.keys()}  # noqa: SIM118
        return row | {"labels": labels.to_text(self.labels)}

    def view(self) -> FileView:
        return FileView.model_validate(
            self.row() | {"labels": sorted(self.labels), "tainted": bool(self.labels)}
        )


def new_file(caller: Caller, kind: FileKind, path: str, blob: blobs.Blob, own: Labels) -> File:
    file_id, author = new_id("file"), caller.actor
    return File(
        file_id,
        caller.workspace,
        kind,
        path,
        blob.digest,
        blob.size,
        blob.id,
        author,
        now_ms(),
        own,
    )


def add_file(connection: Connection, file: File, parents: Iterable[str] = ()) -> None:
    connection.execute(insert(files), file.row())
    graph.connect(connection, file.id, parents)


def file_from_row(connection: Connection, row: Row[Any]) -> File:
    file = File(**row._asdict())
    own = labels.from_text(row.labels)
    return replace(file, labels=graph.Marks(connection, file.workspace).apply(file.id, own))


def find_file(connection: Connection, caller: Caller, file_id: str) -> File:
    query = select(files).where(files.c.id == file_id, files.c.workspace == caller.workspace)
    row = connection.execute(query).first()
    # Knowing its id shares an upload or an output, but never a tool's source.
    if row is None or not (caller.oversees if row.version_id else caller.may_use)(row.author):
        raise ToolcellError("not_found", f"There is no file {file_id!r} that this token may read.")
    return file_from_row(connection, row)


def find_input(connection: Connection, caller: Caller, file_id: str) -> File:
    """A file that is passed to a call. A jailed tool's own is as fluid as an agent's upload.

    Its row has no label for its author, since in its own tool `unreviewed_code` stands for that.
    """
    file = find_file(connection, caller, file_id)
    authorship = select(versions.c.authored_by).filter_by(id=file.version_id)
    if file.version_id and connection.scalar(authorship) != "human":
        return replace(file, labels=labels.join(file.labels, labels.FLUID))
    return file


class Files:
    def __init__(self, record: RecordWriter, policy: Policy) -> None:
        self._record = record
        self._database = record.database
        self._limit_mb = policy.limits.file_mb

    async def upload(
        self,
        caller: Caller,
        name: str,
        stream: AsyncIterator[bytes],
        *,
        marked_fluid: bool = False,
        stated_size: int = 0,
    ) -> File:
        caller.require("call tools")
        if name in ("", ".", "..") or len(name.encode()) > 255 or set(name) & set("/\\\0\r\n"):
            raise ToolcellError(
                "invalid_request", "`name` must be a file name of up to 255 bytes, with no folder."
            )
        self._check_size(stated_size)
        blob = await blobs.put_stream(self._database, self._bounded(stream))
        own = labels.supplied_by(caller, marked_fluid=marked_fluid)
        file = new_file(caller, "upload", name, blob, own)
        await asyncio.to_thread(self._register, file)
        return file

    def find(self, caller: Caller, file_id: str) -> File:
        with self._database.read() as connection:
            return find_file(connection, caller, file_id)

    def contents(self, file: File) -> AsyncIterator[bytes]:
        return blobs.stream(self._database, kept_blob(file), file.size)

    def _register(self, file: File) -> None:
        detail = {"file": file.id, "digest": file.digest, "size": file.size}
        entry = Entry("upload", file.workspace, file.author, detail)
        entry.labels = labels.to_text(file.labels)
        with self._record.transaction() as transaction:
            add_file(transaction.connection, file)
            transaction.add(entry)

    async def _bounded(self, stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for data in stream:
            size += len(data)
            self._check_size(size)
            yield data

    def _check_size(self, size: int) -> None:
        if size > self._limit_mb * MB:
            message = f"The file is larger than the limit of {self._limit_mb} MB."
            raise ToolcellError("invalid_request", message, status=413)


def kept_blob(file: File) -> str:
    if file.blob_id is None:
        raise ToolcellError("not_found", f"Retention has dropped the contents of {file.id}.")
    return file.blob_id
