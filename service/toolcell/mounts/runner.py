"""The third runner: it passes a call to the mounted server whose tool it is."""

import asyncio
from typing import TYPE_CHECKING, Any, Final

import msgspec

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.mounts.attempt import Attempt, ErrorAnswer, NoAnswer
from toolcell.mounts.links import Link, Links
from toolcell.mounts.publishing import MountedVersion
from toolcell.mounts.results import failed, outcome_of
from toolcell.runners.exchange import timed_out
from toolcell.runners.job import Job, Outcome, Traits

if TYPE_CHECKING:
    from toolcell.mounts.client.session import McpSession

_SECONDS_TO_CONNECT: Final = 10  # that a call waits at least, however short its own limit


class MountedRunner:
    # Its errors are shown, less any secret: an agent repairs its call from them.
    traits = Traits(watched=False, acts_at_once=True, hides_errors=False, applies_defaults=False)

    def __init__(self, links: Links) -> None:
        self._links = links

    async def run(self, job: Job) -> Outcome:
        plan = msgspec.convert(job.program.plan, MountedVersion)
        if job.inputs:
            message = "A mounted tool takes no files. Pass their contents as values."
            return Outcome(error=ToolcellError("invalid_input", message))
        try:
            arguments = jsontext.as_floats(jsontext.loads_stored(job.arguments))
        except ValueError as error:
            message = f"A number has {error}, so MCP would change it."
            return Outcome(error=ToolcellError("invalid_input", message))
        link = await self._links.find(plan.workspace, plan.server)
        if link is None:
            raise ToolcellError("server_unavailable", "Its server is no longer mounted.")
        await link.queue.take(job.caller)
        job.kin.count_asleep(1)  # the server does the work
        try:
            for _ in range(2):
                session = await _checked_session(link, plan, job)
                if outcome := await _call(session, plan, job, arguments):
                    return outcome
            raise link.unavailable()
        finally:
            job.kin.count_asleep(-1)
            link.queue.give_back(job.caller)

    async def close(self) -> None:
        await self._links.close()


async def _checked_session(link: Link, plan: MountedVersion, job: Job) -> "McpSession":
    """A session in which the server lists the tool as it was accepted.

    A write reads the listing first. That also finds a dead server while nothing is yet in doubt.
    """
    session = link.session
    if session is None or plan.writes or session.digests.get(plan.tool) != plan.digest:
        try:
            async with asyncio.timeout(max(job.timeout_ms / 1000, _SECONDS_TO_CONNECT)):
                session = await link.ready(fresh=session is not None or plan.writes)
        except TimeoutError:
            raise link.unavailable() from None
    if session.digests.get(plan.tool) != plan.digest:
        message = (
            f"The MCP server {plan.server!r} no longer defines this tool as an admin accepted it, "
            "so it is held for review. Nothing was sent."
        )
        raise ToolcellError("quarantined", message)
    return session


async def _call(
    session: "McpSession", plan: MountedVersion, job: Job, arguments: dict[str, Any]
) -> Outcome | None:
    """None if the call may be made again in a new session."""
    attempt = Attempt(job.hooks.progress, may_wait=not plan.writes)
    try:
        async with asyncio.timeout(job.timeout_ms / 1000):
            result = await session.call(plan.tool, arguments, attempt)
    except TimeoutError:
        session.suspect()
        if plan.writes and not attempt.sent:
            raise ToolcellError("server_unavailable", "The server took no call in time.") from None
        return Outcome(error=timed_out(job), finished=False)
    except NoAnswer as error:
        refused = isinstance(error, ErrorAnswer)
        if attempt.status != 200 or not refused:
            session.suspect()
        # Many servers answer 400, not 404, to a session that they lost in a restart.
        if not attempt.sent or (attempt.status == 400 and not plan.writes and session.has_id):
            return None
        if isinstance(error, ErrorAnswer):
            return failed(error.said)
        message = f"The MCP server {plan.server!r} gave no result: {error}."
        lost = ToolcellError("execution_failed", message, retryable=attempt.status >= 500 or None)
        return Outcome(error=attempt.too_large or lost, finished=400 <= attempt.status < 500)
    return await outcome_of(result, plan, job.hooks, session.wire.redactor)
