"""Effects: the writes that leave toolcell. Only this module decides whether one happened.

    proposed ── claimed ── in_doubt ── answered
                   └── given_back ──┘ (only if it is certain that nothing left)

An effect is in doubt from just before its dispatch until the other side answers. So whatever cuts
a dispatch short (a timeout, a crash, a fault in this code) leaves an unknown outcome.

However deep the inner call that makes it, an effect belongs to the outermost call: it is approved
under that call's key, and that call's reply is the one that repeats get.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Literal

from sqlalchemy import Connection

from toolcell.connections.transport import NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate, outcome_unknown
from toolcell.gate.types import Action
from toolcell.models import EncodedReply
from toolcell.runners.job import NEVER_STARTED, Outcome, Traits
from toolcell.tools.contract import Mode
from toolcell.tools.version import Version

State = Literal["proposed", "claimed", "given_back", "in_doubt", "answered"]


class Effect:
    """One write. It has a method for each way in which a write can leave."""

    def __init__(self, gate: Gate, action: Action, call_id: str) -> None:
        self.action = action
        self.state: State = "proposed"
        self.approval_id = ""
        self._response_status: int | None = None
        self._gate = gate
        self._call_id = call_id

    async def claim(self) -> None:
        """Use up its approval. If there is none yet, ask for one and raise `approval_required`."""
        self.approval_id = await asyncio.to_thread(self._gate.claim, self.action, self._call_id)
        self.state = "claimed"

    async def run_tool(self, run: Callable[[], Awaitable[Outcome]], traits: Traits) -> Outcome:
        await self.claim()
        if traits.acts_at_once:
            self.state = "in_doubt"
        try:
            outcome = await run()
        except ToolcellError as error:
            if error.code in NEVER_STARTED or not traits.acts_at_once:
                await self._give_back()
            raise
        if traits.acts_at_once and outcome.finished:
            self.state = "answered"
        return outcome

    async def send_request(self, send: Callable[[], Awaitable[Response]]) -> Response:
        await self.claim()
        self.state = "in_doubt"
        try:
            response = await send()
        except NoResponse as error:
            if not error.sent:
                await self._give_back()
            raise
        except ToolcellError as error:
            if "status" in error.details:  # a response came, but cannot be used
                self.state, self._response_status = "answered", error.details["status"]
            else:
                await self._give_back()
            raise
        self.state, self._response_status = "answered", response.status
        return response

    def finish(self, connection: Connection, reply: EncodedReply) -> None:
        """Keep the reply for repeats, in the transaction that records the call."""
        known = None if self.state == "in_doubt" else reply
        self._gate.finish(connection, self.approval_id, self._call_id, known, self._response_status)

    async def _give_back(self) -> None:
        await asyncio.to_thread(self._gate.give_back, self.approval_id)
        self.state = "given_back"


def key_required(what: str) -> ToolcellError:
    message = f"{what}, so it needs an Idempotency-Key header."
    return ToolcellError("idempotency_key_required", message)


class Effects:
    """The effects of one call and of its inner calls. It has none until it is allowed to write."""

    def __init__(self, gate: Gate, call_id: str, outer: "Effects | None" = None) -> None:
        self._gate = gate
        self._call_id = call_id
        self._outer = outer
        self._all: list[Effect] = []
        self._one_at_a_time = asyncio.Lock()  # these two are used only in the outermost call
        self._ended_by: ToolcellError | None = None
        self._may_write = False
        self.action: Action | None = None

    def allow(self, action: Action | None) -> None:
        """None is for a call that has no key, and may turn out to need none."""
        self._may_write, self.action = True, action

    def allow_inner(self, version: Version, mode: Mode, arguments: list[dict[str, Any]]) -> None:
        """An inner call may write only if every call above it may."""
        assert self._outer is not None
        if not self._outer._may_write:
            message = (
                f"It is a {mode} tool, and the call that uses it is read_only. It did not run."
            )
            raise ToolcellError("forbidden", message)
        outer = self._outer.action
        self.allow(outer and outer.through(version, mode, arguments))

    async def run_tool(self, run: Callable[[], Awaitable[Outcome]], traits: Traits) -> Outcome:
        """The call as a whole is the write."""
        async with self._write(None) as effect:
            return await effect.run_tool(run, traits)

    async def send_request(
        self, shown: Callable[[str], dict[str, Any]], send: Callable[[], Awaitable[Response]]
    ) -> Response:
        """A request through a connection is the write. `shown` takes the key to pass on."""
        async with self._write(shown) as effect:
            return await effect.send_request(send)

    async def claim_unused(self) -> None:
        """A write call needs its approval even if it reached no write."""
        if not self.claimed:
            async with self._write(None) as effect:
                await effect.claim()

    async def check_not_waiting(self) -> None:
        assert self.action is not None
        await asyncio.to_thread(self._gate.check_not_waiting, self.action)

    def end(self, error: ToolcellError) -> None:
        """End the outermost call with this error, whatever any code on the way up catches."""
        outermost = self._chain[-1]
        outermost._ended_by = outermost._ended_by or error

    def check_not_ended(self) -> None:
        if error := self._chain[-1]._ended_by:
            raise error

    async def wait_for_write(self) -> None:
        """Stopping a call while its write is on the way would leave an unknown outcome."""
        async with self._chain[-1]._one_at_a_time:
            pass

    def finish(self, connection: Connection, reply: EncodedReply) -> None:
        """In the transaction that records the call."""
        for effect in () if self._outer else self.claimed:
            effect.finish(connection, reply)

    @property
    def _chain(self) -> list["Effects"]:
        """From this call up to the outermost."""
        return [self, *self._outer._chain] if self._outer else [self]

    @asynccontextmanager
    async def _write(self, shown: Callable[[str], dict[str, Any]] | None) -> AsyncIterator[Effect]:
        """Code must not carry on as if a write had failed when it only waits, or is in doubt."""
        async with self._chain[-1]._one_at_a_time:
            self.check_not_ended()
            effect = None
            try:
                yield (effect := self._propose(shown))
            except ToolcellError as error:
                self.end(error)
                raise
            except NoResponse as error:
                message = f"The write request got no response: {error}."
                self.end(ToolcellError("execution_failed", message, retryable=True))
                raise
            finally:
                if effect and effect.state == "in_doubt":
                    self.end(outcome_unknown(effect.approval_id))
                elif effect and effect.state == "proposed":
                    self.end(ToolcellError("cancelled", "A write was stopped before it left."))

    def _propose(self, shown: Callable[[str], dict[str, Any]] | None) -> Effect:
        assert self._may_write
        chain = self._chain
        if self.action is None:
            raise key_required("This code reaches a write")
        if chain[-1].claimed:
            message = "One approval permits one write request. The second was not sent."
            raise ToolcellError("forbidden", message)
        action = self.action
        if shown:
            request = shown(action.keyed.key_to_pass_on)
            action = replace(action, request=request | (action.request or {}))
        effect = Effect(self._gate, action, chain[-1]._call_id)
        for each in chain:
            each._all.append(effect)
        return effect

    @property
    def claimed(self) -> list[Effect]:
        """Those that have used up an approval."""
        return [each for each in self._all if each.state not in ("proposed", "given_back")]

    @property
    def under_way(self) -> bool:
        """Whether stopping the call now could lose what became of a write."""
        return any(
            each.state != "given_back" and not (each.state == "answered" and each.action.request)
            for each in self._all
        )

    def explain(self, error: ToolcellError) -> ToolcellError:
        """A failure, with what its caller must know about the writes before it."""
        for effect in self.claimed:
            if effect.state == "in_doubt":
                return outcome_unknown(effect.approval_id)
        sent = any(each.state == "answered" and each.action.request for each in self._all)
        if sent and not self._outer:
            # Or the caller might ask for it again under a new key.
            message = f"{error.message} The approved write request had already been sent."
            details = error.details | {"write_sent": True}
            return ToolcellError(error.code, message, details, status=error.status, retryable=False)
        return error
