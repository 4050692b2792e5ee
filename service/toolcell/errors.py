"""The one error type, and every code that it can carry."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

RUN: Final = "(run)"  # stands for the name of one-off code; no tool can have it
STATUS: Final = {
    "invalid_request": 422,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "definition_load_error": 422,
    "invalid_input": 422,
    "execution_failed": 422,
    "invalid_output": 422,
    "timeout": 422,
    "resource_limit": 422,
    "cancelled": 409,
    "interrupted": 409,
    "jail_violation": 403,
    "quarantined": 403,
    "grant_required": 403,
    "fluid_to_static_sink": 403,
    "idempotency_key_required": 400,
    "idempotency_conflict": 422,
    "approval_required": 409,
    "in_progress": 409,
    "outcome_unknown": 409,
    "approval_denied": 403,
    "approval_expired": 403,
    "quota_exceeded": 403,
    "overloaded": 429,
    "jail_unavailable": 503,
    "store_unavailable": 503,
    "server_unavailable": 503,
    "internal_error": 500,
}
RETRYABLE: Final = frozenset(
    {"overloaded", "in_progress", "interrupted"} | {code for code in STATUS if STATUS[code] == 503}
)


class ToolcellError(Exception):
    """A refusal or failure whose message is fit to show to the caller."""

    def __init__(
        self,
        code: str,
        message: str,
        details: dict[str, Any] | None = None,
        *,
        status: int | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details or {}
        # A code missing from the table is one that a tool declared: its fault, so never a 5xx.
        self.status = status or STATUS.get(code, 422)
        self.retryable = code in RETRYABLE if retryable is None else retryable

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": self.message,
            "retryable": self.retryable,
            "details": self.details,
        }

    def envelope(self, tool_name: str | None = None) -> dict[str, Any]:
        envelope = {"ok": False, "tool_name": tool_name, "error": self.to_json()}
        return envelope | {"stdout": ""} if tool_name == RUN else envelope


def invalid_request(problems: Sequence[Mapping[str, Any]]) -> ToolcellError:
    """From the `errors()` of a pydantic model."""
    described = [
        {"field": ".".join(map(str, each["loc"]))[:200] or "body", "problem": each["msg"]}
        for each in problems[:10]
    ]
    message = "; ".join(f"{each['field']}: {each['problem']}" for each in described)
    return ToolcellError("invalid_request", message, {"problems": described})


def internal_error() -> ToolcellError:
    return ToolcellError("internal_error", "The service has a fault; its log has the details.")


class SetupError(Exception):
    """The service cannot start on this host or with these settings. The message has the remedy."""
