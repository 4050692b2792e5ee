"""The inbox, and answering what waits in it."""

import asyncio
from threading import Lock
from typing import Any, Final, get_args

from cachetools import LRUCache, cached
from starlette.responses import JSONResponse, Response

from toolcell import jsontext
from toolcell.console.pages.reader import read_whole
from toolcell.console.previews import download, previews_of
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.text import Excerpt, as_editable, decoded
from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate.views import ApprovalStatus, ApprovalView
from toolcell.inbox import inbox
from toolcell.tools.review import ReviewState
from toolcell.tools.version import RUN

pages = Pages()

_SHOWN: Final = 10  # of each kind, in the inbox
_ROOM: Final = 120_000  # characters for all the arguments of one approval
_STATES: Final[tuple[ApprovalState | None, ...]] = (None, *get_args(ApprovalState))
_COUNTED: Final[tuple[ReviewState, ...]] = ("quarantined", "flagged", "unreviewed")


@pages.get("/", right="answer approvals")
def inbox_page(request: PageRequest) -> Response:
    waiting = inbox(request.service, request.caller, _SHOWN + 1)
    counts = {
        state: request.service.review.count(request.caller, state) if getattr(waiting, state) else 0
        for state in _COUNTED
    }
    targets = _targets(request, waiting.approvals + waiting.unknown_outcomes)
    is_new = (
        request.is_admin
        and not request.service.review.page(request.caller, "current", limit=1).items
    )
    return request.render(
        "inbox.html", inbox=waiting, shown=_SHOWN, counts=counts, targets=targets, is_new=is_new
    )


@pages.get("/pending", right="answer approvals")
def pending_count(request: PageRequest) -> Response:
    """For the badge on every page."""
    states: list[ApprovalState] = ["pending", "unknown"] if request.is_admin else ["pending"]
    count = sum(len(request.service.approvals.page(request.caller, each).items) for each in states)
    return JSONResponse("99+" if count > 99 else str(count or ""))


@pages.get("/approvals", right="answer approvals")
def approvals_page(request: PageRequest) -> Response:
    state = request.choice("state", _STATES)
    page = request.service.approvals.page(
        request.caller,
        state,
        request.query("after"),
        50,
        containing=request.query("q")[:200],
        oldest_first=state == "pending",
    )
    return request.render(
        "approvals.html", page=page, state=state, targets=_targets(request, page.items)
    )


