"""What a call and its inner calls have in common: one plan, one write at a time, and one ending."""

import asyncio
from typing import Final

import msgspec
from sqlalchemy import Connection

from toolcell.calls.effects.effect import Effect
from toolcell.errors import ToolcellError
from toolcell.gate import steps
from toolcell.gate.gate import outcome_unknown
from toolcell.gate.plan import Plan
from toolcell.gate.types import Step
from toolcell.models import EncodedReply
from toolcell.runners.job import Outcome

# A stand-in can make code fail in these ways. After any other failure nothing is asked for.
_TRIPS: Final = ("execution_failed", "invalid_output", "timeout", "forbidden", "resource_limit")
_PLAN_LIMITS: Final = ("steps", "plan_mb", "inner_calls")


class Shared(msgspec.Struct):
    """`own`, in its methods, is the outermost call's effect if that call as a whole is a write."""

    plan: Plan | None = None
    one_at_a_time: asyncio.Lock = msgspec.field(default_factory=asyncio.Lock)
    current: Effect | None = None  # the latest; it has that lock until it has ended
    ended_by: ToolcellError | None = None
    resumable: bool = False  # the call has failed, and its unused steps stay approved

    @property
    def in_doubt(self) -> bool:
        return self.current is not None and self.current.state == "in_doubt"

    @property
    def any_has_left(self) -> bool:
        return bool(self.plan and (self.plan.sent_now or self.plan.sent_before))

    def end(self, error: ToolcellError) -> None:
        self.ended_by = self.ended_by or error

    async def take_turn(self, step: Step, call_id: str, kind: str) -> Effect:
        await self.one_at_a_time.acquire()
        if self.ended_by:
            self.one_at_a_time.release()
            raise self.ended_by
        assert self.plan is not None
        self.current = Effect(self.plan, step, call_id, kind)
        return self.current

    def end_turn(self, effect: Effect) -> None:
        if effect.state == "in_doubt":
            self.ended_by = self.unknown()
        elif effect.state == "proposed":
            self.end(ToolcellError("cancelled", "A write was stopped before it left."))
        self.one_at_a_time.release()

    def unknown(self) -> ToolcellError:
        assert self.plan is not None
        return outcome_unknown(self.plan.approval_id)

    async def conclude(self, outcome: Outcome) -> None:
        plan, error = self.plan, outcome.error
        if self.in_doubt and not error:
            raise self.unknown()
        if plan is None or not plan.new_steps:
            return
        outcome.logs, outcome.warnings = "", []  # they may tell of writes that were never sent
        if error and (error.code not in _TRIPS or error.details.get("limit") in _PLAN_LIMITS):
            raise error
        if effect := plan.may_duplicate():
            # Code that a limit cut short may only have had no time to repeat that write.
            if error and error.code in ("timeout", "resource_limit"):
                raise error
            raise plan.diverge(effect)
        asking = await plan.ask(error.message if error else None)
        # Only in this reply, since a repeat's would lack the labels of what was read. And not if it
        # might quote what was read at a target that nobody has endorsed.
        if error and not any(step.fluid_targets for step in plan.new_steps):
            asking.details["stopped_by"] = error.message
        raise asking

    async def explain(self, error: ToolcellError, own: Effect | None) -> ToolcellError:
        plan = self.plan
        if self.in_doubt:
            error = self.unknown()
        if plan is None or plan.rows.approval is None:
            return error
        never_left = self.current is not None and self.current.state == "given_back"
        cut_short = error.code == "timeout" and plan.unused_steps > 0
        may_pass = error.retryable or error.code == "quota_exceeded" or never_left or cut_short
        is_final = self.in_doubt or plan.has_diverged
        self.resumable = not is_final and (not plan.sent_now or (may_pass and not own))
        retryable = error.retryable or plan.sent_now > 0
        if self.any_has_left and (self.in_doubt or not own):
            error = steps.with_sent(error, await asyncio.to_thread(plan.rows.sent))
        if self.resumable and (retryable or never_left):
            return steps.resumable(error, plan.approval_id, retryable=retryable)
        return error

    def finish(self, connection: Connection, reply: EncodedReply, own: Effect | None) -> None:
        plan = self.plan
        if plan is None or plan.rows.approval is None:
            return None
        if self.resumable:
            return plan.rows.release(connection)
        if own and own.approved and not self.in_doubt:
            failed = reply.status >= 400 and reply.json()["error"]["code"] != "invalid_output"
            plan.rows.mark_sent(connection, own.approved, failed, None)
        return plan.rows.finish(connection, None if self.in_doubt else reply)
