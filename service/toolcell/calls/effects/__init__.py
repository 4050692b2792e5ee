"""The effects of a call: the writes that it and its inner calls make.

However deep the inner call that makes it, an effect is a step of the outermost call's plan: it is
approved under that call's key, and that call's reply is the one that repeats get. Effects leave one
at a time, so at most one is ever in doubt.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from toolcell.calls.effects.effect import Effect, Send
from toolcell.calls.effects.shared import Shared
from toolcell.connections.transport import NoResponse
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate
from toolcell.gate.plan import Plan
from toolcell.gate.repeats import Repeats
from toolcell.gate.replay_log import Logged, request_digest
from toolcell.gate.types import Action, Step
from toolcell.models import EncodedReply
from toolcell.provenance import labels
from toolcell.runners.job import Outcome, Traits
from toolcell.schema import cpu_limit
from toolcell.tools.contract import MODES, Mode
from toolcell.tools.version import Version


def key_required(what: str) -> ToolcellError:
    message = f"{what}, so it needs an Idempotency-Key header."
    return ToolcellError("idempotency_key_required", message)


class Effects:
    """The effects of one call and of its inner calls. It has none until it is allowed to write."""

    _mode: Mode = "read_only"
    _names: Sequence[str] = ()  # of the tools from the outermost call down to this one
    _inner_call: Mapping[str, Any] = {}  # as an approver is shown it
    _arguments: list[dict[str, Any]] | None = None
    scope = ""  # which run of jailed code this is, among those of the outermost call
    own: Effect | None = None  # if the call as a whole is a write

    def __init__(self, gate: Gate, call_id: str, outer: "Effects | None" = None) -> None:
        self._gate, self._call_id, self._outer = gate, call_id, outer
        self._shared: Shared = outer._shared if outer else Shared()
        self.fluid: list[dict[str, Any]] = []  # in its slots; each step beneath it shows them
        self._inner_counts: dict[str, int] = {}

    async def allow(self, action: Action | None) -> None:
        """None is for a call that has no key, and may turn out to need none."""
        self._mode = action.mode if action else "write"
        if action:
            self._names = [action.version.name]
            self._shared.plan = await Plan.open(self._gate, action, self._call_id)

    def allow_inner(self, version: Version, mode: Mode, arguments: list[dict[str, Any]]) -> None:
        """An inner call may write only if every call above it may."""
        assert self._outer is not None
        if not self._outer.may_write:
            message = (
                f"It is a {mode} tool, and the call that uses it is read_only. It did not run."
            )
            raise ToolcellError("forbidden", message)
        if mode != "read_only":  # a read gets here if it has a fluid target
            self._mode = max(self._outer._mode, mode, key=MODES.index)
        self._names, self._arguments = [*self._outer._names, version.name], arguments
        self._inner_call = {
            "tool": version.name,
            "tool_digest": version.digest,
            "tool_runner": version.runner,
            "called_by": self._outer._names,
        }

    @property
    def may_write(self) -> bool:
        return self._mode != "read_only"

    @property
    def plan(self) -> Plan | None:
        """None unless this call may write, and has a key."""
        return None if self._mode == "read_only" else self._shared.plan

    @property
    def planning(self) -> bool:
        """Whether this pass has met a write that is not approved, so that its output is void."""
        return bool(self._shared.plan and self._shared.plan.new_steps)

    async def example(self, step: Step) -> Logged | None:
        """The real response to a write like this one, which makes the best stand-in."""
        assert self._shared.plan is not None
        return await self._shared.plan.log.example(self._kind_of(step))

    def _kind_of(self, step: Step) -> str:
        """With the calls above it, so that no code is shown a response that other code got."""
        return " ".join([*self._names, step.effect])

    def repeats(self) -> Repeats | None:
        """For jailed code that later passes will run again, and not replay."""
        plan = self._shared.plan
        if plan is None or (self._outer and not self.scope):
            return None
        follows_a_write = plan.new_steps or plan.sent_now or plan.log.replayed_writes
        return Repeats(plan, self.scope) if self.may_write or follows_a_write else None

    def scope_of_inner(self, request: str) -> str:
        """Names an inner call alike in every pass."""
        count = self._inner_counts[request] = self._inner_counts.get(request, 0) + 1
        return request_digest([self.scope, request, count])

    async def run_tool(
        self, step: Step, run: Callable[[], Awaitable[Outcome]], traits: Traits
    ) -> None:
        """The call as a whole is the write. For an inner call, `end_inner` must follow."""
        self.own = effect = await self._take_turn(step)
        try:
            if not await effect.claim():
                raise await self.wait_for_approver()
            await effect.run_tool(run, traits)
        except ToolcellError as error:
            if effect.state in ("proposed", "given_back"):
                self.end(error)
            raise

    async def have_endorsed(self, step: Step) -> bool:
        """For jailed code with fluid targets that no write shows: a step that sends nothing."""
        effect = await self._take_turn(step)
        try:
            if await effect.claim():
                nothing = Logged({"unusable": True}, b"", labels.FLUID)  # as a stand-in
                await effect.keep_answer(step.digest, nothing)
            return effect.state == "answered"
        except ToolcellError as error:
            self.end(error)
            raise
        finally:
            self._shared.end_turn(effect)

    async def wait_for_approver(self) -> ToolcellError:
        """How a call ends that is itself a step, and was only planned."""
        assert self._shared.plan is not None
        if self._outer:
            return ToolcellError("approval_required", "This write was only planned.")
        return await self._shared.plan.ask()

    async def end_inner(self, request: str, response: Logged) -> None:
        """Keep the result of an inner call that was a write, and let the next write go."""
        assert self.own is not None
        try:
            if self.own.state == "answered":
                await self.own.keep_answer(request, response)
        finally:
            self._shared.end_turn(self.own)

    async def send_request(self, step: Step, request: str, send: Send) -> Logged | None:
        """A request through a connection is the write. None if it is only planned."""
        effect = await self._take_turn(step)
        try:
            return await effect.send_request(request, send)
        except ToolcellError as error:
            self.end(error)
            raise
        except NoResponse as error:
            if not error.sent:
                message = f"The write request got no response: {error}."
                self.end(ToolcellError("execution_failed", message, retryable=True))
            raise
        finally:
            self._shared.end_turn(effect)

    async def conclude(self, outcome: Outcome) -> None:
        """Once the outermost call's code has ended. If it planned any writes, ask for them."""
        if not self._outer:
            await self._shared.conclude(outcome)

    def end(self, error: ToolcellError) -> None:
        """End the outermost call with this error, whatever any code on the way up catches."""
        self._shared.end(error)

    def check_not_ended(self) -> None:
        if error := self._shared.ended_by:
            raise error

    async def wait_for_write(self) -> None:
        """Stopping a call while its write is on the way would leave an unknown outcome."""
        async with self._shared.one_at_a_time:
            pass

    @property
    def approval_id(self) -> str:
        """The approval that this call, or the write that it is, runs under. Empty if none."""
        plan = self._shared.plan
        under = not self._outer or (self.own and self.own.approved)
        return plan.approval_id if plan and under else ""

    @property
    def claimed(self) -> bool:
        """Whether any write has left, in this pass or an earlier one."""
        if self._outer:
            return bool(self.own and self.own.state in ("in_doubt", "answered"))
        return self._shared.any_has_left

    @property
    def under_way(self) -> bool:
        """Whether stopping the call now could lose what became of a write."""
        if self.own:
            return self.own.state not in ("planned", "given_back")
        return not self._outer and self._shared.one_at_a_time.locked()

    async def explain(self, error: ToolcellError) -> ToolcellError:
        """A failure, with what its caller must know about the writes before it."""
        if error.code == "invalid_output" and self.own and self.own.state == "answered":
            error.message += " The tool ran to its end, so its write was made. Do not repeat it."
        if not self._outer:
            return await self._shared.explain(error, self.own)
        return self._shared.unknown() if self.own and self._shared.in_doubt else error

    def finish(self, connection: Connection, reply: EncodedReply) -> None:
        """In the transaction that records the call."""
        if not self._outer:
            self._shared.finish(connection, reply, self.own)

    async def _take_turn(self, step: Step) -> Effect:
        """Code must not carry on as if a write had failed when it cannot be made at all."""
        assert self.may_write or self.fluid
        if self._shared.plan is None:
            self.end(key_required("This code reaches a write"))
        outgoing = {**(step.outgoing or {}), **self._inner_call}
        mode = max(step.mode, self._mode, key=MODES.index)
        step = replace(step, mode=mode, arguments=self._arguments, outgoing=outgoing or None)
        step.fluid_targets = [*self._fluid_from_the_top(), *step.fluid_targets]
        await cpu_limit.inline_or_thread(lambda: step.measured)
        return await self._shared.take_turn(step, self._call_id, self._kind_of(step))

    def _fluid_from_the_top(self) -> list[dict[str, Any]]:
        return [*self._outer._fluid_from_the_top(), *self.fluid] if self._outer else self.fluid
