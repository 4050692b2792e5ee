"""A compiled submission, and the transaction that turns it into a version."""

from typing import Any

import msgspec
from sqlalchemy import Connection, Row, func, insert, select, update

from toolcell.audit.writer import Transaction
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.provenance import graph, labels
from toolcell.provenance.files import add_file
from toolcell.store import blobs
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import files, tools, versions
from toolcell.submit.authorship import remember_author
from toolcell.submit.draft import Draft
from toolcell.tools.catalog import check_may_change, check_no_weaker, version_by_id, visible_to
from toolcell.tools.slots import rules_of
from toolcell.tools.version import Version


def tool_to_replace(connection: Connection, caller: Caller, name: str) -> Row[Any] | None:
    """The tool of this name, if there is one. Refuses where it is not the caller's to replace."""
    query = select(tools).where(visible_to(caller), tools.c.name == name)
    tool = connection.execute(query.order_by(tools.c.session.desc()).with_for_update()).first()
    if tool is not None:
        check_may_change(caller, name, tool.owner)
    return tool


def register(transaction: Transaction, caller: Caller, draft: Draft) -> tuple[Version, bool]:
    """Make the draft the tool's current version. Also says whether that changed anything."""
    connection, digest = transaction.connection, draft.digest
    tool = tool_to_replace(connection, caller, draft.name) or _new_tool(connection, caller, draft)
    if tool.version_id:
        check_no_weaker(connection, caller, tool, draft.contract)
    if tool.package != draft.package and (tool.package or not tool.retired):
        holder = f"the package {tool.package!r}" if tool.package else "a tool outside this package"
        raise ToolcellError("forbidden", f"The name {draft.name!r} belongs to {holder}.")

    version_id = _same_version(connection, tool.id, draft) or _add_version(
        connection, caller, tool.id, draft
    )
    changed = version_id != tool.version_id or tool.retired
    if changed:
        owner = caller.actor if draft.authored_by == "human" else tool.owner
        now_current = {"version_id": version_id, "retired": False, "updated_at": now_ms()}
        connection.execute(
            update(tools)
            .filter_by(id=tool.id)
            .values(owner=owner, package=draft.package, **now_current)
        )
    # A new name is in nobody's cache, though its rules may be, on a session's tool of that name.
    if tool.version_id or rules_of(connection, caller.workspace, draft.name):
        invalidate(connection)
    remember_author(connection, caller.workspace, draft.files, draft.authored_by)

    entry = draft.entry
    entry.version_id, entry.labels = version_id, labels.to_text(draft.files[0].labels)
    entry.detail |= {"digest": digest, "files": {file.path: file.digest for file in draft.files}}
    transaction.add(entry)
    return version_by_id(connection, caller.workspace, version_id), changed


def _new_tool(connection: Connection, caller: Caller, draft: Draft) -> Row[Any]:
    row = {
        "id": new_id("tool"),
        "workspace": caller.workspace,
        "session": caller.session,
        "name": draft.name,
        "owner": caller.actor,
        "version_id": "",
        "package": draft.package,
        "updated_at": now_ms(),
    }
    # Another replica may get there first; then the name is judged as that replica left it.
    upsert(connection, tools, row | dict.fromkeys(("retired", "flagged", "pinned"), False))
    tool = tool_to_replace(connection, caller, draft.name)
    assert tool is not None
    return tool


def _same_version(connection: Connection, tool_id: str, draft: Draft) -> str | None:
    """An earlier version with the same digest, authorship and labels, which the draft repeats."""
    candidates = select(versions.c.id).where(
        versions.c.tool_id == tool_id,
        versions.c.digest == draft.digest,
        versions.c.authored_by == draft.authored_by,
    )
    for version_id in connection.scalars(candidates.order_by(versions.c.number.desc())).all():
        query = select(files.c.path, files.c.id, files.c.labels)
        rows = {
            r.path: r for r in connection.execute(query.where(files.c.version_id == version_id))
        }
        if all(labels.from_text(rows[file.path].labels) == file.labels for file in draft.files):
            unstored = {file.id for file in draft.files}
            for file in draft.files:
                graph.connect(connection, rows[file.path].id, set(file.parents) - unstored)
            return str(version_id)
    return None


def _add_version(connection: Connection, caller: Caller, tool_id: str, draft: Draft) -> str:
    version_id = new_id("ver")
    newest = select(func.max(versions.c.number)).where(versions.c.tool_id == tool_id)
    row = {
        "id": version_id,
        "tool_id": tool_id,
        "number": (connection.scalar(newest) or 0) + 1,
        "workspace": caller.workspace,
        "digest": draft.digest,
        "author": caller.actor,
        "authored_by": draft.authored_by,
        "created_at": now_ms(),
        "people_only": draft.contract.people_only,
        "contract": msgspec.to_builtins(draft.contract),
        "build": msgspec.to_builtins(draft.build),
    }
    connection.execute(insert(versions), row)
    for each in draft.files:
        blob = blobs.put(connection, each.content)
        add_file(connection, each.as_file(caller, version_id, blob.id), each.parents)
    graph.connect(connection, version_id, [draft.files[0].id])
    return version_id
