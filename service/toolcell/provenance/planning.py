"""The call that planned an approval's writes, and the Python files that it opened."""

from contextlib import suppress
from typing import Any, Final

from sqlalchemy import Connection, Row, Select, func, select

from toolcell import jsontext
from toolcell.audit.reader import entry_rows, select_calls
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.policy import KB, MB
from toolcell.provenance.files import File, FileView, current_files, kept_blob
from toolcell.store import blobs
from toolcell.store.tables import edges, files

_SEARCHED: Final = 500  # calls, back from the approval
_ROOM: Final = 1 * MB  # for the source of all helpers
_LEAST_SIZE: Final = 4 * KB  # what one costs of that room, since each takes a query


class HelperView(View):
    file: FileView
    source: str | None
    """Null if it is too large to include, or its contents are gone."""


def planning_call(connection: Connection, approval: Row[Any]) -> str | None:
    """An approval does not name it, but its entry names the approval until retention drops that."""
    ids = connection.scalars(_calls_before(approval).limit(_SEARCHED)).all()
    rows = entry_rows(connection, ids, "actor", "outcome", "at")
    asked = [e for e in rows if (e.actor, e.outcome) == (approval.actor, "approval_required")]
    for each in sorted(asked, key=lambda row: abs(row.at - approval.created_at)):
        [row] = entry_rows(connection, [each.id], "detail", "report")
        # A repeat of the request is told the same id, without running the code.
        if row.report and "planning" in jsontext.loads_stored(row.detail):
            told = jsontext.loads_stored(row.report)["error"]["details"]
            if told.get("approval_id") == approval.id:
                return str(row.id)
    return None


def _calls_before(approval: Row[Any]) -> Select[Any]:
    """The ids of its version's calls, or of its caller's runs, newest first."""
    moment = approval.id.partition("_")[2]
    if approval.version_id.startswith("ver_"):
        calls = select_calls(approval.version_id)
        call = calls.selected_columns[0]
        return calls.with_only_columns(call).where(call < f"call_{moment}").order_by(call.desc())
    # A run is the first thing that comes from its source.
    run = select(func.min(edges.c.child)).where(edges.c.parent == files.c.id).scalar_subquery()
    sources = select(run).select_from(files).where(files.c.id < f"file_{moment}")
    sources = sources.filter_by(workspace=approval.workspace, author=approval.actor, kind="run")
    return sources.order_by(files.c.id.desc())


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
