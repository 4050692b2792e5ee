"""This replica's link to each mounted server: one session at a time, replaced when it fails."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from toolcell.connections.registry import Connections
from toolcell.errors import ToolcellError
from toolcell.lazy import import_in_thread
from toolcell.mounts.access import Access
from toolcell.mounts.attempt import NoAnswer
from toolcell.mounts.listing import Listing
from toolcell.mounts.stored import Rows
from toolcell.policy import MB, Policy
from toolcell.runners.fair_queue import FairQueue
from toolcell.store.database import Database

if TYPE_CHECKING:
    from toolcell.mounts.client.session import McpSession

log = logging.getLogger("toolcell")

CALLS_AT_ONCE: Final = 32  # to one server
_CHECK_SECONDS: Final = 60  # how often an idle session is asked for its listing
_LONGEST_PAUSE: Final = 2  # after a failure to connect
_CLIENT: Final = ("session", "http", "stdio")  # the modules that import the SDK

OnListing = Callable[[str, str, Access, Listing], None]


class Link:
    def __init__(self, links: "Links", workspace: str, name: str, access: Access) -> None:
        self.workspace, self.name, self.access = workspace, name, access
        self.queue = FairQueue(CALLS_AT_ONCE, links.policy.pool)
        self.problem: str | None = None  # for admins: it may quote what the server printed
        self._links = links
        self._session: McpSession | None = None
        self._renewal: asyncio.Task[McpSession | None] | None = None
        self._noted: Listing | None = None
        self._renewed_at = self._paused_until = 0.0
        self._retired = False

    @property
    def session(self) -> "McpSession | None":
        """One that can take a call at once: it is open, and its listing is up to date."""
        session = self._session
        return session if session and session.is_ready and not self._renewal else None

    async def ready(self, *, fresh: bool = False) -> "McpSession":
        """Connect or read the listing if need be. With `fresh`, the listing is read in any case."""
        if fresh and self._session:
            self._session.mark_stale()
        session = self.session or await asyncio.shield(self._renew())
        if session and not session.is_ready:  # that renewal began before the last change
            session = await asyncio.shield(self._renew())
        if session is None:
            raise self.unavailable()
        return session

    def unavailable(self) -> ToolcellError:
        message = (
            f"The MCP server {self.name!r} cannot be reached just now, so nothing was sent. "
            "An admin can see why."
        )
        return ToolcellError("server_unavailable", message)

    def tend(self) -> None:
        """Follow a change that the server has announced, and look now and then for any other."""
        session = self._session
        is_due = time.monotonic() - self._renewed_at > _CHECK_SECONDS
        if session and session.is_open and is_due and not session.calls:
            session.mark_stale()
        if (session and session.is_open and not session.is_ready) or (is_due and not self.session):
            self._renew()

    def retire(self) -> None:
        self._retired = True
        if self._session:
            self._session.retire()

    def _renew(self) -> "asyncio.Task[McpSession | None]":
        if self._renewal is None:
            self._renewal = self._links.start(self._renewing())
        return self._renewal

    async def _renewing(self) -> "McpSession | None":
        try:
            if not (session := await self._listed()):
                return None
            if session.listing != self._noted:
                arguments = (self.workspace, self.name, self.access, session.listing)
                with suppress(ToolcellError):  # the runner checks too, and the next listing retries
                    await asyncio.to_thread(self._links.on_listing, *arguments)
                    self._noted = session.listing
            return session
        finally:
            self._renewal, self._renewed_at = None, time.monotonic()

    async def _listed(self) -> "McpSession | None":
        if (session := self._session) and session.is_open:
            with suppress(NoAnswer):
                await session.read_listing()
                return session
            session.retire()
        if self._retired:
            return None
        await asyncio.sleep(max(self._paused_until - time.monotonic(), 0))
        self._session = session = await self._links.new_session(self)
        began = time.monotonic()
        try:
            await session.open()
            await session.read_listing()
        except NoAnswer as error:
            session.retire()
            problem, now = await session.explain(error), time.monotonic()
            if problem != self.problem:
                log.warning("The MCP server %s is out of reach, since %s", self.name, problem)
            self.problem, self._paused_until = problem, now + min(now - began, _LONGEST_PAUSE)
            return None
        self.problem = None
        if self._retired:
            session.retire()
        return session


class Links:
    def __init__(
        self,
        database: Database,
        rows: Rows,
        policy: Policy,
        connections: Connections,
        on_listing: OnListing,
    ) -> None:
        self.policy, self.on_listing = policy, on_listing
        self._database, self._rows, self._connections = database, rows, connections
        self._links: dict[tuple[str, str], Link] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def find(self, workspace: str, name: str) -> Link | None:
        """The link to a server as it is now defined, whichever replica changed it."""
        load = partial(self._rows.access, workspace=workspace, name=name)
        access = await self._database.cached(("mcp server", workspace, name), load)
        link = self._links.get((workspace, name))
        if link and (link.access is access or link.access == access):
            link.access = access  # so that the next comparison is quick
            return link
        self.drop(workspace, name)
        if access is None:
            return None
        link = self._links[workspace, name] = Link(self, workspace, name, access)
        return link

    @asynccontextmanager
    async def trying(self, workspace: str, name: str, access: Access) -> AsyncIterator[Link]:
        """A link that takes the place of the present one, if the block succeeds."""
        if (link := self._links.get((workspace, name))) and link.access == access:
            yield link
            return
        link = Link(self, workspace, name, access)
        try:
            yield link
        except BaseException:
            link.retire()
            raise
        self.drop(workspace, name)
        self._links[workspace, name] = link

    def drop(self, workspace: str, name: str) -> None:
        if link := self._links.pop((workspace, name), None):
            link.retire()

    def problem(self, workspace: str, name: str) -> str | None:
        return link.problem if (link := self._links.get((workspace, name))) else None

    async def tend(self) -> None:
        if self._links:
            await self._database.refresh()
        for key in list(self._links):
            if link := await self.find(*key):
                link.tend()

    async def close(self) -> None:
        for key in list(self._links):
            self.drop(*key)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=3)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """In a context of its own, since it outlives the request that happened to need it."""
        task = asyncio.get_running_loop().create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def new_session(self, link: Link) -> "McpSession":
        await import_in_thread(*(f"toolcell.mounts.client.{name}" for name in _CLIENT))
        from toolcell.mounts.client.http import HttpWire
        from toolcell.mounts.client.session import McpSession
        from toolcell.mounts.client.stdio import StdioWire

        access, limit = link.access, self.policy.connections.body_mb * MB
        if access.url:
            return McpSession(
                HttpWire(access, limit, self._connections, link.workspace), self.start
            )
        folder = self._database.data_dir.resolve()
        beside = (file for file in self._database.files if not file.is_relative_to(folder))
        return McpSession(StdioWire(access, limit, [folder, *beside]), self.start)
