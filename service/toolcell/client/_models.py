"""What the service answers with. Fields that a newer service adds are ignored."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

Mode = Literal["read_only", "write", "destructive"]
Decision = Literal["approve", "endorse", "deny"]  # to endorse is to approve fluid targets too
Flow = Literal["static", "fluid"]
Format = Literal["neutral", "openai", "openai_chat", "anthropic", "gemini"]


class Match(Struct, frozen=True):
    name: str
    title: str
    description: str
    mode: Mode
    signature: str = ""


class ToolSummary(Struct, frozen=True):
    id: str
    name: str
    version: int
    digest: str
    title: str
    description: str
    mode: Mode
    author: str
    authored_by: Literal["human", "agent", "unknown"]
    runner: Literal["jail", "trusted", "mounted"]
    endorsed: bool
    quarantined: bool


class Tool(ToolSummary, frozen=True):
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    static_params: list[str]
    tainted: bool
    labels: list[str]
    warnings: list[str] = field(default_factory=list)


class File(Struct, frozen=True):
    id: str
    kind: str
    path: str
    digest: str
    size: int
    author: str
    created_at: datetime
    tainted: bool
    labels: list[str]
    deleted: bool = False
    warnings: list[str] = field(default_factory=list)


class Provenance(Struct, frozen=True):
    value_id: str | None
    tainted: bool
    labels: list[str]


class Value(Struct, frozen=True):
    value: Any
    provenance: Provenance
    files: list[File] = field(default_factory=list)  # the data, if `value` holds a preview


class Reply(Struct, frozen=True):
    """A call that went well. Pass it in `refs` to hand its result to another tool."""

    ok: Literal[True]
    tool_name: str
    result: Any
    call_id: str
    provenance: Provenance
    files: list[File] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dry_run: dict[str, Any] | None = None
    stdout: str = ""
    """What a run printed."""
    by_reference: str | None = None  # set if `result` holds a preview; the data is in `files`


class Progress(Struct, frozen=True):
    message: str
    percent: float | None = None


class Running(Struct, frozen=True):
    """A call that goes on in the background. Pass it, or its `call_id`, to `wait` or `cancel`."""

    tool_name: str
    call_id: str
    progress: Progress | None = None


class Record(Struct, frozen=True):
    """What the record kept of a call or a submit."""

    id: str
    outcome: str
    duration_ms: float
    trace: str
    logs: str


class Session(Struct, frozen=True):
    id: str
    token: str
    expires_at: datetime

    def __repr__(self) -> str:
        return f"Session(id={self.id!r})"  # keeps the token out of logs


class ApprovalArgument(Struct, frozen=True):
    name: str
    value: Any
    labels: list[str]
    origin: str
    static: bool
    members: list[dict[str, Any]] | None = None  # of a list in `refs`: each origin, with labels
    files: list[File] = field(default_factory=list)


class Step(Struct, frozen=True):
    """One write: a call of `tool`, or a request through `connection` on `route`."""

    number: int
    mode: Mode
    state: Literal["unsent", "sending", "sent", "unknown", "dropped"]
    outcome: Literal["succeeded", "failed"] | None
    response_status: int | None
    tool: str | None
    connection: str | None
    route: str | None
    targets: dict[str, list[Any]] | None
    fluid_targets: list[dict[str, Any]] | None
    arguments: list[ApprovalArgument] | None
    outgoing: dict[str, Any] | None
    rule: str | None = None  # that approved it, if no person did


class Rule(Struct, frozen=True):
    name: str
    tool: str | None
    connection: str | None
    route: str | None
    per_hour: int
    used: int  # in the last hour
    callers: list[str] | None
    expires_at: datetime | None
    state: Literal["active", "expired", "paused"]
    paused_because: str | None


class Approval(Struct, frozen=True):
    id: str
    tool: str
    mode: Mode
    state: Literal["pending", "approved", "denied", "expired", "running", "done", "unknown"]
    actor: str
    action_digest: str
    expires_at: datetime
    reason: str | None
    arguments: list[ApprovalArgument] | None = None
    """Only `approval`, `approve` and `deny` fill this and the next six."""
    outgoing: dict[str, Any] | None = None
    steps: list[Step] = []
    sent_before: list[dict[str, Any]] = []  # by the same call, under earlier approvals
    stopped_by: str | None = None  # how the code failed while planning; more writes may follow
    warnings: list[str] = []  # what has happened to the tool meanwhile
    fluid_targets: list[dict[str, Any]] = []  # of all steps, each with where it was first seen
    step_count: int = 1
    outcome: Literal["succeeded", "failed", "partly_sent", "not_sent"] | None = None  # once done


Reference = str | Reply | Value | File


def ids_of(references: Reference | Sequence[Reference]) -> str | list[str]:
    if isinstance(references, Reference):
        return id_of(references)
    return [id_of(each) for each in references]


def id_of(reference: Reference) -> str:
    if isinstance(reference, str):
        return reference
    if isinstance(reference, File):
        return reference.id
    if reference.provenance.value_id is None:
        raise ValueError("This reply has no value to refer to: a dry run makes none.")
    return reference.provenance.value_id
