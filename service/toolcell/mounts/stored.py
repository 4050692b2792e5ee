"""A mounted server's row: how to reach it, what it lists, and what an admin has accepted."""

from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection, delete, select

from toolcell.errors import ToolcellError
from toolcell.mounts.access import Access
from toolcell.mounts.definition import MOST_TOOLS, ToolState
from toolcell.mounts.listing import Listing, adapt, digest_of, local_names
from toolcell.mounts.schemas import Json
from toolcell.store.database import upsert
from toolcell.store.keys import Keys
from toolcell.store.tables import mcp_servers
from toolcell.tools.contract import Mode


class MountedTool(msgspec.Struct, omit_defaults=True):
    local_name: str
    listed: Json | None = None  # the definition that the server gives now
    accepted: Json | None = None  # the one that agents see
    mode: Mode | None = None
    static_params: tuple[str, ...] = ()
    timeout_ms: int | None = None
    is_new: bool = False  # it appeared after the server was mounted, and no admin has answered
    name_taken: bool = False

    @property
    def digest(self) -> str | None:
        return digest_of(self.listed) if self.listed else None

    @property
    def is_accepted(self) -> bool:
        return self.accepted is not None and digest_of(self.accepted) == self.digest

    @property
    def state(self) -> ToolState:
        if self.listed is None:
            return "missing"
        if self.name_taken or adapt(self.listed).problem:
            return "unusable"
        if self.mode is None:
            return "new" if self.is_new else "not_offered"
        return "offered" if self.is_accepted else "changed" if self.accepted else "new"


@dataclass(slots=True)
class Server:
    workspace: str
    name: str
    access: Access
    tools: dict[str, MountedTool]  # by the server's own names for them
    timeout_ms: int | None = None
    updated_at: int = 0  # by an admin

    @property
    def actor(self) -> str:
        """The owner of its tools, and the author of their versions."""
        return f"mcp:{self.name}"

    def add(self, names: set[str], *, are_new: bool) -> None:
        """A tool keeps its name here for good, whatever the server lists later."""
        taken = [tool.local_name for tool in self.tools.values()]
        for name, local in local_names(self.name, names - self.tools.keys(), taken).items():
            self.tools[name] = MountedTool(local, is_new=are_new)
        if len(self.tools) > 3 * MOST_TOOLS:
            raise ToolcellError(
                "invalid_request", "Too many tools are named that it does not have."
            )

    def take(self, listing: Listing, *, first: bool = False) -> None:
        for name, tool in list(self.tools.items()):
            if not (name in listing or tool.mode or tool.accepted):
                del self.tools[name]
        self.add(set(listing), are_new=not first)
        for name, tool in self.tools.items():
            tool.listed = listing.get(name)


class Rows:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def load(self, sql: Connection, *, lock: bool = False, **where: str) -> list[Server]:
        query = select(mcp_servers).filter_by(**where).order_by(mcp_servers.c.name)
        return [
            Server(
                row.workspace,
                row.name,
                self._unseal(row.sealed_access),
                msgspec.convert(row.tools, dict[str, MountedTool]),
                row.timeout_ms,
                row.updated_at,
            )
            for row in sql.execute(query.with_for_update() if lock else query)
        ]

    def find(self, sql: Connection, workspace: str, name: str, *, lock: bool = False) -> Server:
        for server in self.load(sql, lock=lock, workspace=workspace, name=name):
            return server
        raise ToolcellError("not_found", f"There is no mounted server {name[:100]!r}.")

    def access(self, sql: Connection, workspace: str, name: str) -> Access | None:
        query = select(mcp_servers.c.sealed_access).filter_by(workspace=workspace, name=name)
        return self._unseal(sealed) if (sealed := sql.scalar(query)) else None

    def save(self, sql: Connection, server: Server, *, replace: bool = True) -> bool:
        columns = {
            "sealed_access": self._keys.seal_for_row(sql, server.access.model_dump_json().encode()),
            "tools": msgspec.to_builtins(server.tools),
            "timeout_ms": server.timeout_ms,
            "updated_at": server.updated_at,
        }
        key = {"workspace": server.workspace, "name": server.name}
        return upsert(sql, mcp_servers, key | columns, **(columns if replace else {}))

    def delete(self, sql: Connection, server: Server) -> None:
        sql.execute(delete(mcp_servers).filter_by(workspace=server.workspace, name=server.name))

    def _unseal(self, sealed: bytes) -> Access:
        return Access.model_validate_json(self._keys.unseal(bytes(sealed)))
