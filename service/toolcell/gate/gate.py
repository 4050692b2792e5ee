"""The state of a key and its approval. Each change is a compare-and-set, which takes no lock."""

from collections.abc import Sequence
from typing import Any, Final

from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from toolcell.audit.reader import entry_rows
from toolcell.audit.writer import Entry, RecordWriter, Transaction
from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate import replay_log, steps
from toolcell.gate.types import KeyedRequest
from toolcell.models import EncodedReply
from toolcell.policy import Policy
from toolcell.provenance import graph
from toolcell.runners.job import Outcome
from toolcell.runners.record_outcome import note_outcome
from toolcell.store import tables
from toolcell.store.database import matching
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.liveness import Liveness
from toolcell.store.tables import approvals

CANCELLED: Final = "Its caller cancelled this call."  # as the reason for a denial
_FACTS: Final = select(*(column for column in approvals.c if column.name != "reply"))
_BY_KEY: Final = _FACTS.where(matching(*approvals.c["workspace", "actor", "key"]))
_MOVE_HELD: Final = update(approvals).filter_by(
    id=bindparam("of"), state="running", call_id=bindparam("holder")
)


class Gate:
    def __init__(
        self, record: RecordWriter, policy: Policy, liveness: Liveness, keys: Keys
    ) -> None:
        self.record, self.policy, self.keys = record, policy, keys
        self.process = liveness.process
        self._liveness = liveness
        # The calls that run in this process. An approval that any other holds is abandoned.
        self.attended: set[str] = set()

    def recall(self, keyed: KeyedRequest) -> EncodedReply | None:
        """The stored reply, if this request has run. Raises if its key is otherwise spent."""
        with self.record.database.read() as connection:
            row = by_key(connection, keyed)
            return None if row is None else self.stored_reply(connection, row, keyed)

    def outcome_of(
        self, connection: Connection, workspace: str, call_id: str
    ) -> EncodedReply | ToolcellError | None:
        """What became of the writes of a call whose process is gone. None if it sent none."""
        query = _FACTS.add_columns(approvals.c.reply).where(
            approvals.c.workspace == workspace, approvals.c.call_id == call_id
        )
        if (row := connection.execute(query).first()) is None:
            return None
        if row.reply is not None:
            return EncodedReply(row.status, row.reply)
        left = steps.sent(connection, row.plan_id)
        if any(each["outcome"] == "unknown" for each in left):
            return steps.with_sent(outcome_unknown(row.id), left)
        return steps.resumable(steps.with_sent(_interrupted(), left), row.id) if left else None

    def state_of(self, connection: Connection, row: Row[Any]) -> ApprovalState:
        """The stored state, corrected for the clock and for processes that have died."""
        state: ApprovalState = row.state
        overdue = row.expires_at <= now_ms()
        if state in ("pending", "approved") and overdue:
            return "expired"
        if state != "running":
            return state
        if row.process == self.process:
            attended = row.call_id in self.attended
        else:
            attended = not overdue and self._liveness.is_alive(connection, row.process)
        if attended:
            return "running"
        in_doubt = "sending" in steps.states(connection, row.id)
        # It may have moved on since the row was read; the caller's next look will show that.
        query = select(approvals.c.state).filter_by(id=row.id, call_id=row.call_id)
        if connection.scalar(query) not in ("running", "unknown"):
            return "running"
        if in_doubt:
            return "unknown"
        return "approved" if self.expiry_of(connection, row) > now_ms() else "expired"

    def correct(self, transaction: Transaction, row: Row[Any]) -> ApprovalState:
        """`state_of`, stored. A call that died between two steps leaves the rest approved."""
        connection = transaction.connection
        if (state := self.state_of(connection, row)) == row.state:
            return state
        if row.state == "running":
            # First, for its lock: a process that only seemed dead can then claim no more steps.
            if not move_held(connection, row.id, row.call_id, state="unknown"):
                return "running"
            if "sending" in steps.states(connection, row.id):
                state = "unknown"
            move(connection, row.id, "unknown", state, expires_at=self.expiry_of(connection, row))
            lost = outcome_unknown(row.id) if state == "unknown" else _interrupted()
            _record_lost_call(transaction, row, lost)
        elif not move(connection, row.id, row.state, state):
            return state
        detail = {"approval": row.id, "state": state}
        transaction.add(Entry("approval", row.workspace, "gate", detail, row.tool))
        return state

    def expiry_of(self, connection: Connection, row: Row[Any]) -> int:
        """For an approval that a call gives back. Only sending a step puts it off."""
        latest = select(func.max(tables.steps.c.sent_at)).filter_by(approval_id=row.id)
        since: int = connection.scalar(latest) or row.created_at
        return since + self.policy.approvals.expire_seconds * 1000

    def sweep(self) -> None:
        """Store those corrections, so that lists by state are right."""
        overdue = approvals.c.state.in_(("pending", "approved")) & (
            approvals.c.expires_at <= now_ms()
        )
        with self.record.database.read() as connection:
            query = _FACTS.where(overdue | (approvals.c.state == "running"))
            rows = connection.execute(query).all()
            stale = [row for row in rows if self.state_of(connection, row) != row.state]
        for row in stale:
            with self.record.transaction() as transaction:
                self.correct(transaction, row)

    def drop_abandoned_logs(self) -> None:
        with self.record.database.read() as connection:
            plan_ids = replay_log.abandoned(connection)
        for plan_id in plan_ids:
            with self.record.database.write() as connection:
                replay_log.drop(connection, [plan_id])

    def stored_reply(
        self, connection: Connection, row: Row[Any], keyed: KeyedRequest
    ) -> EncodedReply | None:
        if row.request_digest != keyed.digest:
            raise ToolcellError(
                "idempotency_conflict", "This Idempotency-Key was used for a different request."
            )
        match state := self.state_of(connection, row):
            case "pending" | "approved":
                return None
            case "running":
                raise in_progress(row.id)
            case "done":
                reply = connection.scalar(select(approvals.c.reply).filter_by(id=row.id))
                if reply is not None:
                    return EncodedReply(row.status, reply)
        raise steps.with_sent(spent(row, state), steps.sent(connection, row.plan_id))


def spent(row: Row[Any], state: ApprovalState) -> ToolcellError:
    """Why nothing more can be sent under an approval."""
    details = {"approval_id": row.id}
    match state:
        case "done":
            message = "This request has already run, and retention has dropped its reply."
            return ToolcellError("idempotency_conflict", message, details)
        case "unknown":
            return outcome_unknown(row.id)
        case "denied":
            message = f"The approver denied this call: {row.reason or 'no reason given'}"
            if (row.decided_by, row.reason) == (row.actor, CANCELLED):
                message = CANCELLED
            return ToolcellError("approval_denied", message, details | {"reason": row.reason})
        case "expired":
            message = "The approval has expired. Ask again, with a new key, for what was not sent."
            return ToolcellError("approval_expired", message, details)
    return in_progress(row.id)


def expire_approvals(connection: Connection, workspace: str, actors: Sequence[str]) -> None:
    """Those that are open, of sessions that have ended."""
    is_open = approvals.c.state.in_(("pending", "approved"))
    for some in graph.batches(actors):
        change = update(approvals).filter_by(workspace=workspace).values(expires_at=now_ms())
        connection.execute(change.where(approvals.c.actor.in_(some), is_open))


def pending_askers(workspace: str) -> Select[str]:
    """The caller behind each pending approval."""
    query = select(approvals.c.actor).filter_by(state="pending", workspace=workspace)
    return query.where(approvals.c.expires_at > now_ms())


def move(
    connection: Connection, approval_id: str, old: ApprovalState, new: ApprovalState, **changes: Any
) -> bool:
    """Change an approval's state, unless someone else already has."""
    change = update(approvals).filter_by(id=approval_id, state=old).values(state=new, **changes)
    return connection.execute(change).rowcount == 1


def move_held(connection: Connection, approval_id: str, holder: str, **changes: Any) -> bool:
    """Change a running approval, and so lock it, if that call still holds it."""
    given = {"of": approval_id, "holder": holder, **changes}
    return connection.execute(_MOVE_HELD, given).rowcount == 1


def by_key(connection: Connection, keyed: KeyedRequest) -> Row[Any] | None:
    wanted = {"workspace": keyed.caller.workspace, "actor": keyed.caller.actor, "key": keyed.key}
    return connection.execute(_BY_KEY, wanted).first()


def in_progress(approval_id: str) -> ToolcellError:
    message = "This request is running now. Ask again for its reply."
    return ToolcellError("in_progress", message, {"approval_id": approval_id})


def outcome_unknown(approval_id: str) -> ToolcellError:
    return ToolcellError(
        "outcome_unknown",
        "A write was dispatched but did not report back, so it may or may not have happened. It "
        "will not be retried, and no later one was sent; an admin must settle it.",
        {"approval_id": approval_id},
    )


def _interrupted() -> ToolcellError:
    return ToolcellError("interrupted", "The service stopped while no write was on its way.")


def _record_lost_call(transaction: Transaction, row: Row[Any], error: ToolcellError) -> None:
    """The entry of a call whose process died, or lost the database, before it could record it."""
    if not entry_rows(transaction.connection, [row.call_id]):
        entry = Entry(
            "call", row.workspace, row.actor, {"approval": row.id}, row.tool, row.version_id
        )
        entry.id = row.call_id
        note_outcome(entry, Outcome(), error)
        transaction.add(entry)
