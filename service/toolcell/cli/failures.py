"""Every failure becomes a few lines that name the cause, and an exit code."""

from enum import IntEnum
from typing import Any, Final

from toolcell import errors
from toolcell.cli import output
from toolcell.cli.hints import command
from toolcell.cli.options import chosen


class ExitCode(IntEnum):
    FAILED = 1
    USAGE = 2
    STOPPED = 3
    AWAITS_APPROVAL = 4
    UNAVAILABLE = 5
    OUTCOME_UNKNOWN = 6


_EXITS: Final = {
    "usage": ExitCode.USAGE,
    "jail_violation": ExitCode.STOPPED,
    "quarantined": ExitCode.STOPPED,
    "fluid_to_static_sink": ExitCode.STOPPED,
    "approval_required": ExitCode.AWAITS_APPROVAL,
    "no_reply": ExitCode.UNAVAILABLE,
    "outcome_unknown": ExitCode.OUTCOME_UNKNOWN,
}
_WITH_LOGS: Final = ("execution_failed", "invalid_output", "timeout", "definition_load_error")


def usage(message: str) -> errors.ToolcellError:
    return errors.ToolcellError("usage", message)


def explain(exception: Exception) -> ExitCode:
    """Print a failure. One that we did not foresee is raised again, for its traceback."""
    envelope = _envelope(exception)
    error = envelope["error"]
    if chosen.as_json:
        output.show_json(envelope)
    else:
        output.printed(envelope.get("stdout", ""))
        output.failed(error["code"], error["message"])
        output.fields(_advice(envelope), err=True)
    if error["retryable"]:
        return ExitCode.UNAVAILABLE
    declared = error["details"].get("declared")
    return ExitCode.FAILED if declared else _EXITS.get(error["code"], ExitCode.FAILED)


def _envelope(exception: Exception) -> dict[str, Any]:
    match exception:
        case errors.ToolcellError():
            return exception.envelope()
        case errors.SetupError():
            return errors.ToolcellError("setup", str(exception)).envelope()
        case OSError(strerror=str(cause), filename=path):
            return usage(f"{path}: {cause}." if path else f"{cause}.").envelope()
        case UnicodeEncodeError(encoding=encoding, object=text, start=start):
            near = ascii(text[max(start - 20, 0) : start + 20])
            return usage(f"{near} must be {encoding.upper()} text.").envelope()
    from toolcell import client

    if isinstance(exception, client.ToolcellError):
        return exception.body
    raise exception


def _advice(envelope: dict[str, Any]) -> dict[str, object]:
    code, details = envelope["error"]["code"], envelope["error"]["details"]
    record = envelope.get("call_id") or details.get("record_id")
    logs = record and command(f"logs {record}")
    approval = details.get("approval_id")
    if details.get("declared") or code in _WITH_LOGS:
        return {"trace and logs": logs}
    match code:
        case "jail_violation":
            facts = {name: details.get(name) for name in ("kind", "target")}
            return facts | {"review": command("review", "admin")}
        case "approval_required" if approval:
            return {
                "look": command(f"approvals {approval}", "approver"),
                "approve": command(f"approve {approval}", "approver"),
                "then": command(f"resume {approval}"),
            }
        case "outcome_unknown":
            return {
                "if it happened": command(f"settle {approval} --happened", "admin"),
                "if it did not": command(f"settle {approval} --did-not-happen", "admin"),
            }
        # A recorded call was refused for what it did, as by a connection, and no role changes that.
        case "forbidden" if chosen.role == "agent" and not envelope.get("call_id"):
            return {"note": "Commands act as an agent unless given a role, as in --as admin."}
    pending = approval and (code == "no_reply" or envelope["error"]["retryable"])
    return {"later": command(f"resume {approval}")} if pending else {}
