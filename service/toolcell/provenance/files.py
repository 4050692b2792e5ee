"""A row of provenance for every file, and uploads and downloads."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Select, func, insert, select

from toolcell import admission
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import MB, Policy
from toolcell.provenance import graph, labels
from toolcell.provenance.labels import Labels
from toolcell.store import blobs
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import files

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


def add_outputs(connection: Connection, outputs: Collection[File], call_id: str) -> None:
    connection.execute(insert(files), [file.row() for file in outputs])
    graph.connect_new(connection, [file.id for file in outputs], call_id)


def stored_files(connection: Connection, column: str, values: Collection[str]) -> list[File]:
    """The files with one of these values in a column. Their labels leave out later marks."""
    rows = connection.execute(select(files).where(files.c[column].in_(values)))
    return [replace(File(**row._asdict()), labels=labels.from_text(row.labels)) for row in rows]


def current_files(connection: Connection, column: str, values: Collection[str]) -> list[File]:
    """`stored_files` of one workspace, with their labels as of now."""
    if not (found := stored_files(connection, column, values)):
        return []
    marks = graph.Marks(connection, found[0].workspace)
    return [replace(file, labels=marks.apply(file.id, file.labels)) for file in found]


def find_file(connection: Connection, caller: Caller, file_id: str) -> File:
    for file in current_files(connection, "id", [file_id]):
        # Knowing its id shares an upload or an output, but never a tool's source.
        may_read = caller.oversees if file.version_id else caller.may_use
        if file.workspace == caller.workspace and may_read(file.author):
            return file
    raise ToolcellError("not_found", f"There is no file {file_id!r} that this token may read.")


def newest_at_paths(
    connection: Connection, version_ids: Select[Any], paths: Collection[str]
) -> list[File]:
    """For each path, the newest file that any of these versions has there."""
    newest = select(func.max(files.c.id)).where(files.c.version_id.in_(version_ids))
    newest = newest.where(files.c.path.in_(paths)).group_by(files.c.path)
    return current_files(connection, "id", connection.scalars(newest).all())


def newest_copies(connection: Connection, caller: Caller, digest: str) -> list[File]:
    """The caller's newest file with these contents, and its newest one that has labels."""
    newest = select(func.max(files.c.id))
    newest = newest.filter_by(workspace=caller.workspace, digest=digest, author=caller.actor)
    ids = map(connection.scalar, (newest, newest.where(files.c.labels != "")))
    return current_files(connection, "id", [each for each in ids if each])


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
        admission.count_against_rate()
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

    def contents(self, file: File, offset: int = 0) -> AsyncIterator[bytes]:
        return blobs.stream(self._database, kept_blob(file), file.size, offset)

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
