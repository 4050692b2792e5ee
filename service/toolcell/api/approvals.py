"""Answering approvals, and settling unknown outcomes."""

from typing import Annotated

from pydantic import StringConstraints

from toolcell.api.routing import CallerDep, Limit, ServiceDep, guarded_router
from toolcell.enums import ApprovalState
from toolcell.gate.views import ApprovalStatus, ApprovalView
from toolcell.models import Page, Reason, Request

router = guarded_router("approvals", "/admin/approvals")


class Answer(Request):
    reason: Reason = ""
    endorse: bool = False
    """Vouches for its `fluid_targets`, for this approval alone. Needed if it has any."""
    action_digest: str | None = None
    """If given, the answer counts only for the action with this digest."""
    user: Annotated[str, StringConstraints(pattern=r"^[^\p{C}]{0,200}$")] = ""
    """The person for whom an application answers. The record keeps it beside the token's name."""


class NewSettlement(Request):
    happened: bool
    reason: Reason = ""


@router.get("")
def list_approvals(
    service: ServiceDep,
    caller: CallerDep,
    state: ApprovalState | None = None,
    session: str = "",
    rule: str = "",
    after: str = "",
    limit: Limit = 100,
) -> Page[ApprovalStatus]:
    """A host that may answer approvals gets only those of its own sessions."""
    return service.approvals.page(caller, state, after, limit, session=session, rule=rule)


@router.get("/{approval_id}")
def show_approval(service: ServiceDep, caller: CallerDep, approval_id: str) -> ApprovalView:
    return service.approvals.show(caller, approval_id)


@router.post("/{approval_id}/approve")
def approve(
    service: ServiceDep, caller: CallerDep, approval_id: str, answer: Answer = Answer()
) -> ApprovalView:
    return service.approvals.answer(caller, approval_id, approve=True, **answer.model_dump())


@router.post("/{approval_id}/deny")
def deny(
    service: ServiceDep, caller: CallerDep, approval_id: str, answer: Answer = Answer()
) -> ApprovalView:
    return service.approvals.answer(caller, approval_id, approve=False, **answer.model_dump())


@router.post("/{approval_id}/settle")
def settle(
    service: ServiceDep, caller: CallerDep, approval_id: str, settlement: NewSettlement
) -> ApprovalView:
    return service.approvals.settle(caller, approval_id, **settlement.model_dump())
