"""Every way a request can fail, by what the caller should do next.

ToolcellError
├── Refused               the request was turned down; change it
│   ├── NotFound
│   ├── ApprovalRequired  resume it once it is approved
│   └── Busy              the retries ran out; send it again later
├── ToolFailed            the code did not load, raised, or passed a limit; repair it
│   └── Violation         it tried to leave the jail
├── OutcomeUnknown        a write may or may not have happened; an admin settles it
├── StillRunning          a wait for a background call ran out; wait again
└── NoReply               no answer came from the service
"""

from typing import Any, Final, Self


class ToolcellError(Exception):
    """`body` is the failure's whole envelope, fit to hand back to a model."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body)
        error = body["error"]
        self.body = body
        self.code: str = error["code"]
        self.message: str = error["message"]
        self.retryable: bool = error.get("retryable") is True
        self.details: dict[str, Any] = error.get("details") or {}
        self.call_id: str | None = body.get("call_id")
        self.stdout: str = body.get("stdout", "")  # what a run had printed

    @classmethod
    def of(cls, code: str, message: str, **details: Any) -> Self:
        """A failure that the client itself found."""
        error = {"code": code, "message": message, "retryable": False, "details": details}
        return cls({"ok": False, "tool_name": None, "error": error})

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Refused(ToolcellError):
    pass


class NotFound(Refused):
    pass


class ApprovalRequired(Refused):
    @property
    def approval_id(self) -> str:
        return str(self.details["approval_id"])


class Busy(Refused):
    pass


class ToolFailed(ToolcellError):
    pass


class Violation(ToolFailed):
    @property
    def kind(self) -> str:
        """`egress`, `folder_escape`, `exec` or `syscall`."""
        return str(self.details["kind"])

    @property
    def target(self) -> str:
        return str(self.details["target"])


class OutcomeUnknown(ToolcellError):
    pass


class StillRunning(ToolcellError):
    pass


class NoReply(ToolcellError):
    """The request may have arrived. A write is safe to send again with the same key."""


_BY_CODE: Final[dict[str, type[ToolcellError]]] = {
    "not_found": NotFound,
    "definition_load_error": ToolFailed,
    "execution_failed": ToolFailed,
    "invalid_output": ToolFailed,
    "timeout": ToolFailed,
    "resource_limit": ToolFailed,
    "jail_violation": Violation,
    "outcome_unknown": OutcomeUnknown,
    "internal_error": ToolcellError,
}


def from_envelope(body: dict[str, Any]) -> ToolcellError:
    error = ToolcellError(body)
    if error.details.get("declared"):  # the tool chose this code, so it proves nothing
        return ToolFailed(body)
    if error.code == "approval_required" and "approval_id" in error.details:
        return ApprovalRequired(body)
    return _BY_CODE.get(error.code, Busy if error.retryable else Refused)(body)
