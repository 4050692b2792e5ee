"""The transactions of one pass: taking its approval, using up steps, asking anew, and finishing.

One pass at a time holds an approval, which is `running` meanwhile. Every claim checks that it still
does, so a pass that was taken for dead, or whose approval was denied, sends nothing more.
"""

from collections.abc import Sequence
from typing import Any, Final

from sqlalchemy import Connection, Row, update

from toolcell.audit.retention import keep_inputs
from toolcell.audit.writer import Entry, EntryKind, Transaction
from toolcell.errors import ToolcellError
from toolcell.gate import contents, earlier_passes, replay_log, rules, steps
from toolcell.gate.asking import approval_required, new_approval, within_session
from toolcell.gate.earlier_passes import ApprovedStep, Found
from toolcell.gate.gate import (
    Gate,
    by_key,
    in_progress,
    move,
    move_held,
    pending_askers,
    spent,
)
from toolcell.gate.replay_log import Logged
from toolcell.gate.types import Action, Step
from toolcell.models import EncodedReply
from toolcell.store.database import upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import approvals

_GRACE_MS: Final = 120_000  # for starting a cell and recording the end, beyond queue and timeout

NewLog = Sequence[tuple[str, Logged]]


class PlanRows:
    """Every method blocks."""

    def __init__(self, gate: Gate, action: Action, call_id: str) -> None:
        self._gate, self._record = gate, gate.record
        self._action, self._call_id = action, call_id
        self.plan_id = f"{new_id('plan')}.{gate.keys.generation}"  # names the key of its secrets
        self.approval: Row[Any] | None = None  # the one that has the key, as this pass found it
        self.held = False

    def open(self) -> Found:
        """Take the key's approval, if it is approved for this action. Raises if it is pending."""
        with self._record.database.read() as connection:
            if (row := by_key(connection, self._action.keyed)) is None:
                return Found()
            is_for_this = earlier_passes.is_for(connection, row, self._action)
            if is_for_this and self._gate.state_of(connection, row) == "pending":
                raise approval_required(connection, row)
        with self._record.transaction(synced=False) as transaction:
            state = self._gate.correct(transaction, row)
            if state == "approved" and is_for_this:
                self._take(transaction.connection, row)
        with self._record.database.read() as connection:
            now = by_key(connection, self._action.keyed)
            if now is None or now.id != row.id or state not in ("pending", "approved"):
                raise in_progress(row.id)  # a repeat has got further since `recall`
            self.approval, self.plan_id = now, now.plan_id
            return earlier_passes.find(connection, now, held=self.held)

    def approve_by_rule(self, step: Step) -> ApprovedStep | None:
        """If a rule covers it, add it to the approval that this pass holds, or to a new one."""
        action, caller = self._action, self._action.keyed.caller
        if step.kind is None or step.mode != "write" or step.fluid_targets:
            return None
        if self.held and self.approval and self.approval.call_digest is None:
            return None  # an approval from before there were plans has room for one step
        maker = caller if step.arguments is None else caller.as_code()
        with self._record.database.read() as connection:
            if not rules.any_covers(connection, maker, step.kind):
                return None
        size = step.measured.size + (0 if self.held else action.stored_size)
        self._record.quotas.check_disk(size)
        # The claim that follows is synced.
        with self._record.transaction(synced=False, bulk=size) as transaction:
            connection = transaction.connection
            if (rule := rules.use(connection, maker, step.kind)) is None:
                return None
            approval = (
                self._add_place(connection) if self.held else self._begin(transaction, step, rule)
            )
            steps.add(connection, self.plan_id, approval.id, [step], approval.step_count, rule)
            entry = self._entry("approval", approval, state="approved", step=approval.step_count)
            entry.actor = f"rule:{rule}"
            transaction.add(entry)
        self._record.quotas.add_recorded(caller.workspace, caller.actor, size)
        self.approval, self.held = approval, True
        return ApprovedStep(approval.step_count, step.digest, step.key)

    def claim(self, step: ApprovedStep, made_by: str, log: NewLog) -> None:
        """Use up a step and record the intent, in one synced transaction."""
        assert self.approval is not None
        approval_id = self.approval.id
        with self._record.transaction() as transaction:
            connection = transaction.connection
            self._lock_held(connection)
            sending = {"call_id": made_by, "sent_at": now_ms()}
            if not steps.move(connection, approval_id, step.number, "unsent", "sending", **sending):
                raise in_progress(approval_id)
            entry = self._entry("intent", self.approval, call=self._call_id, step=step.number)
            entry.detail["step_digest"] = step.digest
            entry.kept_beside = replay_log.add(connection, self.plan_id, log)
            transaction.add(entry)

    def note_answer(
        self, step: ApprovedStep, failed: bool, status: int | None, log: NewLog
    ) -> None:
        """Not synced: if it is lost, the step is in doubt, which is safe."""
        caller = self._action.keyed.caller
        with self._record.database.write() as connection:
            self.mark_sent(connection, step, failed, status)
            size = replay_log.add(connection, self.plan_id, log)
        self._record.quotas.add_recorded(caller.workspace, caller.actor, size)

    def mark_sent(
        self, connection: Connection, step: ApprovedStep, failed: bool, status: int | None
    ) -> None:
        assert self.approval is not None
        answer = {"outcome": "failed" if failed else "succeeded", "response_status": status}
        steps.move(connection, self.approval.id, step.number, "sending", "sent", **answer)

    def give_back(self, step: ApprovedStep) -> None:
        """It never left, so it may be used after all."""
        assert self.approval is not None
        with self._record.database.write(synced=True) as connection:
            unsent = {"call_id": None, "sent_at": None}
            steps.move(connection, self.approval.id, step.number, "sending", "unsent", **unsent)

    def ask(self, new: Sequence[Step], log: NewLog, stopped_by: str | None) -> ToolcellError:
        """Store a pending approval, in place of any earlier one. Returns the caller's error."""
        action, keyed, earlier = self._action, self._action.keyed, self.approval
        size = action.stored_size + sum(step.measured.size for step in new)
        self._record.quotas.check_disk(size + sum(each.size for _, each in log))
        row = self._new_approval(new)
        row["stopped_by"] = stopped_by
        with self._record.transaction(bulk=size) as transaction:
            connection = transaction.connection
            if earlier:
                self._replace(transaction, earlier, row["id"])
            if upsert(connection, approvals, row):
                contents.add_call(connection, row["id"], action)
                steps.add(connection, self.plan_id, row["id"], new)
                keep_inputs(connection, row["id"], keyed.request.get("refs", {}))
                owners = pending_askers(keyed.caller.workspace)
                transaction.quotas.check_count(
                    connection, "pending_approvals", keyed.caller, owners
                )
            asked = by_key(connection, keyed)
            assert asked is not None
            if asked.id == row["id"]:
                entry = self._entry("approval", asked, state="pending", steps=len(new))
                entry.kept_beside = size + replay_log.add(connection, self.plan_id, log)
                transaction.add(entry)
            elif self._gate.stored_reply(connection, asked, keyed) or (
                (asked.state, asked.call_digest) != ("pending", action.digest)
            ):
                raise in_progress(asked.id)  # a repeat asked first, and has got further
            error = approval_required(connection, asked, earlier)
        self.approval, self.held = None, False
        return error

    def finish(self, connection: Connection, reply: EncodedReply | None) -> None:
        """Keep the final reply (None: unknown), unless an admin has settled the call meanwhile."""
        assert self.approval is not None
        ended: dict[str, Any] = {"state": "unknown"}
        if reply:
            ended = {"state": "done", "status": reply.status, "reply": reply.body}
        if self._change(connection, call_id=self._call_id, **ended) and reply:
            replay_log.drop(connection, [self.plan_id])

    def release(self, connection: Connection) -> None:
        """Its unused steps stay approved."""
        assert self.approval is not None
        expiry = self._gate.expiry_of(connection, self.approval)
        expiry = within_session(self._action.keyed.caller, expiry)
        move_held(connection, self.approval.id, self._call_id, state="approved", expires_at=expiry)

    def sent(self) -> list[dict[str, Any]]:
        with self._record.database.read() as connection:
            return steps.sent(connection, self.plan_id)

    def _add_place(self, connection: Connection) -> Row[Any]:
        """Count one more step in the approval that this pass holds."""
        assert self.approval is not None
        count = self.approval.step_count + 1
        if not move_held(connection, self.approval.id, self._call_id, step_count=count):
            raise self._taken_away(connection)
        approval = by_key(connection, self._action.keyed)
        assert approval is not None
        return approval

    def _begin(self, transaction: Transaction, step: Step, rule: str) -> Row[Any]:
        """Take the key with an approval that a rule has given, and that this pass holds."""
        connection, keyed = transaction.connection, self._action.keyed
        row = self._new_approval([step]) | self._holder()
        row |= {"state": "running", "decided_by": f"rule:{rule}", "decided_at": now_ms()}
        if self.approval:
            self._replace(transaction, self.approval, row["id"])
        is_ours = upsert(connection, approvals, row)
        approval = by_key(connection, keyed)
        assert approval is not None
        if not is_ours:  # a repeat got there first
            raise in_progress(approval.id)
        contents.add_call(connection, approval.id, self._action)
        keep_inputs(connection, approval.id, keyed.request.get("refs", {}))
        return approval

    def _holder(self) -> dict[str, Any]:
        # A long job waits in up to three queues.
        queues = 3 * self._gate.policy.pool.queue_seconds * 1000
        until = now_ms() + queues + self._action.version.contract.timeout_ms + _GRACE_MS
        return {"call_id": self._call_id, "process": self._gate.process, "expires_at": until}

    def _take(self, connection: Connection, row: Row[Any]) -> None:
        if not move(connection, row.id, "approved", "running", **self._holder()):
            raise in_progress(row.id)
        self.held = True

    def _lock_held(self, connection: Connection) -> None:
        assert self.approval is not None
        if not move_held(connection, self.approval.id, self._call_id, state="running"):
            raise self._taken_away(connection)

    def _taken_away(self, connection: Connection) -> ToolcellError:
        row = by_key(connection, self._action.keyed)
        assert row is not None
        return spent(row, row.state) if row.state == "denied" else in_progress(row.id)

    def _change(self, connection: Connection, **changes: Any) -> bool:
        """End the approval that this pass found, unless someone else has used or answered it."""
        assert self.approval is not None
        change = update(approvals).filter_by(id=self.approval.id)
        if self.held:
            change = change.filter_by(call_id=self._call_id)
        states = ("running", "unknown") if self.held else ("pending", "approved")
        change = change.where(approvals.c.state.in_(states))
        changes["response_status"] = steps.response_status(connection, self.approval.id)
        return connection.execute(change.values(changes)).rowcount == 1

    def _replace(self, transaction: Transaction, earlier: Row[Any], new_id: str) -> None:
        connection = transaction.connection
        state = "done" if "sent" in steps.states(connection, earlier.id) else "expired"
        if not self._change(connection, state=state, key=None, replaced_by=new_id):
            raise self._taken_away(connection)
        transaction.add(self._entry("approval", earlier, state="replaced"))

    def _new_approval(self, new: Sequence[Step]) -> dict[str, Any]:
        seconds = self._gate.policy.approvals.expire_seconds
        return new_approval(self._action, self.plan_id, self._call_id, new, seconds)

    def _entry(self, kind: EntryKind, approval: Row[Any], **detail: Any) -> Entry:
        caller, version = self._action.keyed.caller, self._action.version
        detail |= {"approval": approval.id, "action": approval.action_digest}
        detail["digest"] = version.digest
        return Entry(kind, caller.workspace, caller.actor, detail, version.name, version.id)
