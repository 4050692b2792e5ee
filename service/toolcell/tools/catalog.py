"""Finding tools by name, and changing which version a name means."""

from dataclasses import replace
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    bindparam,
    exists,
    literal,
    select,
    update,
)

from toolcell.audit.writer import Entry, EntryKind, RecordWriter, Transaction
from toolcell.caller import Caller, is_agent
from toolcell.errors import ToolcellError
from toolcell.models import Page, page_of
from toolcell.provenance import labels
from toolcell.provenance.files import File, find_file
from toolcell.store.database import invalidate, matching
from toolcell.store.ids import now_ms
from toolcell.store.tables import packages, tools, versions
from toolcell.tools.contract import Contract, weakening
from toolcell.tools.version import (
    IS_CURRENT,
    Build,
    Version,
    load_version,
    select_version,
    select_versions,
    slot_settings,
)
from toolcell.tools.views import VersionSummary, summary

_IN_DISABLED_PACKAGE = exists().where(
    packages.c.workspace == tools.c.workspace,
    packages.c.name == tools.c.package,
    ~packages.c.enabled,
)
_IS_SERVED = ~tools.c.retired & ~_IN_DISABLED_PACKAGE
# Built once, since building it would be a third of a tool's first call.
_CURRENT = select_version(
    matching(tools.c.workspace, tools.c.name),
    tools.c.session.in_([literal(""), bindparam("session")]),
    IS_CURRENT,
    _IS_SERVED,
)


def visible_to(caller: Caller) -> ColumnElement[bool]:
    return (tools.c.workspace == caller.workspace) & tools.c.session.in_({"", caller.session})


def served_to(caller: Caller) -> ColumnElement[bool]:
    """A condition on `select_versions`: the current versions in this caller's reach."""
    return and_(visible_to(caller), IS_CURRENT, _IS_SERVED, *_offered_to(caller))


class Catalog:
    def __init__(self, record: RecordWriter) -> None:
        self._record = record
        self._database = record.database

    async def current(self, caller: Caller, name: str) -> Version:
        """The version that a call of this name runs."""
        caller.require("call tools")
        version = await self._database.cached(
            ("tool", caller.workspace, caller.session, name),
            lambda connection: _current(connection, caller, name),
        )
        if version.contract.people_only and caller.role == "agent":
            raise _no_such_tool(name)
        return version

    def version(self, caller: Caller, name: str, version: str) -> Version:
        """One version, by its number or its digest."""
        caller.require("call tools")
        with self._database.read() as connection:
            return _named(connection, caller, name, _addressed(version), *_offered_to(caller))

    def page(self, caller: Caller, after: str = "", limit: int = 100) -> Page[VersionSummary]:
        """The tools that this caller can call, by name."""
        caller.require("call tools")
        query = select_versions().where(served_to(caller), tools.c.name > after)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(tools.c.name).limit(limit + 1))
            return page_of([summary(row) for row in rows], limit, cursor="name")

    def history(
        self, caller: Caller, name: str, after: int = 0, limit: int = 100
    ) -> Page[VersionSummary]:
        """A tool's versions, newest first."""
        caller.require("call tools")
        with self._database.read() as connection:
            tool_id = _named(connection, caller, name, IS_CURRENT, *_offered_to(caller)).tool_id
            query = select_versions().where(tools.c.id == tool_id)
            if after:
                query = query.where(versions.c.number < after)
            rows = connection.execute(query.order_by(versions.c.number.desc()).limit(limit + 1))
            return page_of([summary(row) for row in rows], limit, cursor="version")

    def roll_back(self, caller: Caller, name: str, version: str) -> Version:
        """Make an earlier version the current one. This also brings a retired tool back."""
        caller.require("submit tools")
        with self._record.transaction() as transaction:
            target = _named(transaction.connection, caller, name, _addressed(version))
            return make_current(transaction, caller, target)

    def retire(self, caller: Caller, name: str) -> None:
        """Stop serving a tool. Its versions, its record and its owner's hold on the name stay."""
        caller.require("submit tools")
        with self._record.transaction() as transaction:
            version = _named(transaction.connection, caller, name, IS_CURRENT, ~tools.c.retired)
            _hold(transaction.connection, caller, version)
            change_tool(transaction, caller, version, "retire", retired=True)


def make_current(transaction: Transaction, caller: Caller, target: Version) -> Version:
    connection = transaction.connection
    tool = _hold(connection, caller, target)
    check_no_weaker(connection, caller, tool, target.contract)
    if target.trusted:
        caller.require("submit trusted tools")
    # An agent must not be able to replace a trusted version, even under a name that it once owned.
    owner = target.author if target.trusted else tool.owner
    change_tool(
        transaction, caller, target, "roll_back", version_id=target.id, retired=False, owner=owner
    )
    if tool.retired:
        check_tool_quota(transaction, caller)
    return version_by_id(connection, caller.workspace, target.id)


