"""Calling scheduled tools, through the pipeline and as their package's owner."""

import asyncio
import logging
from dataclasses import replace
from typing import Final

from toolcell.admission import Admission
from toolcell.admission.metering import on_ticket
from toolcell.auth.tokens import Tokens
from toolcell.calls.pipeline import CallPipeline
from toolcell.calls.request import CallRequest
from toolcell.errors import ToolcellError
from toolcell.packages import schedules
from toolcell.policy import Policy
from toolcell.store.database import Database
from toolcell.store.ids import now_ms

log = logging.getLogger("toolcell")

_TICK_SECONDS: Final = 0.5
_RETRY_MS: Final = 5000
_GRACE_MS: Final = 300_000  # for installing its dependencies again


class Scheduler:
    def __init__(
        self,
        database: Database,
        policy: Policy,
        tokens: Tokens,
        calls: CallPipeline,
        admission: Admission,
    ) -> None:
        self._database = database
        self._tokens = tokens
        self._calls = calls
        self._admission = admission
        self._spare_ms = 2 * policy.pool.queue_seconds * 1000 + _GRACE_MS

    async def run(self) -> None:
        """Never returns. Cancelling it stops the reads in progress; the pipeline drains writes."""
        running: dict[asyncio.Task[None], schedules.ScheduledCall] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                for run in await self._claim(list(running.values())):
                    running[task := group.create_task(self._attend(run))] = run
                    task.add_done_callback(running.pop)
                await asyncio.sleep(_TICK_SECONDS)

    async def _claim(self, running: list[schedules.ScheduledCall]) -> list[schedules.ScheduledCall]:
        if self._database.standby_reason:
            return []
        try:
            return await asyncio.to_thread(
                schedules.claim_due, self._database, self._spare_ms, running
            )
        except ToolcellError as error:
            log.warning("Scheduled runs were put off: %s", error.message)
        except Exception:  # raised any further, it would cancel the runs in progress
            log.exception("Scheduled runs were put off by a fault in the service.")
        return []

    async def _attend(self, run: schedules.ScheduledCall) -> None:
        call_id = None
        try:
            try:
                call_id = await self._call(run)
            except ToolcellError as error:
                if error.code == "overloaded":  # it never began, so it need not miss its turn
                    run = replace(run, next_at=now_ms() + _RETRY_MS)
                raise
            finally:
                await asyncio.to_thread(schedules.finish, self._database, run, call_id)
        except ToolcellError as error:
            log.warning("The scheduled run of %s was put off: %s", run.tool, error.message)
        except Exception:  # raised any further, it would cancel the other runs
            log.exception("The scheduled run of %s met a fault in the service.", run.tool)

    async def _call(self, run: schedules.ScheduledCall) -> str:
        holder = await self._tokens.recheck(run.token_id)
        owner = holder.as_agent() if run.as_agent else holder
        fluid = sorted(run.arguments) if run.fluid else []
        request = CallRequest(arguments=run.arguments, fluid=fluid, only_reference=True)
        ticket = await self._admission.admit(holder)
        reply = await on_ticket(self._calls.call(owner, run.tool, request, run.key), ticket)
        return str(reply.json()["call_id"])
