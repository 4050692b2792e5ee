"""All that awaits a decision, gathered for the API and the console."""

from pydantic import Field

from toolcell.caller import Caller
from toolcell.gate.views import ApprovalStatus
from toolcell.models import Success
from toolcell.service import Service
from toolcell.submit.dependency_approval import DependencyView
from toolcell.tools.views import VersionSummary


class Inbox(Success):
    """The oldest approvals, and the newest of each other kind. An approver sees only approvals."""

    approvals: list[ApprovalStatus]
    unknown_outcomes: list[ApprovalStatus] = Field(default_factory=list)
    quarantined: list[VersionSummary] = Field(default_factory=list)
    flagged: list[VersionSummary] = Field(default_factory=list)
    unreviewed: list[VersionSummary] = Field(default_factory=list)
    dependencies: list[DependencyView] = Field(default_factory=list)


def inbox(service: Service, caller: Caller, limit: int) -> Inbox:
    approvals = service.approvals.page(caller, "pending", limit=limit, oldest_first=True).items
    if "administer" not in caller.rights:
        return Inbox(approvals=approvals)
    return Inbox(
        approvals=approvals,
        unknown_outcomes=service.approvals.page(caller, "unknown", limit=limit).items,
        quarantined=service.review.page(caller, "quarantined", limit=limit).items,
        flagged=service.review.page(caller, "flagged", limit=limit).items,
        unreviewed=service.review.page(caller, "unreviewed", limit=limit).items,
        dependencies=service.dependencies.pending(caller)[:limit],
    )
