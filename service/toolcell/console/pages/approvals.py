"""The inbox, and answering what waits in it."""

from threading import Lock
from typing import Any, Final, get_args

from cachetools import LRUCache, cached
from starlette.responses import JSONResponse, Response

from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.text import Excerpt, as_editable
from toolcell.enums import ApprovalState
from toolcell.gate.approvals import ApprovalView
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
    targets = {
        each.id: _targets(request, each.id) for each in waiting.approvals + waiting.unknown_outcomes
    }
    return request.render("inbox.html", inbox=waiting, shown=_SHOWN, counts=counts, targets=targets)


@pages.get("/pending", right="answer approvals")
def pending_count(request: PageRequest) -> Response:
    """For the badge on every page."""
    page = request.service.approvals.page(request.caller, "pending", limit=99)
    return JSONResponse(f"{len(page.items) or ''}{'+' if page.next else ''}")


@pages.get("/approvals", right="answer approvals")
def approvals_page(request: PageRequest) -> Response:
    state = request.choice("state", _STATES)
    page = request.service.approvals.page(request.caller, state, request.query("after"), 50)
    return request.render("approvals.html", page=page, state=state)


@pages.get("/approvals/{subject}", right="answer approvals")
def approval_page(request: PageRequest) -> Response:
    approval = request.service.approvals.show(request.caller, request.subject)
    values = _values(approval)
    room = max(_ROOM // max(len(values), 6), 100)
    excerpts = {key: Excerpt.of(value, room) for key, (_, value) in values.items()}
    version = (
        request.service.review.version(request.caller, approval.version_id)
        if request.is_admin and approval.tool != RUN
        else None
    )
    return request.render("approval.html", approval=approval, excerpts=excerpts, version=version)


@pages.get("/approvals/{subject}/whole", right="answer approvals")
def whole_argument(request: PageRequest) -> Response:
    approval = request.service.approvals.show(request.caller, request.subject)
    return read_whole(request, _values(approval), f"/approvals/{approval.id}")


@pages.post("/approvals/{subject}/answer", back=approval_page, right="answer approvals")
def answer(request: PageRequest) -> Response:
    approval = request.service.approvals.answer(
        request.caller,
        request.subject,
        approve=request.answer("approve", "deny"),
        reason=request.reason,
        action_digest=request.field("digest"),
    )
    can_resume = approval.state == "approved" and approval.actor == request.caller.actor
    notice = f"You {approval.state} the call of {approval.tool}."
    return request.redirect(f"/approvals/{approval.id}" if can_resume else "/", notice)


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
    for name, part in (approval.outgoing or {}).items():
        if isinstance(part, dict):
            part = "\n".join(f"{key}: {as_editable(each)}" for key, each in part.items()) or "none"
        values[f"request.{name}"] = (name, part)
    return values


@cached(LRUCache(1000), key=lambda _request, approval_id: approval_id, lock=Lock())
def _targets(request: PageRequest, approval_id: str) -> list[Excerpt]:
    """Remembered: the inbox is fetched every few seconds, and arguments are large and fixed."""
    arguments = request.service.approvals.show(request.caller, approval_id).arguments or ()
    return [Excerpt.of(each.value, 80) for each in arguments if each.static]
