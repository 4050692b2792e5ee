"""The calls that run in this process: moving one to the background, stopping one, and draining."""

import asyncio
import logging
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from toolcell import admission
from toolcell.audit.writer import RecordWriter
from toolcell.auth.tokens import Tokens
from toolcell.caller import Caller
from toolcell.calls.background_rows import BackgroundRows
from toolcell.calls.call import Call
from toolcell.calls.request import Running
from toolcell.errors import ToolcellError
from toolcell.models import EncodedReply
from toolcell.policy import Policy
from toolcell.runners.job import Stopper
from toolcell.runners.long_jobs import LONG_MS
from toolcell.tools.access import check_may_call
from toolcell.tools.catalog import Catalog

log = logging.getLogger("toolcell")

TICK_SECONDS: Final = 0.25
MOST_IN_BACKGROUND: Final = 32  # of one caller
_RECHECK_SECONDS: Final = 2  # between looks at a running call's token and code
_GENTLE_SECONDS: Final = 1

Task = asyncio.Task[EncodedReply]


@dataclass(slots=True)
class _Background:
    call_id: str  # as its caller knows it
    keeper: asyncio.Task[None]
    reported: int = 0  # the last progress in its row
    stop_at: float | None = None  # if its cell, which was asked to stop it, has not by then


