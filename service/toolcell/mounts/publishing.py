"""Making the catalog agree with a mounted server's row.

Only an accepted definition ever becomes a version, so no route can show an agent any other.
"""

from dataclasses import replace
from typing import Final

import msgspec

from toolcell import jsontext
from toolcell.audit.writer import Entry, Transaction
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.mounts.listing import adapt, digest_of
from toolcell.mounts.stored import MountedTool, Server
from toolcell.provenance import graph, labels
from toolcell.provenance.files import add_file, new_file
from toolcell.store import blobs
from toolcell.store.ids import now_ms
from toolcell.tools import storing
from toolcell.tools.catalog import change_tool, version_by_id
from toolcell.tools.contract import Contract
from toolcell.tools.review import set_quarantine
from toolcell.tools.version import Build, Version, live_tools

_HELD: Final = "Its MCP server "


class MountedVersion(msgspec.Struct, frozen=True):
    """What the runner needs to know about a version."""

    workspace: str
    server: str
    tool: str  # the server's own name for it
    digest: str  # of the accepted definition
    writes: bool
    structured: bool  # it has an output schema


def publish(transaction: Transaction, caller: Caller, server: Server, default_ms: int) -> None:
    """Offer each tool that has a mode and an accepted definition, and retire the others."""
    sql = transaction.connection
    names = [tool.local_name for tool in server.tools.values()]
    live = live_tools(sql, server.workspace, name=names)
    for name, tool in server.tools.items():
        row = live.get(tool.local_name)
        wanted = tool.mode is not None and tool.accepted is not None
        tool.name_taken = wanted and row is not None and row.owner != server.actor
        if row is not None and row.owner != server.actor:
            continue
        draft = _draft(server, name, tool, default_ms) if wanted else None
        if row is not None:
            if draft and draft.digest == row.digest:
                continue
            old = version_by_id(sql, server.workspace, row.id)
            if _is_held(old.quarantine_reason):  # or it would stay in the inbox
                set_quarantine(transaction, old, caller.actor, None)
            if draft is None:
                change_tool(transaction, caller, old, "retire", retired=True)
        if draft:
            _make_current(transaction, caller, draft)
    hold_changed(transaction, server)


def hold_changed(transaction: Transaction, server: Server) -> None:
    """Quarantine the tools that the server no longer lists as accepted; release those it does."""
    sql = transaction.connection
    tools = {tool.local_name: tool for tool in server.tools.values()}
    for name, row in live_tools(sql, server.workspace, name=tools).items():
        tool, reason = tools[name], None
        if not tool.is_accepted:
            reason = _HELD + ("has changed its definition." if tool.listed else "no longer has it.")
        held_by_admin = row.quarantine_reason and not _is_held(row.quarantine_reason)
        if row.owner == server.actor and not held_by_admin and row.quarantine_reason != reason:
            version = version_by_id(sql, server.workspace, row.id)
            set_quarantine(transaction, version, server.actor, reason)


def _is_held(reason: str | None) -> bool:
    return reason is not None and reason.startswith(_HELD)


def _draft(server: Server, name: str, tool: MountedTool, default_ms: int) -> Version:
    assert tool.accepted is not None
    adapted, access = adapt(tool.accepted), server.access
    if adapted.problem:
        raise ToolcellError("invalid_request", f"{name!r}: {adapted.problem}")
    takes = adapted.input_schema
    if tool.mode == "read_only" and not adapted.parameters and _is_free_form(tool.accepted):
        takes = takes | {"additionalProperties": True}
    contract = Contract(
        adapted.description,
        takes,
        adapted.output_schema,
        tool.timeout_ms or server.timeout_ms or default_ms,
        tool.mode,
        adapted.title,
        tool.static_params,
    )
    writes, structured = tool.mode != "read_only", bool(adapted.output_schema)
    plan = MountedVersion(
        server.workspace, server.name, name, digest_of(tool.accepted), writes, structured
    )
    # With the address, so that what was approved for one server is never sent to another.
    covered = [plan, contract, access.shown_url, access.shown_command]
    return Version(
        id="",
        number=0,
        digest=jsontext.digest(jsontext.canonical(covered)),
        author=server.actor,
        authored_by="human",
        created_at=now_ms(),
        contract=contract,
        build=Build(name, warnings=tuple(adapted.notes), plan=plan, server=server.name),
        source=msgspec.json.format(jsontext.dumps(tool.accepted)) + b"\n",
        files=(),
        workspace=server.workspace,
        name=tool.local_name,
        owner=server.actor,
    )


def _is_free_form(definition: dict[str, object]) -> bool:
    schema = definition.get("inputSchema")
    return (
        isinstance(schema, dict)
        and schema.get("additionalProperties", "properties" not in schema) is not False
    )


def _make_current(transaction: Transaction, caller: Caller, draft: Version) -> None:
    sql = transaction.connection
    tool_id = storing.claim_name(sql, caller, draft.name, None).id
    version_id = next(iter(storing.ids_by_digest(sql, tool_id, draft.digest, "human")), None)
    detail: dict[str, object] = {"digest": draft.digest, "server": draft.build.server}
    if version_id is None:
        version_id = storing.add_version(sql, tool_id, draft, draft.digest)
        blob, own = blobs.put(sql, draft.source), labels.submitted(marked_fluid=False)
        file = new_file(caller, "tool", f"{draft.name}.json", blob, own)
        add_file(sql, replace(file, version_id=version_id))
        graph.connect(sql, version_id, [file.id])
        detail["files"] = {file.path: file.digest}
    storing.set_current(sql, tool_id, version_id, draft.owner, None)
    transaction.add(Entry("submit", caller.workspace, caller.actor, detail, draft.name, version_id))
