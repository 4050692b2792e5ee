"""The Python files that a run opened in its folder, which are as much its code as its source."""

from contextlib import suppress
from typing import Final

from sqlalchemy import Connection, select

from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import KB, MB
from toolcell.provenance.files import File, FileView, current_files, kept_blob
from toolcell.store import blobs
from toolcell.store.tables import edges, files

_ROOM: Final = 1 * MB  # for the source of all helpers
_LEAST_SIZE: Final = 4 * KB  # what one costs of that room, since each takes a query


class HelperView(View):
    file: FileView
    source: str | None
    """Null if it is too large to include, or its contents are gone."""


def helpers_of(connection: Connection, call_id: str) -> list[File]:
    """The uploads and outputs named `*.py` that it opened, as they were then. By path."""
    opened = select(files.c.id).where(files.c.id == edges.c.parent, edges.c.child == call_id)
    opened = opened.where(files.c.kind.in_(("upload", "output")), files.c.path.endswith(".py"))
    ids = connection.scalars(opened).all()
    return sorted(current_files(connection, "id", ids), key=lambda file: file.path)


def with_sources(connection: Connection, helpers: list[File]) -> list[HelperView]:
    room, views = _ROOM, []
    for file in helpers:
        source = None
        if (size := max(file.size, _LEAST_SIZE)) <= room:
            room -= size
            with suppress(ToolcellError):  # deleted or damaged
                source = blobs.get(connection, kept_blob(file)).decode(errors="backslashreplace")
        views.append(HelperView(file=file.view(), source=source))
    return views
