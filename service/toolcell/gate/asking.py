"""A new approval's row, and what its caller is told of it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.gate import duplicates, fluid_targets, steps
from toolcell.gate.types import Action, Step
from toolcell.store.ids import new_id, now_ms
from toolcell.tools.contract import MODES


def new_approval(
    action: Action, plan_id: str, call_id: str, new: Sequence[Step], seconds: int
) -> dict[str, Any]:
    keyed, now = action.keyed, now_ms()
    everything = [action.digest, *(step.digest for step in new)]
    return {
        "id": new_id("apr"),
        "plan_id": plan_id,
        "planned_by": call_id,
        "workspace": keyed.caller.workspace,
        "actor": keyed.caller.actor,
        "key": keyed.key,
        "tool": action.version.name,
        "version_id": action.version.id,
        "mode": max(action.mode, *(step.mode for step in new), key=MODES.index),
        "state": "pending",
        "request_digest": keyed.digest,
        "call_digest": action.digest,
        "action_digest": jsontext.digest(jsontext.dumps(everything)),
        "step_count": len(new),
        "created_at": now,
        "expires_at": within_session(keyed.caller, now + seconds * 1000),
    }


def within_session(caller: Caller, expires_at: int) -> int:
    """Once a session is over, nobody can resume its calls."""
    return min(expires_at, caller.expires_at or expires_at) if caller.session else expires_at


def approval_required(
    connection: Connection, row: Row[Any], replaced: Row[Any] | None = None
) -> ToolcellError:
    writes = f" of {row.step_count} writes" if row.step_count > 1 else ""
    error = ToolcellError(
        "approval_required",
        f"This {row.mode} call waits for approval{writes}. Once it is approved, send the same "
        "request with the same key, or resume it by the approval's id.",
        {"approval_id": row.id, "steps": row.step_count},
    )
    if fluid := steps.fluid_targets(connection, row.id):
        error.details["fluid_targets"] = fluid_targets.for_caller(fluid)
        error.message += " It has targets that the approver must endorse: see `fluid_targets`."
    sent = steps.sent(connection, row.plan_id)
    if replaced and not (replaced.decided_by or "").startswith("rule:"):
        error.details["replaces"] = replaced.id
        used = any(each["approval_id"] == replaced.id for each in sent)
        if replaced.call_digest == row.call_digest and not used:
            error.details["differs"] = True
        elif replaced.call_digest == row.call_digest and replaced.stopped_by:
            error.details["continues"] = True
    if repeated := duplicates.sent_by_other_calls(connection, row):
        error.details["repeated_steps"] = repeated
    error.message += remarks_on(error.details)
    return steps.with_sent(error, sent)


def remarks_on(details: dict[str, Any]) -> str:
    """To add to the message of an `approval_required`. Often empty."""
    remarks = _why_replaced(details)
    if repeated := details.get("repeated_steps"):
        remarks += f" {duplicates.describe(repeated)} Unless that is meant, cancel this approval."
    return remarks


def _why_replaced(details: dict[str, Any]) -> str:
    if "continues" in details:
        return " These are its next writes, which could not be planned until others were sent."
    if "differs" in details:
        return (
            " It replaces an approval of which nothing was sent, since the code's next write was "
            "not one of those shown. If that write holds a value that is new each time the code "
            "runs, such as a database's clock, or lists items in a chance order, as threads and "
            "polars' group_by do, no approval will fit it: take that value out or sort the items, "
            "and make a new call."
        )
    if "replaces" in details:
        return (
            " It replaces an earlier approval, since the code has changed or makes other writes "
            "than were shown. Reads that follow a write are made again after each approval. If "
            "later writes rest on those, do the rest in a new call that reads everything first."
        )
    return ""