@pages.get("/approvals/{subject}", right="answer approvals")
async def approval_page(request: PageRequest) -> Response:
    service, caller = request.service, request.caller
    files = await asyncio.to_thread(service.approvals.files, caller, request.subject)
    previews = await previews_of(request, files.values())

    def render() -> Response:
        approval = service.approvals.show(caller, request.subject)
        values = _values(approval)
        room = max(_ROOM // max(len(values), 6), 100)
        has_code = request.is_admin and approval.tool != RUN
        return request.render(
            "approval.html",
            approval=approval,
            excerpts={key: Excerpt.of(value, room) for key, (_, value) in values.items()},
            previews=previews,
            version=service.review.version(caller, approval.version_id) if has_code else None,
            following=_next_pending(request),
            progress=_progress(approval),
        )

    return await asyncio.to_thread(render)


@pages.get("/approvals/{subject}/progress", right="answer approvals")
def progress(request: PageRequest) -> Response:
    """An open page loads itself again when this changes."""
    approval = request.service.approvals.show(request.caller, request.subject, brief=True)
    return JSONResponse(_progress(approval))


@pages.get("/approvals/{subject}/download", right="answer approvals")
async def download_file(request: PageRequest) -> Response:
    files = await asyncio.to_thread(
        request.service.approvals.files, request.caller, request.subject
    )
    if request.query("file") not in files:
        raise ToolcellError("not_found", "This approval has no such file.")
    return await download(request, files[request.query("file")])


@pages.get("/approvals/{subject}/whole", right="answer approvals")
def whole_argument(request: PageRequest) -> Response:
    approval = request.service.approvals.show(request.caller, request.subject)
    return read_whole(request, _values(approval), f"/approvals/{approval.id}")


@pages.post("/approvals/{subject}/answer", back=approval_page, right="answer approvals")
def answer(request: PageRequest) -> Response:
    approve = request.answer("approve", "deny")
    answered = "approved" if approve else "denied"
    approval = request.service.approvals.answer(
        request.caller,
        request.subject,
        approve=approve,
        reason=request.reason,
        action_digest=request.field("digest"),
        endorse=request.field("endorse") == "yes",
    )
    if approval.decided_by != request.caller.actor:
        message = f"Already {answered} by {approval.decided_by}. Your answer is in the record too."
        raise ToolcellError("invalid_request", message, status=409)
    can_resume = approval.state == "approved" and approval.actor == request.caller.actor
    shown = approval.id if can_resume else _next_pending(request)
    notice = f"You {answered} the call of {approval.tool}."
    if shown and not can_resume:
        notice += " This is the next one."
    return request.redirect(f"/approvals/{shown}" if shown else "/", notice)


@pages.post("/approvals/{subject}/settle", back=approval_page)
def settle(request: PageRequest) -> Response:
    happened = request.answer("happened", "did-not-happen")
    approval = request.service.approvals.settle(
        request.caller, request.subject, happened=happened, reason=request.reason
    )
    return request.redirect("/", f"You settled the call of {approval.tool}.")


@pages.post("/approvals/{subject}/resume", back=approval_page)
async def resume(request: PageRequest) -> Response:
    reply = await request.service.calls.resume(request.caller, request.subject)
    return request.redirect(f"/calls/{reply.json()['call_id']}")


@pages.post("/dependencies", back=inbox_page)
def decide_dependency(request: PageRequest) -> Response:
    name, allow = request.field("name"), request.answer("allow", "deny")
    stopped = request.service.dependencies.decide(request.caller, name, allow=allow)
    # That page lists the tools that are stopped.
    where = "/settings/dependencies" if stopped or request.field("from") == "settings" else "/"
    return request.redirect(where, f"You {'allowed' if allow else 'denied'} {name[:100]}.")


def _values(approval: ApprovalView) -> dict[str, tuple[str, Any]]:
    values = {
        str(index): (argument.name, argument.value)
        for index, argument in enumerate(approval.arguments or ())
    }
    for index, target in enumerate(approval.fluid_targets):
        values[f"fluid.{index}"] = (target.slot, target.value)
    outgoing = approval.outgoing or {}
    for name, part in outgoing.items():
        if readable := decoded(name, outgoing):
            values[f"decoded.{name}"] = (f"{name}, decoded", readable)
        if isinstance(part, dict):
            part = "\n".join(f"{key}: {as_editable(each)}" for key, each in part.items()) or "none"
        values[f"request.{name}"] = (name, part)
    for step in approval.steps if len(approval.steps) > 1 else ():
        parts = [*(step.outgoing or {}).items()]
        parts += [(f"argument {each.name}", each.value) for each in step.arguments or ()]
        text = "\n".join(f"{name}: {jsontext.dumps(part).decode()}" for name, part in parts)
        values[f"step.{step.number}"] = (f"step {step.number}", text)
    if approval.code and len(approval.steps) > 1:
        values["code"] = ("code", approval.code)
    return values


def _next_pending(request: PageRequest) -> str | None:
    """The one that was asked for after this page's, or else the oldest."""
    for after in (request.subject, ""):
        page = request.service.approvals.page(
            request.caller, "pending", after, 1, oldest_first=True
        )
        if page.items and page.items[0].id != request.subject:
            return page.items[0].id
    return None


def _progress(approval: ApprovalView) -> str:
    return " ".join([approval.state, *approval.warnings])


def _targets(request: PageRequest, approvals: list[ApprovalStatus]) -> dict[str, list[Excerpt]]:
    return {each.id: _targets_of(request, each.id) for each in approvals}


@cached(LRUCache(1000), key=lambda _request, approval_id: approval_id, lock=Lock())
def _targets_of(request: PageRequest, approval_id: str) -> list[Excerpt]:
    """What tells one row from the next: its static slots, or else its URL or first argument.

    Remembered: the inbox is fetched every few seconds, and arguments are large and fixed.
    """
    approval = request.service.approvals.show(request.caller, approval_id)
    arguments, url = approval.arguments or [], (approval.outgoing or {}).get("url")
    values = [each.value for each in arguments if each.static]
    values = values or ([url] if url else [each.value for each in arguments[:1]])
    return [Excerpt.of(value, 80) for value in values[:3]]
