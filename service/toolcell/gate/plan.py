"""One pass of a call that may write: which of its writes are sent, and which only planned.

A pass sends approved steps, and writes that a rule covers, until it meets any other write. From
there on it only plans: every write becomes a step of the next approval. Safety rests on `judge`,
never on the code's honesty.
"""

import asyncio
from collections import Counter, defaultdict, deque
from functools import partial
from typing import Any, Final

from toolcell import admission, jsontext
from toolcell.admission.lanes import current
from toolcell.errors import ToolcellError
from toolcell.gate.circling import Circling
from toolcell.gate.earlier_passes import ApprovedStep, Found
from toolcell.gate.gate import Gate
from toolcell.gate.plan_rows import PlanRows
from toolcell.gate.replay_log import Logged, ReplayLog
from toolcell.gate.steps import describe_failures, identity
from toolcell.gate.types import Action, Step
from toolcell.policy import MB

# Of a plan's bytes, how many the log may hold when it takes one more read, or more clock readings.
_READS_SHARE: Final = 1 / 4
_READINGS_SHARE: Final = 1 / 2
_DROPPED: Final = (
    "{} of the approved writes were not sent, since the code did not make them this time."
)


class Plan:
    def __init__(self, gate: Gate, action: Action, rows: PlanRows, found: Found) -> None:
        self.action, self.rows = action, rows
        workspace = action.keyed.caller.workspace
        self.log = ReplayLog(gate.record.database, workspace, rows.plan_id, found.log_index)
        self.approval_id: str = rows.approval.id if rows.approval else ""  # that it runs under
        self.new_steps: list[Step] = []  # for the next approval
        self._circling = Circling(self.new_steps)
        self.sent_before = len(found.sent_digests)  # by earlier passes
        self.is_resumed = rows.approval is not None
        self.sent_now = 0  # by this one
        self._any_failed = found.any_failed  # of the writes that any pass sent
        self.has_diverged = False  # from the earlier ones, so that the call cannot go on
        self._gate, self._limits = gate, gate.policy.approvals
        self._approved: dict[str, deque[ApprovedStep]] = defaultdict(deque)
        for step in found.approved:
            self._approved[step.digest].append(step)
        self._made = Counter(found.sent_digests)  # sent or planned, by digest
        self._endorsed = found.endorsed
        self._keys_sent: set[str | None] = set()  # by this pass
        self._steps_size = 0
        self._not_logged: set[str] = set()  # requests
        self._ticket = current.get()  # the whole call's, which outlasts each request

    @classmethod
    async def open(cls, gate: Gate, action: Action, call_id: str) -> "Plan":
        rows = PlanRows(gate, action, call_id)
        found = Found() if action.keyed.is_new else await asyncio.to_thread(rows.open)
        return cls(gate, action, rows, found)

    @property
    def unused_steps(self) -> int:
        return sum(map(len, self._approved.values()))

    async def warnings(self) -> list[str]:
        """For a call that succeeds, whose caller would take it that all its writes were made."""
        warnings = [_DROPPED.format(self.unused_steps)] if self.unused_steps else []
        if self._any_failed:
            describe = partial(describe_failures, plan_id=self.rows.plan_id)
            warnings += filter(None, [await self._gate.record.database.query(describe)])
        return warnings

    def secret(self, purpose: str) -> bytes:
        """The same in every pass of this call, and in no other call. It is stored nowhere."""
        plan_id = self.rows.plan_id
        generation = int(plan_id.partition(".")[2] or 0)
        return self._gate.keys.derive_for_plan(generation, f"{plan_id} {purpose}")

    async def judge(self, step: Step, made_by: str) -> ApprovedStep | None:
        """The approved step that this write has now used up, or None if it is only planned.

        Every write passes here, one at a time.
        """
        self._check_limits(step)
        if self.action.keyed.request["only_reference"]:  # so that no reply can quote its data
            step.summary = {}
        if step.connection:
            keyed = self.action.keyed
            facts = [keyed.key_to_pass_on, step.digest, self._made[step.digest]]
            if step.own_key:  # so that the API knows the write again in another call
                facts = [keyed.caller.workspace, keyed.caller.actor, step.own_key]
            step.key = jsontext.digest(jsontext.dumps(facts))[-32:]
        if not self.new_steps and (approved := self._approved_as(step)):
            await self._claim(step, approved, made_by)
            self._approved[step.digest].remove(approved)
            return approved
        if not self._take_memory(step.measured.size):
            raise admission.NoRoom
        self._steps_size += step.measured.size
        # It may be a write that was sent, in another form. Only the end of the pass can tell.
        may_be_ruled = not (self.new_steps or self.log.has_skipped(step.effect))
        if may_be_ruled and (ruled := await asyncio.to_thread(self.rows.approve_by_rule, step)):
            await self._claim(step, ruled, made_by)
            return ruled
        self.new_steps.append(step)
        self._made[step.digest] += 1
        return None

    def has_shown(self, fluid_targets: list[dict[str, Any]]) -> bool:
        """Whether each is in a step that was sent, and so endorsed, or that will be asked for."""
        planned = {identity(each) for step in self.new_steps for each in step.fluid_targets}
        return set(map(identity, fluid_targets)) <= self._endorsed | planned

    async def note_answer(
        self, step: ApprovedStep, request: str, response: Logged, failed: bool, status: int | None
    ) -> None:
        self._any_failed |= failed
        self.log.add(request, response)
        log = self.log.take_unsaved()
        await asyncio.to_thread(self.rows.note_answer, step, failed, status, log)

    def note_read(self, request: str, response: Logged, *, replayable: bool) -> None:
        """A call that only reads must not fail for its log, so what does not fit is read anew."""
        self._circling.note_read((request, bytes(response.body)))
        if not replayable:  # it came after a stand-in
            return
        if request not in self._not_logged and self._has_room(response, _READS_SHARE):
            self.log.add(request, response)
        else:  # nor any later response to it, which the next pass would get out of turn
            self._not_logged.add(request)

    def note_readings(self, request: str, readings: Logged) -> None:
        """They have room beyond that of reads, since a clock cannot be read anew."""
        if self._has_room(readings, _READINGS_SHARE):
            self.log.add_readings(request, readings)

    def may_duplicate(self) -> str | None:
        """A route or tool with new steps, of which this pass has skipped a write that was sent.

        Another UUID makes a write that was sent look new.
        """
        effects = dict.fromkeys(step.effect for step in self.new_steps)
        return next(filter(self.log.has_skipped, effects), None)

    def diverge(self, effect: str) -> ToolcellError:
        """End the call for good. Returns what its caller is told."""
        self.has_diverged = True
        message = (
            f"When it ran again, the code skipped a write to {effect} that it had sent, "
            "and made others that may duplicate it. Its input or its order has changed, "
            "so those were not sent. Make the rest in a new call."
        )
        return ToolcellError("execution_failed", message)

    async def ask(self, stopped_by: str | None = None) -> ToolcellError:
        """Ask for an approval of the new steps. Returns the caller's `approval_required`."""
        new, log = self._circling.worth_asking, self.log.take_unsaved()
        return await asyncio.to_thread(self.rows.ask, new, log, stopped_by)

    def _approved_as(self, step: Step) -> ApprovedStep | None:
        """A second try under the code's own key must not take another write's step and key."""
        equal = self._approved.get(step.digest, ())
        if step.own_key:
            same = next((each for each in equal if each.key == step.key), None)
            if same or step.key in self._keys_sent:
                return same
        return next(iter(equal), None)

    async def _claim(self, step: Step, approved: ApprovedStep, made_by: str) -> None:
        assert self.rows.approval is not None
        self.approval_id = self.rows.approval.id
        await asyncio.to_thread(self.rows.claim, approved, made_by, self.log.take_unsaved())
        self._made[step.digest] += 1
        self._keys_sent.add(step.key)
        self._endorsed.update(map(identity, step.fluid_targets))

    def _check_limits(self, step: Step) -> None:
        limits = self._limits
        if self._made.total() >= limits.steps:
            raise _too_large("steps", f"{limits.steps:,} writes")
        if self.log.size + self._steps_size + step.measured.size > limits.plan_mb * MB:
            raise _too_large("plan_mb", f"{limits.plan_mb} MB for its writes and their responses")

    def _has_room(self, new: Logged, share: float) -> bool:
        room = self._limits.plan_mb * MB * share - self.log.size
        return (size := new.size) <= room and self._take_memory(size)

    def _take_memory(self, size: int) -> bool:
        return self._ticket is None or self._ticket.take(2 * size)


def _too_large(limit: str, what: str) -> ToolcellError:
    message = f"The call passed its limit of {what}. Split the job into several calls."
    details: dict[str, Any] = {"limit": limit}
    return ToolcellError("resource_limit", message, details)
