"""How approvals are shown."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from toolcell.enums import ApprovalState
from toolcell.models import View
from toolcell.provenance.files import FileView
from toolcell.provenance.run_helpers import HelperView
from toolcell.tools.contract import Mode


class Settlement(View):
    """What an admin found out about an unknown outcome."""

    happened: bool
    by: str
    at: datetime
    reason: str


class ApprovalStatus(View):
    """What the caller who asked may see. It leaves out the arguments, which hold bound values."""

    ok: bool = True
    id: str
    tool: str
    mode: Mode
    state: ApprovalState
    actor: str
    version_id: str
    digest: str
    """Of the code."""
    authored_by: str
    action_digest: str
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None
    decided_by: str | None
    reason: str | None
    call_id: str | None
    outcome: Literal["succeeded", "failed", "partly_sent", "not_sent"] | None
    """Once it is `done`. It has failed if the call did, or any of its steps.

    Otherwise it has succeeded only if the code made every write that was approved.
    """
    response_status: int | None
    """What the other side answered to the first request that failed, or else to the last."""
    step_count: int
    settlement: Settlement | None
    replaced_by: str | None
    """The approval that was asked for next, because the code changed or made another write."""


class ListMember(View):
    origin: str
    labels: list[str]


class UnstoredFile(View):
    path: str
    content_base64: str


class ApprovalArgument(View):
    name: str
    value: Any
    labels: list[str]
    origin: str
    static: bool
    """It is a static slot: it says where the effect lands."""
    is_preview: bool = Field(default=False, exclude_if=lambda is_preview: not is_preview)
    """`value` has only the first rows of a dataset, all of which the tool gets."""
    members: list[ListMember] | None = None
    """For a list in `refs`, where each item of the value came from."""
    files: list[FileView] = Field(default_factory=list, exclude_if=lambda files: not files)
    """The files that it hands to the tool."""
    unstored_files: list[UnstoredFile] = Field(default_factory=list, exclude_if=lambda v: not v)
    """The whole of each dataset that `value` has a preview of, and that is not in `files`."""


class SentStep(View):
    """A write that has left, as its caller is told of it."""

    approval_id: str
    step: int
    outcome: Literal["succeeded", "failed", "unknown"]
    response_status: int | None = None
    tool: str | None = None
    connection: str | None = None
    route: str | None = None
    path: str | None = None
    data: str | None = None
    """The start of its body or arguments. This and `path` are only for the code's owner."""


class Sighting(View):
    """A hint, and no proof: an agent can make a value turn up in a result."""

    call_id: str | None
    """Null for a response that this call itself read through a connection."""
    tool: str
    at: datetime
    excerpt: str


class FluidTargetView(View):
    slot: str
    """`TOOL.PARAMETER` or `CONNECTION:TARGET`."""
    value: Any
    steps: list[int]
    first_seen: Sighting | None = None
    """The earliest of the caller's recent results that holds it. Null if none was found."""


class StepView(View):
    """One write: a call of `tool`, or a request through `connection` on `route`."""

    number: int
    mode: Mode
    state: Literal["unsent", "sending", "sent", "unknown", "dropped"]
    """`dropped`: the approval has ended, and this step was not sent under it."""
    outcome: Literal["succeeded", "failed"] | None
    """Once it is `sent`. It has failed if its tool did, or its request got a 4xx or 5xx."""
    response_status: int | None
    sent_at: datetime | None
    call_id: str | None
    """The call that is this write, or that made its request."""
    tool: str | None
    connection: str | None
    route: str | None
    targets: dict[str, list[Any]] | None
    fluid_targets: list[dict[str, Any]]
    rule: str | None
    """The rule that approved it, if no person did."""
    arguments: list[ApprovalArgument] | None
    """Those of the tool that it calls, or of the inner call that makes its request."""
    outgoing: dict[str, Any] | None
    """Its request exactly as it is sent, and any inner call's `tool` and `called_by`."""


class ApprovalView(ApprovalStatus):
    description: str = ""
    """Of the tool, in its author's words."""
    warnings: list[str] = Field(default_factory=list)
    """While it is open: what has happened to its tool, or to what its call drew on."""
    planned_by: str | None = None
    """The call that asked for it."""
    failure: str | None = None
    """What the caller was told, if the call failed."""
    arguments: list[ApprovalArgument] | None = None
    """The call's, or those of its one step if that has any. Null once retention drops them."""
    outgoing: dict[str, Any] | None = None
    """That of its step, with `code`, if it has only one."""
    fluid_targets: list[FluidTargetView] = Field(default_factory=list)
    """Targets that no trusted party supplied. Approving them needs `endorse`."""
    steps: list[StepView] = Field(default_factory=list)
    """Every write that it permits."""
    stopped_by: str | None = None
    """The error with which the code stopped while it was planned. More writes may follow."""
    sent_before: list[SentStep] = Field(default_factory=list)
    """What the same call has sent under earlier approvals."""
    code: str | None = None
    """The source of the call, if an inner call makes any of its steps."""
    helpers: list[HelperView] = Field(default_factory=list)
    """The `.py` files that a run opened, or was given, while it planned the steps."""


class CancelledApproval(ApprovalStatus):
    sent: list[SentStep]
    """What its call had sent by then."""
