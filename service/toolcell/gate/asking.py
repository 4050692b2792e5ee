"""A new approval's row, and what its caller is told of it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.gate import fluid_targets, steps
from toolcell.gate.gate import REQUEST_CHANGED
from toolcell.gate.types import Action, Step
from toolcell.store.ids import new_id, now_ms
from toolcell.tools.contract import MODES


def new_approval(action: Action, plan_id: str, new: Sequence[Step], seconds: int) -> dict[str, Any]:
    keyed, now = action.keyed, now_ms()
    everything = [action.digest, *(step.digest for step in new)]
    return {
        "id": new_id("apr"),
        "plan_id": plan_id,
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
        "expires_at": now + seconds * 1000,
        "request": keyed.request,
        "arguments": action.arguments,
    }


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
    if replaced and not (replaced.decided_by or "").startswith("rule:"):
        error.details["replaces"] = replaced.id
        error.message += f" {REQUEST_CHANGED}"
    return steps.with_sent(error, steps.sent(connection, row.plan_id))
