"""Effects: the writes that leave toolcell. Only this module decides whether one happened.

    proposed ── claimed ── in_doubt ── answered
                   └── given_back ──┘ (only if it is certain that nothing left)

An effect is in doubt from just before its dispatch until the other side answers. So whatever cuts
a dispatch short (a timeout, a crash, a fault in this code) leaves an unknown outcome.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

from sqlalchemy import Connection

from toolcell.connections.transport import NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate, outcome_unknown
from toolcell.gate.types import Action
from toolcell.models import EncodedReply
from toolcell.runners.job import NEVER_STARTED, Outcome, Traits

State = Literal["proposed", "claimed", "given_back", "in_doubt", "answered"]


class Effect:
    """One write. It has a method for each way in which a write can leave."""

    def __init__(self, gate: Gate, action: Action, call_id: str) -> None:
        self.action = action
        self.state: State = "proposed"
        self.approval_id = ""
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
                self.state = "answered"
            else:
                await self._give_back()
            raise
        self.state = "answered"
        return response

    def finish(self, connection: Connection, reply: EncodedReply) -> None:
        """Keep the reply for repeats, in the transaction that records the call."""
        known = None if self.state == "in_doubt" else reply
        self._gate.finish(connection, self.approval_id, self._call_id, known)

    async def _give_back(self) -> None:
        await asyncio.to_thread(self._gate.give_back, self.approval_id)
        self.state = "given_back"


class Effects:
    """The effects of one call. It can have none until the pipeline calls `allow`."""

    def __init__(self, gate: Gate, call_id: str) -> None:
        self._gate = gate
        self._call_id = call_id
        self._all: list[Effect] = []
        self.action: Action | None = None

    def allow(self, action: Action) -> None:
        self.action = action

    def propose(self, request: dict[str, Any] | None = None) -> Effect:
        """The call as a whole, or one `request` that it makes through a connection."""
        assert self.action is not None
        if self.claimed:
            message = "One approval permits one write request. The second was not sent."
            raise ToolcellError("forbidden", message)
        effect = Effect(self._gate, replace(self.action, request=request), self._call_id)
        self._all.append(effect)
        return effect

    async def check_not_waiting(self) -> None:
        assert self.action is not None
        await asyncio.to_thread(self._gate.check_not_waiting, self.action)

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
        if any(each.state == "answered" and each.action.request for each in self._all):
            # Or the caller might ask for it again under a new key.
            message = f"{error.message} The approved write request had already been sent."
            details = error.details | {"write_sent": True}
            return ToolcellError(error.code, message, details, status=error.status, retryable=False)
        return error