def tool_owners(workspace: str) -> Select[str]:
    """The owner of each tool that counts against a quota."""
    return select(tools.c.owner).filter_by(workspace=workspace, retired=False)


def check_tool_quota(transaction: Transaction, caller: Caller) -> None:
    owners = tool_owners(caller.workspace)
    transaction.quotas.check_count(transaction.connection, "tools", caller, owners)


def change_tool(
    transaction: Transaction, caller: Caller, version: Version, kind: EntryKind, **changes: Any
) -> None:
    change = update(tools).where(tools.c.id == version.tool_id)
    transaction.connection.execute(change.values(updated_at=now_ms(), **changes))
    invalidate(transaction.connection)
    detail = {"digest": version.digest}
    transaction.add(Entry(kind, caller.workspace, caller.actor, detail, version.name, version.id))


def version_by_id(connection: Connection, workspace: str, version_id: str) -> Version:
    query = select_version(versions.c.id == version_id, versions.c.workspace == workspace)
    version = load_version(connection, query)
    if version is None:
        raise ToolcellError("not_found", f"There is no version {version_id!r}.")
    return version


def find_input(connection: Connection, caller: Caller, file_id: str) -> File:
    """A file that is passed to a call. A jailed tool's own is as fluid as an agent's upload.

    Its row has no label for its author, since in its own tool `unreviewed_code` stands for that.
    """
    file = find_file(connection, caller, file_id)
    authorship = select(versions.c.authored_by).filter_by(id=file.version_id)
    if file.version_id and connection.scalar(authorship) != "human":
        return replace(file, labels=labels.join(file.labels, labels.FLUID))
    return file


def current_builds(connection: Connection, workspace: str) -> list[tuple[str, Build, bool]]:
    """For each tool that is not retired: its name, its build, and whether it is trusted."""
    query = select(tools.c.name, versions.c.build, versions.c.authored_by == "human")
    rows = connection.execute(
        query.where(IS_CURRENT, tools.c.workspace == workspace, ~tools.c.retired)
    )
    return [(name, msgspec.convert(build, Build), trusted) for name, build, trusted in rows]


def owner_of(connection: Connection, workspace: str, name: str) -> str | None:
    """Who holds this name among the workspace's shared tools, retired or not."""
    query = select(tools.c.owner).filter_by(workspace=workspace, session="", name=name)
    owner: str | None = connection.scalar(query)
    return owner


def check_may_change(caller: Caller, name: str, owner: str) -> None:
    over_agents = "submit trusted tools" in caller.rights and is_agent(owner)
    if owner != caller.actor and caller.role != "admin" and not over_agents:
        raise ToolcellError(
            "forbidden", f"The name {name!r} belongs to someone else's tool. Choose another."
        )


def check_no_weaker(connection: Connection, caller: Caller, tool: Row[Any], new: Contract) -> None:
    if caller.role == "admin":
        return
    stored = connection.scalar(select(versions.c.contract).filter_by(id=tool.version_id))
    by_admins = slot_settings(connection, tool.workspace, tool.name)
    if how := weakening(msgspec.convert(stored, Contract), new, by_admins):
        raise ToolcellError(
            "forbidden",
            f"This version {how}, which only an admin may do. Keep the current version's `mode`, "
            "`static_params` and `actions`, and the names of its static slots, or submit it under "
            "a new name.",
        )


def _hold(connection: Connection, caller: Caller, version: Version) -> Row[Any]:
    """Lock the version's tool, and only then judge its owner: another replica may be taking it."""
    tool = connection.execute(select(tools).filter_by(id=version.tool_id).with_for_update()).one()
    check_may_change(caller, tool.name, tool.owner)
    return tool


def _offered_to(caller: Caller) -> list[ColumnElement[bool]]:
    return [~versions.c.people_only] if caller.role == "agent" else []


def _current(connection: Connection, caller: Caller, name: str) -> Version:
    version = load_version(
        connection, _CURRENT, workspace=caller.workspace, session=caller.session, name=name
    )
    if version is None:
        raise _no_such_tool(name)
    return version


def _named(
    connection: Connection, caller: Caller, name: str, *where: ColumnElement[bool]
) -> Version:
    query = select_version(visible_to(caller), tools.c.name == name, *where)
    version = load_version(connection, query)
    if version is None:
        raise _no_such_tool(name)
    return version


def _addressed(version: str) -> ColumnElement[bool]:
    if version.isdecimal() and len(version) < 10:
        return versions.c.number == int(version)
    return versions.c.digest == version


def _no_such_tool(name: str) -> ToolcellError:
    return ToolcellError("not_found", f"There is no tool {name[:100]!r}, or no such version of it.")
