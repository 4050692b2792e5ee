"""A workspace's mounted servers: mounting them, choosing their tools, and following them."""

import asyncio
from typing import Any

from toolcell.audit.writer import Entry, RecordWriter, Transaction
from toolcell.caller import Caller
from toolcell.connections.registry import Connections
from toolcell.errors import ToolcellError
from toolcell.mounts import publishing
from toolcell.mounts.access import Access, access_for
from toolcell.mounts.choices import check_timeout, choose
from toolcell.mounts.definition import NewServer, ServerSummary, ServerView, ToolChoice, ToolChoices
from toolcell.mounts.links import Links
from toolcell.mounts.listing import Listing, adapt
from toolcell.mounts.runner import MountedRunner
from toolcell.mounts.stored import Rows, Server
from toolcell.mounts.views import server_view, summary
from toolcell.policy import Policy
from toolcell.store.database import invalidate
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys


class Mounts:
    def __init__(
        self, record: RecordWriter, keys: Keys, policy: Policy, connections: Connections
    ) -> None:
        self._record, self._database = record, record.database
        self._limits = policy.limits
        self._rows = Rows(keys)
        self.links = Links(self._database, self._rows, policy, connections, self._note_listing)
        self.runner = MountedRunner(self.links)

    def all(self, caller: Caller) -> list[ServerSummary]:
        caller.require("administer")
        with self._database.read() as sql:
            servers = self._rows.load(sql, workspace=caller.workspace)
        return [summary(each, self.links.problem(each.workspace, each.name)) for each in servers]

    def show(self, caller: Caller, name: str) -> ServerView:
        caller.require("administer")
        with self._database.read() as sql:
            server = self._rows.find(sql, caller.workspace, name)
        return server_view(server, self.links.problem(caller.workspace, name))

    async def mount(
        self, caller: Caller, name: str, new: NewServer, *, replace: bool = True
    ) -> ServerView:
        """Mount a server, or change one. Nothing is saved for an address that does not answer."""
        caller.require("administer")
        check_timeout(new.timeout_ms, self._limits.max_timeout_ms)
        where = {"workspace": caller.workspace, "name": name}
        found = await self._database.query(lambda sql: self._rows.load(sql, lock=False, **where))
        old = found[0] if found else None
        if old and not replace:
            raise ToolcellError("invalid_request", f"There is already a server named {name}.")
        access = access_for(new, old.access if old else None)
        async with self.links.trying(caller.workspace, name, access) as link:
            try:
                listing = (await link.ready(fresh=True)).listing
            except ToolcellError as error:
                if not (old and old.access == access):
                    message = f"{name} was not saved, since {link.problem or error.message}"
                    raise ToolcellError("invalid_request", message) from error
                listing = None  # so that a tool can be withdrawn while its server is away
            await asyncio.to_thread(self._save, caller, name, new, access, old, listing)
        return await asyncio.to_thread(self.show, caller, name)

    def choose(self, caller: Caller, name: str, chosen: ToolChoices) -> ServerView:
        """Change some tools' modes or slots, or accept their definitions."""
        caller.require("administer")
        with self._record.transaction() as transaction:
            server = self._rows.find(transaction.connection, caller.workspace, name, lock=True)
            if unknown := chosen.tools.keys() - server.tools.keys():
                message = f"{name} has no tool {min(unknown)!r}. Use the server's own name for it."
                raise ToolcellError("not_found", message)
            choose(server, chosen.tools, {}, self._limits.max_timeout_ms)
            self._publish(transaction, caller, server, "choose")
        return self.show(caller, name)

    async def refresh(self, caller: Caller, name: str) -> ServerView:
        """Read the server's listing now."""
        caller.require("administer")
        link = await self.links.find(caller.workspace, name)
        if link is None:
            raise ToolcellError("not_found", f"There is no mounted server {name[:100]!r}.")
        try:
            listing = (await link.ready(fresh=True)).listing
        except ToolcellError as error:
            message = f"{name} was not refreshed, since {link.problem or error.message}"
            raise ToolcellError(error.code, message) from error
        await asyncio.to_thread(self._note_listing, caller.workspace, name, link.access, listing)
        return await asyncio.to_thread(self.show, caller, name)

    async def unmount(self, caller: Caller, name: str) -> None:
        """Retire its tools, and forget its secrets."""
        caller.require("administer")
        await asyncio.to_thread(self._delete, caller, name)
        self.links.drop(caller.workspace, name)

    def _save(
        self,
        caller: Caller,
        name: str,
        new: NewServer,
        access: Access,
        old: Server | None,
        listing: Listing | None,
    ) -> None:
        _adapt_all(listing or {})
        with self._record.transaction() as transaction:
            sql, workspace = transaction.connection, caller.workspace
            if old is None:
                self._rows.save(sql, Server(workspace, name, access, {}), replace=False)
            server = self._rows.find(sql, workspace, name, lock=True)
            if server.updated_at != (old.updated_at if old else 0):
                message = f"{name} was changed by someone else meanwhile, so nothing was saved."
                raise ToolcellError("invalid_request", message, status=409)
            server.access, server.timeout_ms = access, new.timeout_ms
            if listing is not None:
                server.take(listing, first=old is None)
            if new.tools is not None:
                offered = {key: ToolChoice() for key, tool in server.tools.items() if tool.mode}
                whole = {key: ToolChoice(**dict(e)) for key, e in (offered | new.tools).items()}
                shown = {key: tool.digest for key, tool in old.tools.items()} if old else {}
                choose(server, whole, shown, self._limits.max_timeout_ms)
            self._publish(transaction, caller, server, "mount")

    def _delete(self, caller: Caller, name: str) -> None:
        with self._record.transaction() as transaction:
            server = self._rows.find(transaction.connection, caller.workspace, name, lock=True)
            for tool in server.tools.values():
                tool.mode = None
            self._publish(transaction, caller, server, "unmount")
            self._rows.delete(transaction.connection, server)

    def _publish(
        self, transaction: Transaction, caller: Caller, server: Server, change: str
    ) -> None:
        publishing.publish(transaction, caller, server, self._limits.timeout_ms)
        server.updated_at = now_ms()
        self._rows.save(transaction.connection, server)
        invalidate(transaction.connection)
        detail: dict[str, Any] = {"server": server.name, "change": change}
        if change == "mount":
            detail["address"] = server.access.shown_url or server.access.shown_command
        transaction.add(Entry("mount", caller.workspace, caller.actor, detail))

    def _note_listing(self, workspace: str, name: str, access: Access, listing: Listing) -> None:
        """Hold what has changed, for every replica."""
        _adapt_all(listing)
        with self._record.transaction() as transaction:
            sql = transaction.connection
            for server in self._rows.load(sql, lock=True, workspace=workspace, name=name):
                if server.access == access:  # else this is not the server that is mounted
                    server.take(listing)
                    self._rows.save(sql, server)
                    publishing.hold_changed(transaction, server)


def _adapt_all(listing: Listing) -> None:
    """Now, so that no transaction waits for it."""
    for definition in listing.values():
        adapt(definition)
