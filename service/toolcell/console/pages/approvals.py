"""The inbox, and answering what waits in it."""

from collections import Counter
from threading import Lock
from typing import Final, get_args

from cachetools import LRUCache, cached
from starlette.responses import JSONResponse, Response

from toolcell.console.pages.approval import approval_page, next_pending
from toolcell.console.plan.groups import effect_of
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import Excerpt
from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate.views import ApprovalStatus
from toolcell.inbox import inbox
from toolcell.tools.review import ReviewState

pages = PageRouter()

_SHOWN: Final = 10  # of each kind, in the inbox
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
        rule=request.query("rule")[:200],
    )
    return request.render(
        "approvals.html", page=page, state=state, targets=_targets(request, page.items)
    )


@pages.post("/approvals/{subject}/answer", back=approval_page, right="answer approvals")
def answer(request: PageRequest) -> Response:
    approve = request.answer("approve", "deny")
    answered = "approved" if approve else "denied"
    try:
        approval = request.service.approvals.answer(
            request.caller,
            request.subject,
            approve=approve,
            reason=request.reason,
            action_digest=request.field("digest"),
            endorse=request.field("endorse") == "yes",
        )
    except ToolcellError as error:
        if error.code != "fluid_to_static_sink":
            raise
        message = "Nothing was approved. Read the fluid targets, and tick the box below them."
        raise ToolcellError(error.code, message) from error
    if approval.decided_by != request.caller.actor:
        message = f"Already {answered} by {approval.decided_by}. Your answer is in the record too."
        raise ToolcellError("invalid_request", message, status=409)
    can_resume = approval.state == "approved" and approval.actor == request.caller.actor
    shown = approval.id if can_resume else next_pending(request)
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


def _targets(request: PageRequest, approvals: list[ApprovalStatus]) -> dict[str, list[Excerpt]]:
    return {each.id: _targets_of(request, each) for each in approvals}


@cached(LRUCache(1000), key=lambda _request, row: (row.id, row.step_count), lock=Lock())
def _targets_of(request: PageRequest, row: ApprovalStatus) -> list[Excerpt]:
    """What tells one row from the next: a plan's kinds of step, or one write's tool and target.

    Remembered: the inbox is fetched every few seconds, and arguments are large and fixed.
    Only a rule adds steps.
    """
    approval = request.service.approvals.show(request.caller, row.id)
    if len(approval.steps) > 1:
        kinds = Counter(map(effect_of, approval.steps)).most_common()
        named = [f"{kind} ({count:,})" for kind, count in kinds[:3]]
        more = [f"{len(kinds) - 3} more"] if len(kinds) > 3 else []
        return [Excerpt.of(each, 80) for each in named + more]
    arguments, outgoing = approval.arguments or [], approval.outgoing or {}
    values, url = [each.value for each in arguments if each.static], outgoing.get("url")
    values = values or ([url] if url else [each.value for each in arguments[:1]])
    # First, or an argument could pose as the tool that the code calls.
    called = [outgoing["tool"]] if "tool" in outgoing else []
    return [Excerpt.of(value, 80) for value in called + values[:3]]
