"""The inbox, and answering what waits in it."""

from typing import Any, Final, get_args

from starlette.responses import JSONResponse, Response

from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.text import Excerpt, as_editable
from toolcell.gate.approvals import ApprovalView
from toolcell.gate.types import State
from toolcell.inbox import inbox
from toolcell.tools.review import ReviewState

pages = Pages()

_SHOWN: Final = 10  # of each kind, in the inbox
_ROOM: Final = 120_000  # characters for all the arguments of one approval
_STATES: Final[tuple[State | None, ...]] = (None, *get_args(State))
_COUNTED: Final[tuple[ReviewState, ...]] = ("quarantined", "flagged", "unreviewed")
_known_targets: dict[str, list[Excerpt]] = {}


@pages.get("/", right="answer approvals")
def inbox_page(visit: PageRequest) -> Response:
    waiting = inbox(visit.core, visit.who, _SHOWN + 1)
    counts = {
        state: visit.core.review.count(visit.who, state) if getattr(waiting, state) else 0
        for state in _COUNTED
    }
    targets = {
        each.id: _targets(visit, each.id) for each in waiting.approvals + waiting.unknown_outcomes
    }
    return visit.render("inbox.html", inbox=waiting, shown=_SHOWN, counts=counts, targets=targets)


@pages.get("/pending", right="answer approvals")
def pending_count(visit: PageRequest) -> Response:
    """For the badge on every page."""
    page = visit.core.approvals.page(visit.who, "pending", limit=99)
    return JSONResponse(f"{len(page.items) or ''}{'+' if page.next else ''}")


@pages.get("/approvals", right="answer approvals")
def approvals_page(visit: PageRequest) -> Response:
    state = visit.choice("state", _STATES)
    page = visit.core.approvals.page(visit.who, state, visit.query("after"), 50)
    return visit.render("approvals.html", page=page, state=state)


@pages.get("/approvals/{subject}", right="answer approvals")
def approval_page(visit: PageRequest) -> Response:
    approval = visit.core.approvals.show(visit.who, visit.subject)
    values = _values(approval)
    room = max(_ROOM // max(len(values), 6), 100)
    excerpts = {key: Excerpt.of(value, room) for key, (_, value) in values.items()}
    version = visit.core.review.version(visit.who, approval.version_id) if visit.is_admin else None
    return visit.render("approval.html", approval=approval, excerpts=excerpts, version=version)


@pages.get("/approvals/{subject}/whole", right="answer approvals")
def whole_argument(visit: PageRequest) -> Response:
    approval = visit.core.approvals.show(visit.who, visit.subject)
    return read_whole(visit, _values(approval), f"/approvals/{approval.id}")


@pages.post("/approvals/{subject}/answer", back=approval_page, right="answer approvals")
def answer(visit: PageRequest) -> Response:
    approval = visit.core.approvals.answer(
        visit.who,
        visit.subject,
        approve=visit.answer("approve", "deny"),
        reason=visit.reason,
        action_digest=visit.field("digest"),
    )
    can_resume = approval.state == "approved" and approval.actor == visit.who.actor
    notice = f"You {approval.state} the call of {approval.tool}."
    return visit.redirect(f"/approvals/{approval.id}" if can_resume else "/", notice)


@pages.post("/approvals/{subject}/settle", back=approval_page)
def settle(visit: PageRequest) -> Response:
    happened = visit.answer("happened", "did-not-happen")
    approval = visit.core.approvals.settle(
        visit.who, visit.subject, happened=happened, reason=visit.reason
    )
    return visit.redirect("/", f"You settled the call of {approval.tool}.")


@pages.post("/approvals/{subject}/resume", back=approval_page)
async def resume(visit: PageRequest) -> Response:
    reply = await visit.core.calls.resume(visit.who, visit.subject)
    return visit.redirect(f"/calls/{reply.json()['call_id']}")


@pages.post("/dependencies", back=inbox_page)
def decide_dependency(visit: PageRequest) -> Response:
    name, allow = visit.field("name"), visit.answer("allow", "deny")
    stopped = visit.core.requirements.decide(visit.who, name, allow=allow)
    # That page lists the tools that are stopped.
    where = "/settings/dependencies" if stopped or visit.field("from") == "settings" else "/"
    return visit.redirect(where, f"You {'allowed' if allow else 'denied'} {name[:100]}.")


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


def _targets(visit: PageRequest, approval_id: str) -> list[Excerpt]:
    """Remembered: the inbox is fetched every few seconds, and arguments are large and fixed."""
    if (found := _known_targets.get(approval_id)) is None:
        arguments = visit.core.approvals.show(visit.who, approval_id).arguments or ()
        found = [Excerpt.of(each.value, 80) for each in arguments if each.static]
        if len(_known_targets) > 1000:
            _known_targets.clear()
        _known_targets[approval_id] = found
    return found
