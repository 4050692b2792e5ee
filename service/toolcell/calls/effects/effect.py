"""One write that leaves toolcell. Only this module decides whether it happened.

    proposed ── claimed ── in_doubt ── answered
        │          └── given_back ──┘ (only if it is certain that nothing left)
        └── planned (the code gets a stand-in, and the call will ask for an approval)

An effect is in doubt from just before its dispatch until the other side's answer is stored. So
whatever cuts a dispatch short (a timeout, a crash, a fault in this code) leaves an unknown outcome.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final, Literal, TypeVar

import msgspec

from toolcell.connections.transport import NoResponse
from toolcell.errors import ToolcellError
from toolcell.gate.earlier_passes import ApprovedStep
from toolcell.gate.plan import Plan
from toolcell.gate.replay_log import Logged
from toolcell.gate.types import Step
from toolcell.provenance import labels
from toolcell.runners.job import NEVER_STARTED, Outcome, Traits

T = TypeVar("T")
State = Literal["proposed", "planned", "claimed", "given_back", "in_doubt", "answered"]
Send = Callable[[str], Awaitable[Logged]]  # takes the Idempotency-Key to pass on

_GRACE_SECONDS: Final = 3  # for a request that is on its way when its code is stopped


class Effect:
    """`request`, in its methods, is what the replay log knows the write by."""

    def __init__(self, plan: Plan, step: Step, call_id: str, kind: str) -> None:
        self.step = step
        self.state: State = "proposed"
        self.approved: ApprovedStep | None = None
        self._plan, self._call_id = plan, call_id
        self._kind = kind  # its response stands in for later writes of the same kind

    async def claim(self) -> bool:
        """Use up the step that approves it. False if there is none, and it is only planned."""
        self.approved = await self._plan.judge(self.step, self._call_id)
        self.state = "claimed" if self.approved else "planned"
        self._plan.sent_now += bool(self.approved)
        return bool(self.approved)

    async def run_tool(self, run: Callable[[], Awaitable[Outcome]], traits: Traits) -> None:
        """Once it is claimed."""
        if traits.acts_at_once:
            self.state = "in_doubt"
        try:
            outcome = await run()
        except ToolcellError as error:
            if error.code in NEVER_STARTED or not traits.acts_at_once:
                await self._give_back()
            raise
        if outcome.finished or not traits.acts_at_once:
            self.state = "answered"

    async def send_request(self, request: str, send: Send) -> Logged | None:
        """Claim it and send it. None if it is only planned."""
        return await self._to_its_end(self._send(request, send))

    async def keep_answer(self, request: str, response: Logged) -> None:
        await self._to_its_end(self._note_answer(request, response))

    async def _send(self, request: str, send: Send) -> Logged | None:
        if not await self.claim():
            return None
        assert self.approved is not None and self.approved.key is not None
        self.state = "in_doubt"
        try:
            response = await send(self.approved.key)
        except NoResponse as error:
            if not error.sent:
                await self._give_back()
            raise
        except ToolcellError as error:
            if "status" in error.details:  # a response came, but cannot be used
                head = {"status": error.details["status"], "unusable": error.to_json()}
                await self._note_answer(request, Logged(head, b"", labels.FLUID))
            else:
                await self._give_back()
            raise
        await self._note_answer(request, response)
        return response

    async def _note_answer(self, request: str, response: Logged) -> None:
        assert self.approved is not None
        self.state = "in_doubt"
        status = response.head.get("status")
        failed = "error" in response.head or (status or 0) >= 400
        if not (failed or "unusable" in response.head):
            response = msgspec.structs.replace(response, effect=self._kind)
        elif failed or status:  # it may have taken effect, but its response stands in for none
            response = msgspec.structs.replace(response, effect=f"(failed) {self._kind}")
        failed &= response.head.get("error", {}).get("code") != "invalid_output"  # it did its work
        await self._plan.note_answer(self.approved, request, response, failed, status)
        self.state = "answered"

    async def _give_back(self) -> None:
        assert self.approved is not None
        await asyncio.to_thread(self._plan.rows.give_back, self.approved)
        self.state = "given_back"
        self._plan.sent_now -= 1

    async def _to_its_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Code that is stopped, as by its timeout, does not take its write down with it at once."""
        task = asyncio.ensure_future(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            while not (await asyncio.wait([task], timeout=_GRACE_SECONDS))[0]:
                if self.state == "in_doubt":
                    task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise
