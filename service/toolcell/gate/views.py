"""How approvals are shown."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from toolcell.enums import ApprovalState
from toolcell.models import View
from toolcell.provenance.files import FileView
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
    outcome: Literal["succeeded", "failed"] | None
    """Once it is `done`. It has failed if the call did, or its request got a 4xx or 5xx."""
    response_status: int | None
    """What the other side answered to the write request."""
    settlement: Settlement | None
    replaced_by: str | None
    """The approval that was asked for when the code or the request changed."""


class ListMember(View):
    origin: str
    labels: list[str]


class ApprovalArgument(View):
    name: str
    value: Any
    labels: list[str]
    origin: str
    static: bool
    """It is a static slot: it says where the effect lands."""
    members: list[ListMember] | None = None
    """For a list in `refs`, where each item of the value came from."""
    files: list[FileView] = Field(default_factory=list, exclude_if=lambda files: not files)
    """The files that it hands to the tool."""


class ApprovalView(ApprovalStatus):
    description: str = ""
    """Of the tool, in its author's words."""
    warnings: list[str] = Field(default_factory=list)
    """What has happened to the tool while the approval was open."""
    failure: str | None = None
    """What the caller was told, if the call failed."""
    arguments: list[ApprovalArgument] | None = None
    """Null once retention has dropped them."""
    outgoing: dict[str, Any] | None = None
    """The write request that a connection will send, or the inner call that will be made.

    For an inner call it has the `tool` and the outer `code`, and `arguments` are that tool's.
    """
