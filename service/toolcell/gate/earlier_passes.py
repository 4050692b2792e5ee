"""What a pass finds of its call: the approval that has the key, and the steps that are left."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, select

from toolcell.gate import contents, replay_log, steps
from toolcell.gate.types import Action, measure_write
from toolcell.store import tables
from toolcell.store.tables import approvals


@dataclass(frozen=True, slots=True)
class ApprovedStep:
    number: int
    digest: str
    key: str | None


@dataclass(slots=True)
class Found:
    approved: list[ApprovedStep] = field(default_factory=list)  # and not used yet
    sent_digests: list[str] = field(default_factory=list)
    any_failed: bool = False  # of those that were sent
    endorsed: set[Hashable] = field(default_factory=set)  # the fluid targets of sent steps
    log_index: Sequence[Row[Any]] = ()


def is_for(connection: Connection, approval: Row[Any], action: Action) -> bool:
    if approval.call_digest is not None:
        return bool(approval.call_digest == action.digest)
    query = select(contents.of_call("outgoing")).where(approvals.c.id == approval.id)
    outgoing = connection.scalar(query)
    return bool(approval.action_digest == action.digest_before_plans(outgoing))


def find(connection: Connection, approval: Row[Any], *, held: bool) -> Found:
    """Only a pass that holds the approval may use its steps."""
    found, table = Found(log_index=replay_log.index_of(connection, approval.plan_id)), tables.steps
    columns = table.c["approval_id", "number", "digest", "key", "state", "outcome", "fluid_targets"]
    query = select(*columns).filter_by(plan_id=approval.plan_id).order_by(table.c.number)
    for row in connection.execute(query).all():
        if row.state != "unsent":
            found.sent_digests.append(row.digest)
            found.any_failed |= row.outcome == "failed"
            found.endorsed.update(map(steps.identity, row.fluid_targets or ()))
        elif held and row.approval_id == approval.id:
            step = ApprovedStep(row.number, row.digest, row.key)
            found.approved.append(step if row.digest else _before_plans(connection, approval.id))
    return found


def _before_plans(connection: Connection, approval_id: str) -> ApprovedStep:
    """The one step of an approval that was stored before there were plans."""
    query = select(
        *approvals.c["id", "call_digest"], *map(contents.of_call, ("arguments", "outgoing"))
    )
    approval = connection.execute(query.where(approvals.c.id == approval_id)).one()
    [step] = steps.of_approval(connection, approval)
    key = (step["outgoing"] or {}).get("headers", {}).pop("idempotency-key", None)
    return ApprovedStep(1, measure_write(step["arguments"], step["outgoing"]).digest, key)
