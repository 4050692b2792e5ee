"""Admin review: what waits, the code, the record, and decisions about them."""

from typing import Annotated

from fastapi import Query

from toolcell.api.routing import CallerDep, Done, Limit, ServiceDep, guarded_router
from toolcell.api.tools import Sources
from toolcell.audit.reader import EntrySummary, EntryView
from toolcell.inbox import Inbox, inbox
from toolcell.models import Page, Reason, Request, Success
from toolcell.tools.review import ReviewState
from toolcell.tools.views import ToolReply, VersionSummary, tool_reply

router = guarded_router("review", "/admin")


class Why(Request):
    reason: Reason = ""


class Diff(Success):
    diff: str


@router.get("/inbox")
def show_inbox(service: ServiceDep, caller: CallerDep, limit: Limit = 50) -> Inbox:
    """All that awaits a decision."""
    return inbox(service, caller, limit)


@router.get("/versions")
def list_versions_for_review(
    service: ServiceDep,
    caller: CallerDep,
    state: Annotated[ReviewState, Query(alias="standing")] = "current",
    after: str = "",
    limit: Limit = 100,
) -> Page[VersionSummary]:
    return service.review.page(caller, state, after, limit)


@router.get("/versions/{version_id}")
def show_version_for_review(service: ServiceDep, caller: CallerDep, version_id: str) -> ToolReply:
    return tool_reply(service.review.version(caller, version_id), caller)


@router.get("/versions/{version_id}/source")
def show_source(service: ServiceDep, caller: CallerDep, version_id: str) -> Sources:
    return Sources(files=service.review.sources(caller, service.review.version(caller, version_id)))


@router.get("/versions/{version_id}/diff")
def show_diff(
    service: ServiceDep, caller: CallerDep, version_id: str, against: str | None = None
) -> Diff:
    """`against` is another version's id; by default, the version before."""
    return Diff(diff=service.review.diff(caller, version_id, against))


@router.post("/versions/{version_id}/endorse")
def endorse_version(service: ServiceDep, caller: CallerDep, version_id: str) -> ToolReply:
    return tool_reply(service.review.endorse(caller, version_id), caller)


@router.post("/versions/{version_id}/quarantine")
def quarantine_version(
    service: ServiceDep, caller: CallerDep, version_id: str, why: Why = Why()
) -> ToolReply:
    return tool_reply(service.review.quarantine(caller, version_id, why.reason), caller)


@router.post("/versions/{version_id}/release")
def release_version(
    service: ServiceDep, caller: CallerDep, version_id: str, why: Why = Why()
) -> ToolReply:
    return tool_reply(service.review.release(caller, version_id, why.reason), caller)


@router.post("/versions/{version_id}/pin")
def pin_tool(service: ServiceDep, caller: CallerDep, version_id: str) -> ToolReply:
    """Keep this version's tool among the few that MCP lists."""
    return tool_reply(service.review.pin(caller, version_id, pinned=True), caller)


@router.post("/versions/{version_id}/unpin")
def unpin_tool(service: ServiceDep, caller: CallerDep, version_id: str) -> ToolReply:
    return tool_reply(service.review.pin(caller, version_id, pinned=False), caller)


@router.get("/calls")
def list_calls(
    service: ServiceDep,
    caller: CallerDep,
    tool: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    after: str = "",
    limit: Limit = 100,
) -> Page[EntrySummary]:
    """`outcome` is `ok`, `failed`, or an error's code."""
    return service.entries.page(
        caller, "call", tool=tool, actor=actor, outcome=outcome, after=after, limit=limit
    )


@router.get("/calls/{call_id}")
def show_call(service: ServiceDep, caller: CallerDep, call_id: str) -> EntryView:
    """Any entry of the record, by its id."""
    return service.entries.show_to_admin(caller, call_id)


@router.get("/violations")
def list_violations(
    service: ServiceDep,
    caller: CallerDep,
    tool: str | None = None,
    after: str = "",
    limit: Limit = 100,
) -> Page[EntrySummary]:
    """Calls and compiles that tried to get out; `detail.violation` has the kind and the target."""
    return service.entries.page(
        caller, None, tool=tool, outcome="jail_violation", after=after, limit=limit
    )


@router.get("/record")
def list_entries(
    service: ServiceDep, caller: CallerDep, kind: str, after: str = "", limit: Limit = 100
) -> Page[EntrySummary]:
    """Entries of one kind, such as `submit`, `approval` or `token`."""
    return service.entries.page(caller, kind, after=after, limit=limit)


@router.post("/taint/{node_id}")
def taint(service: ServiceDep, caller: CallerDep, node_id: str, why: Why = Why()) -> Done:
    """Mark a value or file as fluid, with all that was derived from it."""
    service.values.taint(caller, node_id, why.reason)
    return Done()
