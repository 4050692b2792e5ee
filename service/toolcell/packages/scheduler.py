"""Calling scheduled tools, through the pipeline and as their package's owner."""

import asyncio
import logging
from typing import Final

from toolcell.auth.tokens import Tokens
from toolcell.calls.pipeline import CallPipeline
from toolcell.calls.request import CallRequest
from toolcell.errors import ToolcellError
from toolcell.packages import schedules
from toolcell.policy import Policy
from toolcell.store.database import Database

log = logging.getLogger("toolcell")

_TICK_SECONDS: Final = 0.5
_RUNS_AT_ONCE: Final = 16
_GRACE_MS: Final = 300_000  # for installing its dependencies again


class Scheduler:
    def __init__(
        self, database: Database, policy: Policy, tokens: Tokens, calls: CallPipeline
    ) -> None:
        self._database = database
        self._tokens = tokens
        self._calls = calls
        self._spare_ms = 2 * policy.pool.queue_seconds * 1000 + _GRACE_MS

    async def run(self) -> None:
        """Never returns. Cancelling it stops the reads in progress; the pipeline drains writes."""
        running: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            while True:
                for run in await self._claim(_RUNS_AT_ONCE - len(running)):
                    running.add(task := group.create_task(self._attend(run)))
                    task.add_done_callback(running.discard)
                await asyncio.sleep(_TICK_SECONDS)

    async def _claim(self, limit: int) -> list[schedules.Run]:
        try:
            return await asyncio.to_thread(
                schedules.claim_due, self._database, self._spare_ms, limit
            )
        except ToolcellError as error:
            log.warning("Scheduled runs were put off: %s", error.message)
        except Exception:  # raised any further, it would cancel the runs in progress
            log.exception("Scheduled runs were put off by a fault in the service.")
        return []

    async def _attend(self, run: schedules.Run) -> None:
        call_id = None
        try:
            try:
                call_id = await self._call(run)
            finally:
                await asyncio.to_thread(schedules.finish, self._database, run, call_id)
        except ToolcellError as error:
            log.warning("The scheduled run of %s was put off: %s", run.tool, error.message)
        except Exception:  # raised any further, it would cancel the other runs
            log.exception("The scheduled run of %s met a fault in the service.", run.tool)

    async def _call(self, run: schedules.Run) -> str:
        owner = await self._tokens.recheck(run.token_id)
        if run.as_agent:
            owner = owner.as_agent()
        fluid = sorted(run.arguments) if run.fluid else []
        request = CallRequest(arguments=run.arguments, fluid=fluid, only_reference=True)
        reply = await self._calls.call(owner, run.tool, request, run.key)
        return str(reply.json()["call_id"])
