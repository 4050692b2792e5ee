"""Claiming a tool's name and storing versions under it, within a submit's transaction."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, func, insert, select, update

from toolcell.caller import Caller
from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.store.database import upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import tools, versions
from toolcell.tools.catalog import check_may_change, visible_to
from toolcell.tools.version import Version, version_ids_of


def tool_to_replace(connection: Connection, caller: Caller, name: str) -> Row[Any] | None:
    """The tool of this name, if there is one. Refuses where it is not the caller's to replace."""
    query = select(tools).where(visible_to(caller), tools.c.name == name)
    tool = connection.execute(query.order_by(tools.c.session.desc()).with_for_update()).first()
    if tool is not None:
        check_may_change(caller, name, tool.owner)
    return tool


def claim_name(connection: Connection, caller: Caller, name: str, package: str | None) -> Row[Any]:
    """The tool of this name, locked. A new one has no version yet."""
    while (tool := tool_to_replace(connection, caller, name)) is None:
        row = {
            "id": new_id("tool"),
            "workspace": caller.workspace,
            "session": caller.session,
            "name": name,
            "owner": caller.actor,
            "version_id": "",
            "package": package,
            "updated_at": now_ms(),
        }
        # Another replica may get there first; then the name is judged as that replica left it.
        upsert(connection, tools, row | dict.fromkeys(("retired", "flagged", "pinned"), False))
    if tool.package != package and (tool.package or not tool.retired):
        holder = f"the package {tool.package!r}" if tool.package else "a tool outside this package"
        raise ToolcellError("forbidden", f"The name {name!r} belongs to {holder}.")
    return tool


def ids_by_digest(
    connection: Connection, tool_id: str, digest: str, authored_by: Authorship
) -> list[str]:
    """Newest first."""
    query = version_ids_of(tool_id).filter_by(digest=digest, authored_by=authored_by)
    return list(connection.scalars(query.order_by(versions.c.number.desc())))


def add_version(connection: Connection, tool_id: str, draft: Version, digest: str) -> str:
    """Store a draft as the tool's next version, and return its id."""
    version_id = new_id("ver")
    newest = select(func.max(versions.c.number)).where(versions.c.tool_id == tool_id)
    row = {
        "id": version_id,
        "tool_id": tool_id,
        "number": (connection.scalar(newest) or 0) + 1,
        "workspace": draft.workspace,
        "digest": digest,
        "author": draft.author,
        "authored_by": draft.authored_by,
        "created_at": draft.created_at,
        "people_only": draft.contract.people_only,
        "contract": msgspec.to_builtins(draft.contract),
        "build": msgspec.to_builtins(draft.build),
    }
    connection.execute(insert(versions), row)
    return version_id


def set_current(
    connection: Connection, tool_id: str, version_id: str, owner: str, package: str | None
) -> None:
    change = update(tools).filter_by(id=tool_id).values(retired=False, updated_at=now_ms())
    connection.execute(change.values(version_id=version_id, owner=owner, package=package))


def settle_package(
    connection: Connection, caller: Caller, package: str, keep: Collection[str]
) -> list[str]:
    """Hand a package's kept tools to the caller, and retire the others. Returns those retired."""
    change = update(tools).filter_by(workspace=caller.workspace, package=package)
    # Whoever had the package before must not keep a hold on what its schedules will run.
    connection.execute(change.where(tools.c.name.in_(keep)).values(owner=caller.actor))
    # The others leave the package too, so that rolling one back cannot reach its settings.
    change = change.where(tools.c.name.not_in(keep))
    change = change.values(retired=True, package=None, updated_at=now_ms())
    return sorted(connection.scalars(change.returning(tools.c.name)))
