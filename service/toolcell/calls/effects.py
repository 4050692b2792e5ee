"""One write or destructive call's way through the gate."""

import asyncio
from dataclasses import replace
from typing import Any

from toolcell import jsontext
from toolcell.calls.call import Call
from toolcell.errors import ToolcellError
from toolcell.gate.gate import Gate, in_progress
from toolcell.gate.types import Action, KeyedRequest, Reply
from toolcell.tools.contract import Mode


class Passage:
    def __init__(
        self,
        gate: Gate,
        call: Call,
        attempt: KeyedRequest | None,
        mode: Mode,
        arguments: list[dict[str, Any]],
    ) -> None:
        if attempt is None:
            message = f"This is a {mode} call, so it needs an Idempotency-Key header."
            raise ToolcellError("idempotency_key_required", message)
        self._gate = gate
        self._call = call
        self._action = Action(attempt, call.version, mode, arguments)

    @property
    def key_to_pass_on(self) -> str:
        """Not the caller's own key, which another caller of the same API may have chosen too."""
        attempt = self._action.attempt
        owned = [attempt.caller.workspace, attempt.caller.actor, attempt.key]
        return jsontext.digest(jsontext.dumps(owned))[-32:]

    async def check_not_waiting(self) -> None:
        await asyncio.to_thread(self._gate.check_not_waiting, self._action)

    async def enter(self, outgoing: dict[str, Any] | None = None) -> Reply | None:
        """Use up the approval, or return the reply that a concurrent repeat has earned."""
        action = replace(self._action, outgoing=outgoing)
        entered = await asyncio.to_thread(self._gate.enter, action, self._call.id)
        if isinstance(entered, Reply):
            return entered
        self._call.approval_id = entered
        return None

    async def enter_running(self, outgoing: dict[str, Any] | None) -> None:
        """The same for a tool that has already started, and whose own call must be recorded."""
        if await self.enter(outgoing):
            raise in_progress(None)

    async def give_back(self) -> None:
        """Nothing was dispatched after all."""
        if approval_id := self._call.approval_id:
            self._call.approval_id = None
            await asyncio.to_thread(self._gate.give_back, approval_id)
