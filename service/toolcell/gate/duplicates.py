"""Noticing that a plan repeats writes which another call of the same caller has just sent.

A job that stops part-way is often run again from the top. Even a ledger in its folder does not
help, since a failed run leaves that as it was. A repeat may be meant, so it is only pointed out.
"""

from typing import Any, Final

from sqlalchemy import Connection, Row, select

from toolcell.store.ids import DAY_MS, first_id_at
from toolcell.store.tables import approvals, steps

_MOST_APPROVALS: Final = 20
_MOST_NAMED: Final = 20


def sent_by_other_calls(connection: Connection, approval: Row[Any]) -> list[int]:
    """The numbers of its unsent steps that equal such a write, or one of unknown outcome."""
    recent = (
        select(*approvals.c["id", "tool", "plan_id", "call_digest"])
        .filter_by(workspace=approval.workspace, actor=approval.actor)
        .where(approvals.c.id > first_id_at("apr", approval.created_at - DAY_MS))
        .order_by(approvals.c.id.desc())
        .limit(_MOST_APPROVALS)
        .subquery()
    )
    earlier = steps.alias()
    made = (
        select(earlier.c.digest)
        .join_from(recent, earlier, earlier.c.approval_id == recent.c.id)
        .where(recent.c.plan_id != approval.plan_id, earlier.c.state != "unsent")
        .where(earlier.c.outcome.is_distinct_from("failed"))
        # If a call is itself the write, its step's digest says nothing of its arguments.
        .where(
            earlier.c.tool.is_distinct_from(recent.c.tool)
            | (recent.c.call_digest == approval.call_digest)
        )
    )
    query = select(steps.c.number).filter_by(approval_id=approval.id, state="unsent")
    return list(connection.scalars(query.where(steps.c.digest.in_(made)).order_by(steps.c.number)))


def describe(numbers: list[int]) -> str:
    named = ", ".join(map(str, numbers[:_MOST_NAMED]))
    named += f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    what = f"Steps {named} repeat writes" if len(numbers) > 1 else f"Step {named} repeats a write"
    return f"{what} that this caller sent in another call, within a day."
