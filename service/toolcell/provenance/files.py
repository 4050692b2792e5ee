"""A row of provenance for every file."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, Final, Literal
from urllib.parse import quote

from sqlalchemy import Connection, Row, Select, bindparam, exists, func, insert, select

from toolcell.audit.writer import RowBeside
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.provenance import graph, labels
from toolcell.provenance.labels import Labels
from toolcell.store import blobs
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import edges, files

FileKind = Literal["tool", "helper", "data", "upload", "output", "run"]

_RECENT_RUNS: Final = 20
_COLUMNS: Final = [column for column in files.c if column.name != "number"]
_NAMES: Final = [str(column.name) for column in _COLUMNS]
# By number, since an id only tells the time on one clock. Files of 0.1.0 have nothing better.
_NEWEST_FIRST: Final = (files.c.number.desc(), files.c.id.desc())
_NEXT_NUMBER: Final = select(func.coalesce(func.max(files.c.number), 0) + 1).scalar_subquery()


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
    deleted: bool
    """Its contents are gone, by request or by retention."""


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
        row = {name: getattr(self, name) for name in _NAMES}
        return row | {"labels": labels.to_text(self.labels)}

    def view(self) -> FileView:
        now = {"labels": sorted(self.labels), "tainted": bool(self.labels)}
        return FileView.model_validate(self.row() | now | {"deleted": self.blob_id is None})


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
    connection.execute(insert(files).values(number=_NEXT_NUMBER), file.row())
    graph.connect(connection, file.id, parents)


def add_outputs(connection: Connection, outputs: Collection[File], call_id: str) -> None:
    number = connection.scalar(select(_NEXT_NUMBER))
    connection.execute(insert(files).values(number=number), [file.row() for file in outputs])
    graph.connect_new(connection, [file.id for file in outputs], call_id)


def run_source(caller: Caller, path: str, source: bytes) -> tuple[File, list[RowBeside]]:
    """The file of a run's source, and the rows that store it."""
    blob, rows = blobs.rows_of(source)
    file = new_file(caller, "run", path, blob, labels.supplied_by(caller, marked_fluid=False))
    return file, [*rows, (files, file.row() | {"number": 0})]


def recent_run_sources(
    connection: Connection, caller: Caller, *, if_wrote_files: bool = False
) -> Iterator[bytes]:
    """Newest first."""
    query = select_files().filter_by(workspace=caller.workspace, author=caller.actor, kind="run")
    rows = connection.execute(query.order_by(files.c.id.desc()).limit(_RECENT_RUNS)).all()
    if if_wrote_files:
        run, output = edges.alias(), edges.alias()
        wrote = exists().where(output.c.parent == run.c.child, output.c.child.startswith("file_"))
        writers = select(run.c.parent).where(run.c.parent.in_([row.id for row in rows]), wrote)
        ids = set(connection.scalars(writers))
        rows = [row for row in rows if row.id in ids]
    for row in rows:
        if row.blob_id and row.size <= 64 << 10:
            yield blobs.get(connection, kept_blob(to_file(row)))


def select_files() -> Select[Any]:
    return select(*_COLUMNS)


def to_file(row: Row[Any]) -> File:
    columns: dict[str, Any] = row._asdict() | {"labels": labels.from_text(row.labels)}
    return File(**columns)


def stored_files(connection: Connection, column: str, values: Collection[str]) -> list[File]:
    """The files with one of these values in a column. Their labels leave out later marks."""
    return list(map(to_file, connection.execute(_files_by(column), {"values": list(values)})))


@cache
def _files_by(column: str) -> Select[Any]:
    return select_files().where(files.c[column].in_(bindparam("values", expanding=True)))


def current_files(connection: Connection, column: str, values: Collection[str]) -> list[File]:
    """`stored_files` of one workspace, with their labels as of now."""
    if not (found := stored_files(connection, column, values)):
        return []
    marks = graph.Marks(connection, found[0].workspace)
    return [replace(file, labels=marks.apply(file.id, file.labels)) for file in found]


def find_file(connection: Connection, caller: Caller, file_id: str) -> File:
    for file in current_files(connection, "id", [file_id]):
        # Knowing its id shares an upload or an output, but never source code.
        may_read = caller.oversees if file.version_id or file.kind == "run" else caller.may_use
        if file.workspace == caller.workspace and may_read(file.author):
            return file
    raise ToolcellError("not_found", f"There is no file {file_id!r} that this token may read.")


def newest_at_paths(
    connection: Connection, version_ids: Select[Any], paths: Collection[str]
) -> list[File]:
    """For each path, the newest file that any of these versions has there."""
    rank = func.row_number().over(partition_by=files.c.path, order_by=_NEWEST_FIRST).label("rank")
    wanted = files.c.version_id.in_(version_ids) & files.c.path.in_(paths)
    ranked = select(files.c.id, rank).where(wanted).subquery()
    newest = select(ranked.c.id).where(ranked.c.rank == 1)
    return current_files(connection, "id", connection.scalars(newest).all())


def newest_copies(connection: Connection, caller: Caller, digest: str) -> list[File]:
    """The caller's newest file with these contents, and its newest one that has labels."""
    # Not a run's source, whose only label says that the caller typed it.
    newest = select(files.c.id).where(files.c.kind != "run").order_by(*_NEWEST_FIRST).limit(1)
    newest = newest.filter_by(workspace=caller.workspace, digest=digest, author=caller.actor)
    ids = map(connection.scalar, (newest, newest.where(files.c.labels != "")))
    return current_files(connection, "id", [each for each in ids if each])


def files_with_digests(connection: Connection, workspace: str, digests: list[str]) -> list[File]:
    """Those that still have these contents: for each name and author, the newest."""
    newest = select(func.max(files.c.id)).filter_by(workspace=workspace)
    newest = newest.where(files.c.digest.in_(digests), files.c.blob_id.is_not(None))
    newest = newest.group_by(*files.c["digest", "path", "author"])
    return current_files(connection, "id", connection.scalars(newest).all())


def kept_blob(file: File) -> blobs.Blob:
    if file.blob_id is None:
        message = (
            f"The contents of {file.id} were deleted: by request, by retention, to make room once "
            "it had been replaced, or because it only passed to or from an inner call."
        )
        raise ToolcellError("not_found", message)
    return blobs.Blob(file.blob_id, file.digest, file.size)


def as_download(path: str) -> dict[str, str]:
    """Headers that make a browser save a file, and never show it as a page."""
    name = quote(path.rpartition("/")[2], safe="")
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "X-Content-Type-Options": "nosniff",
    }
