"""The rows of a plan's steps, and telling a caller which of them have left.

A row's state is `unsent`, `sending` or `sent`. It only goes back from `sending` if it is certain
that nothing left.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Final

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, insert, select, update

from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate import contents
from toolcell.gate.types import Step
from toolcell.store.tables import steps
from toolcell.tools.targets import key_of

HOW_TO_GO_ON: Final = "Send the same request with the same key to go on."
_MOST_NAMED: Final = 10
_HAS_LEFT: Final = steps.c.state != "unsent"
# Built once: each step is moved twice, and building a statement costs more than running it.
_MOVE_ALL: Final = update(steps).filter_by(approval_id=bindparam("of"), state=bindparam("old"))
_MOVE_ONE: Final = _MOVE_ALL.filter_by(number=bindparam("step"))


def add(
    connection: Connection,
    plan_id: str,
    approval_id: str,
    new: Sequence[Step],
    first: int = 1,
    rule: str | None = None,
) -> None:
    common = {"plan_id": plan_id, "approval_id": approval_id, "state": "unsent", "rule": rule}
    own = ("digest", "key", "mode", "tool", "connection", "route", "targets", "fluid_targets")
    own_columns = (*own, "summary")
    rows = [
        common | {"number": number} | {name: getattr(step, name) for name in own_columns}
        for number, step in enumerate(new, first)
    ]
    connection.execute(insert(steps), rows)
    contents.add_steps(connection, approval_id, new, first)


def move(
    connection: Connection, approval_id: str, number: int | None, old: str, new: str, **changes: Any
) -> bool:
    """Change the state of one step, or with None of all, unless someone else already has."""
    change, which = (_MOVE_ALL, {}) if number is None else (_MOVE_ONE, {"step": number})
    given = {"of": approval_id, "old": old, **which, "state": new, **changes}
    return connection.execute(change, given).rowcount > 0


def states(connection: Connection, approval_id: str) -> set[str]:
    query = select(steps.c.state).filter_by(approval_id=approval_id).distinct()
    return set(connection.scalars(query))


def fluid_targets(connection: Connection, approval_id: str) -> list[dict[str, Any]]:
    """Each once, with the numbers of the `steps` that have it."""
    query = select(*steps.c["number", "fluid_targets"]).filter_by(approval_id=approval_id)
    found: dict[object, dict[str, Any]] = {}
    for number, targets in connection.execute(query.order_by(steps.c.number)):
        for target in targets or ():
            found.setdefault(identity(target), target | {"steps": []})["steps"].append(number)
    return list(found.values())


def identity(target: dict[str, Any]) -> Hashable:
    return target["slot"], key_of(target["value"])


def response_status(connection: Connection, approval_id: str) -> int | None:
    """That of the first request that failed, or else of the last."""
    query = select(steps.c.response_status).filter_by(approval_id=approval_id)
    answered = [each for each in connection.scalars(query.order_by(steps.c.number)) if each]
    return next((each for each in answered if each >= 400), answered[-1] if answered else None)


def of_approval(connection: Connection, approval: Row[Any]) -> list[dict[str, Any]]:
    """Its steps, with their contents. One stored by 0.1.0 keeps those with the call's."""
    query = select(steps).filter_by(approval_id=approval.id).order_by(steps.c.number)
    held, none = contents.of_steps(connection, approval.id), {"arguments": None, "outgoing": None}
    found = [row._asdict() | held.get(row.number, none) for row in connection.execute(query)]
    if approval.call_digest is None and (outgoing := approval.outgoing):
        [step] = found
        step["outgoing"] = {
            name: part
            for name, part in outgoing.items()
            if name not in ("code", "arguments_digest")
        }
        step["arguments"] = approval.arguments if "tool" in outgoing else None
        step["connection"], step["targets"] = outgoing.get("connection"), outgoing.get("targets")
        step["tool"] = None if step["connection"] else outgoing["tool"]
    return found


def as_shown(step: dict[str, Any], approval_state: ApprovalState) -> dict[str, Any]:
    state, outgoing = step["state"], step["outgoing"]
    if state == "sending" and approval_state != "running":
        state = "unknown"
    elif state == "unsent" and approval_state not in ("pending", "approved", "running"):
        state = "dropped"
    if outgoing and step["key"]:
        outgoing = outgoing | {"headers": outgoing["headers"] | {"idempotency-key": step["key"]}}
    fluid = [{"slot": e["slot"], "value": e["value"]} for e in step["fluid_targets"] or ()]
    return step | {"state": state, "outgoing": outgoing, "fluid_targets": fluid}


def _select_sent(plan_id: str, *first: ColumnElement[Any]) -> Select[Any]:
    """In the order in which they left."""
    columns = steps.c["outcome", "response_status", "tool", "connection", "route", "summary"]
    query = select(*first, *columns).filter_by(plan_id=plan_id).where(_HAS_LEFT)
    return query.order_by(steps.c.sent_at, steps.c.approval_id, steps.c.number)


def sent(connection: Connection, plan_id: str) -> list[dict[str, Any]]:
    """Every step that has left or may have, under any approval of the call, as a `SentStep`."""
    query = _select_sent(plan_id, steps.c.number.label("step"), steps.c.approval_id)
    told = []
    for row in connection.execute(query):
        facts = {name: fact for name, fact in row._asdict().items() if fact is not None}
        summary = facts.pop("summary", {})
        told.append({"outcome": "unknown"} | facts | summary)
    return told


def describe_failures(connection: Connection, plan_id: str) -> str | None:
    """Of the writes that were sent, less any that got a 429 and then succeeded."""
    rows = connection.execute(_select_sent(plan_id, steps.c.digest)).all()
    made_at = {row.digest: at for at, row in enumerate(rows) if row.outcome == "succeeded"}
    rows = [
        row
        for at, row in enumerate(rows)
        if row.response_status != 429 or made_at.get(row.digest, -1) < at
    ]
    if not (failed := [row for row in rows if row.outcome == "failed"]):
        return None
    listed = "; ".join(map(_describe, failed[:_MOST_NAMED]))
    more = "; and more" if len(failed) > _MOST_NAMED else ""
    return f"Of the writes that were sent, {len(failed)} of {len(rows)} failed: {listed}{more}."


def _describe(step: Row[Any]) -> str:
    summary, what = step.summary or {}, step.route or step.tool
    data = " ".join(summary.get("data", "").split())
    if "path" in summary:
        what = f"{what.split()[0]} {summary['path']}"
    status = step.response_status and f"(HTTP {step.response_status})"
    return " ".join(filter(None, [what, data if data.isprintable() else "", status]))


def resumable(error: ToolcellError, approval_id: str, *, retryable: bool = True) -> ToolcellError:
    """For a failure after which the approval's unused steps can still be sent."""
    message = f"{error.message} {HOW_TO_GO_ON} Nothing is sent twice."
    details = error.details | {"approval_id": approval_id}
    return ToolcellError(error.code, message, details, status=error.status, retryable=retryable)


def with_sent(error: ToolcellError, left: list[dict[str, Any]]) -> ToolcellError:
    """Or the caller might ask for the same writes again under a new key."""
    if not (known := sum(each["outcome"] != "unknown" for each in left)):
        error.details |= {"sent": left} if left else {}
        return error
    message = (
        f"{error.message.removesuffix('.')}. {known} approved "
        f"{'write has' if known == 1 else 'writes have'} already been sent: see `sent`."
    )
    details = error.details | {"write_sent": True, "sent": left}
    return ToolcellError(error.code, message, details, status=error.status, retryable=False)