class RunningCalls:
    def __init__(
        self,
        record: RecordWriter,
        policy: Policy,
        tokens: Tokens,
        catalog: Catalog,
        rows: BackgroundRows,
    ) -> None:
        self._quotas, self._tokens, self._rows = record.quotas, tokens, rows
        self._catalog, self._loop = catalog, asyncio.get_running_loop()
        self._drain_seconds = policy.pool.drain_seconds
        self._tasks: dict[Call, asyncio.Task[Any]] = {}
        self._background: dict[Call, _Background] = {}
        self._rechecked_at = 0.0
        self.drain_until: float | None = None  # set once the service is shutting down

    async def attend(
        self,
        call: Call,
        steps: Coroutine[Any, Any, EncodedReply],
        wait: float | None,
        *,
        writes: bool = False,
    ) -> EncodedReply:
        """The call's reply. After `wait` seconds it is a 202, and the call goes on.

        Cancelling this stops a read, but a write runs to its end.
        """
        if call.outer and call.runner.traits.acts_at_once:
            # Or code could cut a trusted write short at a moment of its choice, by timing out.
            writes = call.version.contract.strictest_mode != "read_only"
        if wait is None and not writes:  # the plain call needs no task of its own
            self._tasks[call] = asyncio.current_task(self._loop)  # type: ignore[assignment]
            try:
                return await steps
            finally:
                del self._tasks[call]
        if wait == 0 and self._is_full(call):
            steps.close()
            message = f"This caller already has {MOST_IN_BACKGROUND} calls in the background."
            raise ToolcellError("overloaded", message)
        call.stopper = None if wait is None else Stopper()
        self._tasks[call] = task = asyncio.create_task(steps)
        admission.keep_until_done(task)
        task.add_done_callback(lambda _: self._tasks.pop(call))
        try:
            if wait is not None and await _outlasts(call, task, wait) and await self._detach(call):
                running = Running(call_id=call.id, tool_name=call.version.name)
                return running.after(call.reports).encoded()
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            # A run or an inner call is a read until it has an approval to use.
            if not writes or call.outer or (call.run and not call.effects.approval_id):
                self._stop(call, ToolcellError("cancelled", "The caller cancelled the call."))
            if call.outer:  # which is recorded after its inner calls
                await asyncio.wait([task])
            raise

    @property
    def is_idle(self) -> bool:
        return not (self._tasks or self._background)

    def runs_here(self, call_id: str) -> bool:
        return any(each.call_id == call_id for each in list(self._background.values()))

    async def check_token(self, caller: Caller) -> None:
        """Raises `unauthorized` if the caller's token has expired or been revoked by now."""
        if caller.token_id:  # the operator has none
            await self._tokens.recheck(caller.token_id)

    async def tick(self) -> None:
        """Share progress with the other replicas, and stop the calls that must not go on."""
        if self.drain_until is not None and time.monotonic() >= self.drain_until:
            message = "The service is shutting down, and stopped this call. Send it again."
            for call in self._tasks:
                self._stop(call, ToolcellError("interrupted", message))
        if self._background:
            await self._sync()
        if time.monotonic() - self._rechecked_at >= _RECHECK_SECONDS:
            self._rechecked_at = time.monotonic()
            slow = [call for call in self._tasks if call.duration_us > _RECHECK_SECONDS * 1e6]
            await self._recheck_tokens(slow)
            await self._recheck_code(slow)

    def start_draining(self, *, at_once: bool = False, at_most: float = math.inf) -> None:
        """Calls get `pool.drain_seconds` to end. A write that has left gets all of its time."""
        if at_once or self.drain_until is None:
            seconds = 0 if at_once else min(self._drain_seconds, at_most)
            self.drain_until = time.monotonic() + seconds

    async def drain(self) -> None:
        """Wait for every call, whichever way it came, and for its reply to be kept."""
        self.start_draining()
        if self._background:
            message = "Waiting for %d calls in the background. Reads get up to %d seconds."
            log.warning(message, len(self._background), self._drain_seconds)
        while not self.is_idle:
            with suppress(ToolcellError):
                await self.tick()
            await asyncio.sleep(TICK_SECONDS / 5)

    def _is_full(self, call: Call) -> bool:
        name = call.caller.full_name
        return sum(each.caller.full_name == name for each in self._background) >= MOST_IN_BACKGROUND

    async def _detach(self, call: Call) -> bool:
        """False if the call has to stay with its request."""
        if call.recorded or self._is_full(call):
            return False
        call.detached = True
        added = asyncio.ensure_future(asyncio.to_thread(self._rows.add, call))
        keeper = asyncio.create_task(self._keep_reply(call, self._tasks[call], added))
        admission.keep_until_done(keeper)
        self._background[call] = _Background(call.id, keeper)
        keeper.add_done_callback(lambda _: self._background.pop(call))
        await asyncio.wait([added])
        return added.exception() is None

    async def _keep_reply(self, call: Call, task: Task, added: asyncio.Future[None]) -> None:
        call_id = self._background[call].call_id
        _, reply = await asyncio.gather(added, task, return_exceptions=True)
        if isinstance(reply, EncodedReply):
            self._quotas.add_recorded(call.caller.workspace, call.caller.actor, len(reply.body))
            keep = partial(self._rows.finish, call_id, reply, call.reports)
        else:  # it could not be recorded
            log.warning("The background call %s has no reply.", call_id, exc_info=reply)
            keep = partial(self._rows.abandon, call_id)
        while True:
            try:
                return await asyncio.to_thread(keep)
            except ToolcellError:  # the database may come back
                if self.drain_until is not None:
                    return None
                await asyncio.sleep(1)

    async def _sync(self) -> None:
        calls = {each.call_id: call for call, each in self._background.items()}
        for call_id, why in (await asyncio.to_thread(self._rows.to_stop, list(calls))).items():
            self._stop_gently(calls[call_id], why)
        news = [
            (each, call.reports)
            for call, each in self._background.items()
            if call.reports and call.reports[-1].number > each.reported and not call.recorded
        ]
        if news:
            by_call = {each.call_id: reports for each, reports in news}
            await asyncio.to_thread(self._rows.save_progress, by_call)
            for each, reports in news:
                each.reported = reports[-1].number

    async def _recheck_tokens(self, slow: list[Call]) -> None:
        for token_id, caller in {call.caller.token_id: call.caller for call in slow}.items():
            try:
                await self.check_token(caller)
            except ToolcellError as error:
                if error.code != "unauthorized":
                    raise
                why = ToolcellError("cancelled", f"The call was stopped. {error.message}")
                for call in slow:
                    if call.caller.token_id == token_id:
                        self._stop(call, why)

    async def _recheck_code(self, slow: list[Call]) -> None:
        """A quarantine lets other calls of that code end, but does not wait an hour for one."""
        for call in slow:
            if call.version.contract.timeout_ms > LONG_MS and not call.run:
                try:
                    number = str(call.version.number)
                    find = partial(self._catalog.version, call.caller, call.version.name, number)
                    check_may_call(call.caller, await asyncio.to_thread(find))
                except ToolcellError as error:
                    if error.code == "quarantined":
                        self._stop(call, error)

    def _stop_gently(self, call: Call, why: ToolcellError) -> None:
        """A cell that runs it first gets a moment to end it, and say what it has printed."""
        if (background := self._background.get(call)) is None:
            return
        if background.stop_at is not None:
            if time.monotonic() >= background.stop_at and not call.outcome.error:
                self._stop(call, why)
        elif call.stopper and call.stopper.stop and not call.effects.under_way:
            background.stop_at = time.monotonic() + _GENTLE_SECONDS
            call.effects.end(why)
            call.stopper.stop(why)
        else:
            self._stop(call, why)

    def _stop(self, call: Call, why: ToolcellError) -> None:
        """A write that is on its way is left to end, or nobody would know whether it happened."""
        task = self._tasks.get(call)
        if not task or call.stopped or call.recorded:
            return
        if not call.effects.under_way:
            call.stopped = why
            task.cancel()
        elif not call.outer:  # so that no further write follows that one
            call.effects.end(why)


async def _outlasts(call: Call, task: Task, seconds: float) -> bool:
    """Its checks come first, however short the wait, so that a refusal is the direct reply."""
    call.started = asyncio.get_running_loop().create_future()
    await asyncio.wait([task], timeout=seconds)
    if not task.done():
        either: list[asyncio.Future[Any]] = [task, call.started]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    return not task.done()
