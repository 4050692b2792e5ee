"""Calls that go on in the background."""

import math
import time
from typing import Any, Final, Literal

from msgspec import convert

from ._errors import StillRunning
from ._models import Reply, Running
from ._requester import OnProgress, route
from ._requests import LONG_POLL_SECONDS, Requests

_STREAM_SECONDS: Final = 3600  # a stream is never silent for long, so no proxy closes it


class BackgroundOperations(Requests):
    async def start_approved(self, approval_id: str) -> Running | Reply:
        """`resume`, in the background."""
        return await self._start(route("/approvals/{}/resume", approval_id))

    async def wait(
        self,
        call: str | Running | Reply,
        timeout: float | None = None,
        *,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """A background call's reply, or `StillRunning` after `timeout` seconds.

        Interrupting the wait leaves the call running.
        """
        if isinstance(call, Reply):
            return call
        path = route("/calls/{}/reply", call if isinstance(call, str) else call.call_id)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        longest = _STREAM_SECONDS if on_progress else LONG_POLL_SECONDS
        while True:
            wait = math.ceil(min(max(deadline - time.monotonic(), 0), longest))
            asked = await self._requester.ask("GET", path, wait=wait, on_progress=on_progress)
            if isinstance(answer := _running_or_reply(asked), Reply):
                return answer
            if time.monotonic() >= deadline:
                message = f"The call {answer.call_id} is still running."
                error = StillRunning.of("still_running", message, progress=asked["progress"])
                error.call_id = answer.call_id
                raise error

    async def cancel(self, call: str | Running | Reply) -> Literal["cancelled", "ended", "running"]:
        """`ended`: it ended in another way. `running`: a write is on its way, and left to end."""
        if isinstance(call, Reply):
            return "ended"
        path = route("/calls/{}/cancel", call if isinstance(call, str) else call.call_id)
        answer = await self._requester.ask("POST", path, repeatable=True)
        return answer["state"]  # type: ignore[no-any-return]

    async def _start(self, path: str, body: Any = None, key: str | None = None) -> Running | Reply:
        answer = await self._requester.ask(
            "POST", path, json=body, repeatable=True, key=key, wait=0
        )
        return _running_or_reply(answer)


def _running_or_reply(answer: dict[str, Any]) -> Running | Reply:
    if answer.get("state") == "running":
        return convert(answer, Running)
    return convert(answer, Reply)
