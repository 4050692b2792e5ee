"""Claiming a key and using up an approval. Each step is a compare-and-set, which takes no lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, Select, select, update

from toolcell.audit.reader import entry_rows
from toolcell.audit.retention import keep_inputs
from toolcell.audit.writer import Entry, EntryKind, RecordWriter, Transaction
from toolcell.enums import ApprovalState
from toolcell.errors import ToolcellError
from toolcell.gate.types import Action, KeyedRequest
from toolcell.models import EncodedReply
from toolcell.policy import Policy
from toolcell.runners.job import Outcome
from toolcell.runners.record_outcome import note_outcome
from toolcell.store.database import upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.liveness import Liveness
from toolcell.store.tables import approvals

_GRACE_MS = 120_000  # for starting a cell and recording the end, beyond the queue and the timeout
_LARGE = ("request", "arguments")  # the gate needs only their digests
REQUEST_CHANGED = (
    "Nothing was sent: the call or its write request differs from the one shown before. "
    "A tool must build the same request each time, with no clock or random id."
)


class Gate:
    def __init__(self, record: RecordWriter, policy: Policy, liveness: Liveness) -> None:
        self._record = record
        self._policy = policy
        self._liveness = liveness
        self._attended: set[str] = set()

    def recall(self, keyed: KeyedRequest) -> EncodedReply | None:
        """The stored reply, if this request has run. Raises if its key is otherwise spent."""
        with self._record.database.read() as connection:
            row = _by_key(connection, keyed)
            return None if row is None else self._stored_reply(connection, row, keyed)

    def check_not_waiting(self, action: Action) -> None:
        """Spares a tool from running again only to find the request that is already pending."""
        with self._record.database.read() as connection:
            row = _by_key(connection, action.keyed)
        pending = row is not None and row.state == "pending"
        if row and pending and row.action_digest == replace(action, request=row.outgoing).digest:
            raise _approval_required(action, row.id)

    def claim(self, action: Action, call_id: str) -> str:
        """Claim the key, use up the approval and record the intent, in one synced transaction.

        Returns the approval's id. Asks for an approval, and raises, if there is none yet.
        """
        _ = action.stored_size  # and its digests: slow for a large action, so not under the lock
        with self._record.transaction() as transaction:
            earlier = _by_key(transaction.connection, action.keyed) if action.request else None
            row = self._approval_for(transaction, action)
            if row.state == "approved":
                return self._use(transaction, row, action, call_id)
        error = _approval_required(action, row.id)
        if earlier and earlier.id != row.id:
            error.details["replaces"] = earlier.id
            error.message += f" {REQUEST_CHANGED}"
        raise error

    def finish(
        self,
        connection: Connection,
        approval_id: str,
        call_id: str,
        reply: EncodedReply | None,
        response_status: int | None,
    ) -> None:
        """Keep the reply (None: unknown), unless an admin has settled the call in the meantime."""
        ended = reply and {"state": "done", "status": reply.status, "reply": reply.body}
        connection.execute(
            update(approvals)
            .filter_by(id=approval_id, call_id=call_id)
            .where(approvals.c.state.in_(("running", "unknown")))
            .values((ended or {"state": "unknown"}) | {"response_status": response_status})
        )

    def give_back(self, approval_id: str) -> None:
        """The call never started, so its approval may be used after all."""
        with self._record.database.write(synced=True) as connection:
            move(connection, approval_id, "running", "approved", expires_at=self._expiry())

    def outcome_of(
        self, connection: Connection, workspace: str, call_id: str
    ) -> EncodedReply | ToolcellError | None:
        """What became of the write of a call whose process is gone. None if it claimed none."""
        query = select(*approvals.c["id", "status", "reply"]).filter_by(
            workspace=workspace, call_id=call_id
        )
        claimed = approvals.c.state.in_(("running", "unknown", "done"))
        if (row := connection.execute(query.where(claimed)).first()) is None:
            return None
        return outcome_unknown(row.id) if row.reply is None else EncodedReply(row.status, row.reply)

    @contextmanager
    def attending(self, call_id: str) -> Iterator[None]:
        """Outside this block, a claim for the call counts as abandoned."""
        self._attended.add(call_id)
        try:
            yield
        finally:
            self._attended.discard(call_id)

    def state_of(self, connection: Connection, row: Row[Any]) -> ApprovalState:
        """The stored state, corrected for the clock and for processes that have died."""
        state: ApprovalState = row.state
        overdue = row.expires_at <= now_ms()
        if state in ("pending", "approved") and overdue:
            return "expired"
        if state != "running":
            return state
        if row.process == self._liveness.process:
            attended = row.call_id in self._attended
        else:
            attended = not overdue and self._liveness.is_alive(connection, row.process)
        if attended:
            return "running"
        # It may have ended well since the row was read; the caller's next look will show that.
        latest = connection.scalar(select(approvals.c.state).filter_by(id=row.id))
        return "unknown" if latest in ("running", "unknown") else "running"

    def sweep(self) -> None:
        """Store those corrections, so that lists by state are right."""
        columns = approvals.c[
            "id",
            "workspace",
            "actor",
            "tool",
            "version_id",
            "state",
            "expires_at",
            "process",
            "call_id",
        ]
        overdue = approvals.c.state.in_(("pending", "approved")) & (
            approvals.c.expires_at <= now_ms()
        )
        with self._record.database.read() as connection:
            query = select(*columns).where(overdue | (approvals.c.state == "running"))
            rows = connection.execute(query).all()
            stale = [(r, now) for r in rows if (now := self.state_of(connection, r)) != r.state]
        for row, state in stale:
            with self._record.transaction() as transaction:
                if move(transaction.connection, row.id, row.state, state):
                    detail = {"approval": row.id, "state": state}
                    transaction.add(Entry("approval", row.workspace, "gate", detail, row.tool))
                    if state == "unknown":
                        _record_lost_call(transaction, row)

    def _stored_reply(
        self, connection: Connection, row: Row[Any], keyed: KeyedRequest
    ) -> EncodedReply | None:
        if row.request_digest != keyed.digest:
            raise ToolcellError(
                "idempotency_conflict", "This Idempotency-Key was used for a different request."
            )
        details = {"approval_id": row.id}
        match self.state_of(connection, row):
            case "done" if row.reply is None:
                message = "This request has already run, and retention has dropped its reply."
                raise ToolcellError("idempotency_conflict", message, details)
            case "done":
                return EncodedReply(row.status, row.reply)
            case "running":
                raise in_progress(row.id)
            case "unknown":
                raise outcome_unknown(row.id)
            case "denied":
                message = f"The approver denied this call: {row.reason or 'no reason given'}"
                raise ToolcellError("approval_denied", message, details | {"reason": row.reason})
            case "expired":
                message = "The approval expired and nothing ran. Ask again with a new key."
                raise ToolcellError("approval_expired", message, details)
        return None

    def _approval_for(self, transaction: Transaction, action: Action) -> Row[Any]:
        connection, keyed = transaction.connection, action.keyed
        replaced = None
        while True:  # goes round again only after a change, here or on another replica
            row = _by_key(connection, keyed)
            if row is None:
                self._ask(transaction, action)
            elif self._stored_reply(connection, row, keyed):  # a repeat has run since `recall`
                raise in_progress(row.id)
            elif row.action_digest == action.digest:
                if replaced:
                    move(connection, replaced, "expired", "expired", replaced_by=row.id)
                return row
            else:  # the code, a bound value or the write request is not what the approver saw
                if move(connection, row.id, row.state, "expired", key=None):
                    replaced = row.id
                    transaction.add(_entry("approval", action, approval=row.id, state="replaced"))

    def _ask(self, transaction: Transaction, action: Action) -> None:
        keyed, version, caller = action.keyed, action.version, action.keyed.caller
        inner = action.inner_arguments
        transaction.quotas.check_disk(action.stored_size)
        row: dict[str, Any] = {
            "id": new_id("apr"),
            "workspace": caller.workspace,
            "actor": caller.actor,
            "key": keyed.key,
            "tool": version.name,
            "version_id": version.id,
            "mode": action.mode,
            "state": "pending",
            "request_digest": keyed.digest,
            "action_digest": action.digest,
            "created_at": now_ms(),
            "expires_at": self._expiry(),
            "request": keyed.request,
            "arguments": action.arguments if inner is None else inner,
            "outgoing": action.request,
        }
        if upsert(transaction.connection, approvals, row):
            keep_inputs(transaction.connection, row["id"], keyed.request.get("refs", {}))
            owners = pending_askers(caller.workspace)
            transaction.quotas.check_count(
                transaction.connection, "pending_approvals", caller, owners
            )
            entry = _entry("approval", action, approval=row["id"], state="pending")
            entry.kept_beside = action.stored_size
            transaction.add(entry)

    def _use(self, transaction: Transaction, row: Row[Any], action: Action, call_id: str) -> str:
        # A long job waits in up to three queues.
        longest = 3 * self._policy.pool.queue_seconds * 1000 + action.version.contract.timeout_ms
        claim = {
            "call_id": call_id,
            "process": self._liveness.process,
            "expires_at": now_ms() + longest + _GRACE_MS,
        }
        if not move(transaction.connection, row.id, "approved", "running", **claim):
            raise in_progress(row.id)
        transaction.add(_entry("intent", action, approval=row.id, call=call_id))
        return str(row.id)

    def _expiry(self) -> int:
        return now_ms() + self._policy.approvals.expire_seconds * 1000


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


def _record_lost_call(transaction: Transaction, row: Row[Any]) -> None:
    """The entry of a write whose process died, or lost the database, before it could record it."""
    if not entry_rows(transaction.connection, [row.call_id]):
        entry = Entry(
            "call", row.workspace, row.actor, {"approval": row.id}, row.tool, row.version_id
        )
        entry.id = row.call_id
        note_outcome(entry, Outcome(), outcome_unknown(row.id))
        transaction.add(entry)


def _approval_required(action: Action, approval_id: str) -> ToolcellError:
    return ToolcellError(
        "approval_required",
        f"This {action.mode} call waits for approval. Once it is approved, send the same "
        "request with the same key, or resume it by the approval's id.",
        {"approval_id": approval_id},
    )


def in_progress(approval_id: str) -> ToolcellError:
    message = "This request is running now. Ask again for its reply."
    return ToolcellError("in_progress", message, {"approval_id": approval_id})


def outcome_unknown(approval_id: str) -> ToolcellError:
    return ToolcellError(
        "outcome_unknown",
        "The call was dispatched but did not report back, so its effect may or may not have "
        "happened. It will not be retried; an admin must settle it.",
        {"approval_id": approval_id},
    )


def _by_key(connection: Connection, keyed: KeyedRequest) -> Row[Any] | None:
    caller = keyed.caller
    key = {"workspace": caller.workspace, "actor": caller.actor, "key": keyed.key}
    columns = (column for column in approvals.c if column.name not in _LARGE)
    return connection.execute(select(*columns).filter_by(**key)).first()


def _entry(kind: EntryKind, action: Action, **detail: Any) -> Entry:
    caller, version = action.keyed.caller, action.version
    detail |= {"action": action.digest, "digest": version.digest}
    return Entry(kind, caller.workspace, caller.actor, detail, version.name, version.id)
