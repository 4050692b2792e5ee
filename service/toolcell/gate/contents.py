"""What may be large in an approval: the request and arguments of its call, and of each step."""

from collections.abc import Sequence
from typing import Any, Final

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    cast,
    exists,
    insert,
    or_,
    select,
    type_coerce,
)

from toolcell.gate.types import Action, Step
from toolcell.store.tables import approval_contents, approvals

CALL: Final = 0  # the `number` of the call's own row; steps count from 1


def add_call(connection: Connection, approval_id: str, action: Action) -> None:
    row: dict[str, Any] = {"approval_id": approval_id, "number": CALL}
    row |= {"request": action.keyed.request, "arguments": action.arguments}
    connection.execute(insert(approval_contents), row)


def add_steps(connection: Connection, approval_id: str, new: Sequence[Step], first: int) -> None:
    rows = [
        {"approval_id": approval_id, "number": number}
        | {"arguments": step.arguments, "outgoing": step.outgoing}
        for number, step in enumerate(new, first)
    ]
    connection.execute(insert(approval_contents), rows)


def of_call(name: str) -> ColumnElement[Any]:
    """One part, as a column for a query of approvals. It is null once retention has dropped it."""
    query = select(approval_contents.c[name]).filter_by(approval_id=approvals.c.id, number=CALL)
    return query.scalar_subquery().label(name)


def of_steps(connection: Connection, approval_id: str) -> dict[int, dict[str, Any]]:
    """The `arguments` and `outgoing` of each, by its number."""
    query = select(*approval_contents.c["number", "arguments", "outgoing"])
    query = query.filter_by(approval_id=approval_id).where(approval_contents.c.number != CALL)
    return {row.number: row._asdict() for row in connection.execute(query)}


def request_text(connection: Connection, approval_id: str) -> str | None:
    query = select(type_coerce(approval_contents.c.request, Text))
    columns = approval_contents.c
    return connection.scalar(
        query.where(columns.approval_id == approval_id, columns.number == CALL)
    )


def holds(text: str) -> ColumnElement[bool]:
    """True of an approval if this is in the JSON of its arguments, or of any of its steps."""
    parts = approval_contents.c["arguments", "outgoing"]
    found = or_(*(cast(part, Text).icontains(text, autoescape=True) for part in parts))
    return exists().where(approval_contents.c.approval_id == approvals.c.id, found)
