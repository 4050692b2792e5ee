"""A workspace's connections: defining them, granting them, and sending through them."""

import asyncio
from dataclasses import dataclass
from typing import Any, Final

import sqlalchemy
from sqlalchemy import Row, delete, select

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter, Transaction
from toolcell.caller import Caller
from toolcell.connections.credentials import Credential, Stored, Token, Vault, credential_for
from toolcell.connections.definition import (
    ConnectionView,
    NewConnection,
    NewGrant,
    Offer,
    OfferedRoute,
)
from toolcell.connections.oauth import OAuth
from toolcell.connections.request import CheckedRequest
from toolcell.connections.transport import NoResponse, Response, Transport
from toolcell.connections.views import offer, offered_routes, view
from toolcell.errors import ToolcellError
from toolcell.policy import KB, Policy
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import connections, grants
from toolcell.tools.catalog import owner_of
from toolcell.tools.version import RUN, Version

_SMALL_BODY: Final = 64 * KB  # redacting a larger one would hold up the event loop


@dataclass(frozen=True, slots=True)
class Granted:
    stored: Stored
    writes: bool


@dataclass(slots=True)
class _Rejected:
    """A token that got a 401. It is renewed before any write, which has only one try."""

    token: Token
    may_work: bool  # perhaps only one route refuses it, so it will do if no new one is to be had


class Connections:
    def __init__(self, record: RecordWriter, keys: Keys, policy: Policy) -> None:
        self._record = record
        self._database = record.database
        self._vault = Vault(record, keys)
        self.transport = Transport(policy.connections)
        self.oauth = OAuth(self._vault, self.transport)
        self._rejected: dict[tuple[str, str], _Rejected] = {}

    def all(self, caller: Caller) -> list[ConnectionView]:
        caller.require("administer")
        with self._database.read() as sql:
            found = self._vault.load(sql, workspace=caller.workspace)
            return [view(sql, stored) for stored in found]

    def show(self, caller: Caller, name: str) -> ConnectionView:
        caller.require("administer")
        with self._database.read() as sql:
            return view(sql, self._vault.find(sql, caller.workspace, name))

    def define(
        self,
        caller: Caller,
        name: str,
        new: NewConnection,
        *,
        replace: bool = True,
        seen_at: int | None = None,
    ) -> ConnectionView:
        """Create a connection, or replace one. Its grants stay.

        With `seen_at`, only if that is still the time of its last change.
        """
        caller.require("administer")
        where = {"workspace": caller.workspace, "name": name}
        definition = new.model_dump(exclude={"auth"})
        with self._record.transaction() as transaction:
            old = self._vault.load(transaction.connection, lock=True, **where)
            if seen_at is not None and not (old and old[0].updated_at == seen_at):
                what = "changed" if old else "deleted"
                message = f"{name} was {what} while you were editing it, so nothing was saved."
                raise ToolcellError("invalid_request", message, status=409)
            if old and "summaries" not in new.model_fields_set:
                definition["summaries"] = old[0].definition.summaries
            credential = credential_for(new, old[0] if old and replace else None)
            columns = {
                "definition": definition,
                "sealed_credential": self._vault.seal(transaction.connection, credential),
                "updated_at": now_ms(),
            }
            changes = columns if replace else {}
            if not upsert(transaction.connection, connections, where | columns, **changes):
                raise ToolcellError(
                    "invalid_request", f"There is already a connection named {name}."
                )
            rules = new.model_dump(exclude={"auth", "summaries"})
            _note(transaction, caller, name, "define", auth=credential.auth.type, **rules)
        return self.show(caller, name)

    def delete(self, caller: Caller, name: str) -> None:
        """Its credential and its grants go with it."""
        caller.require("administer")
        with self._record.transaction() as transaction:
            sql, workspace = transaction.connection, caller.workspace
            self._vault.find(sql, workspace, name, lock=True)
            sql.execute(delete(connections).filter_by(workspace=workspace, name=name))
            sql.execute(delete(grants).filter_by(workspace=workspace, connection=name))
            _note(transaction, caller, name, "delete")

    def grant(self, caller: Caller, name: str, new: NewGrant) -> ConnectionView:
        caller.require("administer")
        where = {"workspace": caller.workspace, "connection": name, "grantee": new.grantee}
        terms = {"writes": new.writes, "owner": new.owner}
        columns = terms | {"granted_by": caller.actor, "created_at": now_ms()}
        with self._record.transaction() as transaction:
            self._vault.find(transaction.connection, caller.workspace, name, lock=True)
            if new.tool:
                _check_owner(new, owner_of(transaction.connection, caller.workspace, new.tool))
            upsert(transaction.connection, grants, where | columns, **columns)
            _note(transaction, caller, name, "grant", grantee=new.grantee, **terms)
        return self.show(caller, name)

    def revoke(self, caller: Caller, name: str, grantee: str) -> None:
        caller.require("administer")
        where = {"workspace": caller.workspace, "connection": name, "grantee": grantee}
        with self._record.transaction() as transaction:
            if not transaction.connection.execute(delete(grants).filter_by(**where)).rowcount:
                raise ToolcellError("not_found", f"{name!r} is not granted to {grantee[:200]!r}.")
            _note(transaction, caller, name, "revoke", grantee=grantee)

    async def offered(self, caller: Caller) -> list[Offer]:
        """The connections that a tool could name."""
        caller.require("call tools")
        return [offer(stored) for stored in (await self._known(caller.workspace)).values()]

    async def routes(self, caller: Caller) -> list[OfferedRoute]:
        """Every route of every connection, to search among."""
        caller.require("call tools")

        def load(sql: sqlalchemy.Connection) -> list[OfferedRoute]:
            found = self._vault.load(sql, workspace=caller.workspace)
            return [route for stored in found for route in offered_routes(stored)]

        return await self._database.cached(("routes", caller.workspace), load)

    async def granted(self, version: Version) -> dict[str, Granted]:
        """The connections that a tool names. Raises `grant_required` unless it has them all."""
        workspace, grantees = version.workspace, _grantees(version.name, version.owner)
        rows = await self._grants(workspace, grantees)
        rows = [row for row in rows if row.owner in (None, version.owner)]
        known, found = await self._known(workspace), {}
        for name in version.contract.connections:
            held = [row.writes for row in rows if row.connection == name]
            if not held or name not in known:
                raise _no_grant(name, grantees[0], list(known))
            found[name] = Granted(known[name], any(held))
        return found

    async def granted_to_runs(self, caller: Caller) -> tuple[str, ...]:
        """The names of the connections that a caller's one-off code may use."""
        held = await self._grants(caller.workspace, _grantees(RUN, caller.actor))
        return tuple(sorted({row.connection for row in held}))

    async def credential(self, workspace: str, name: str) -> tuple[str, Credential]:
        """A connection's base URL and current credential, for a mounted server on that host."""
        if (stored := (await self._known(workspace)).get(name)) is None:
            raise ToolcellError("not_found", f"There is no connection {name!r}.")
        return stored.definition.base_url, await self.oauth.current(stored)

    async def send(self, stored: Stored, request: CheckedRequest) -> tuple[Response, str]:
        """Add the credential and send. Returns the redacted response, and its body's digest.

        Only a read is ever sent twice.
        """

        async def send_with(credential: Credential) -> Response:
            parts = request.method, request.url, request.headers, request.body
            if len(request.body) > _SMALL_BODY:  # a signature hashes it
                url, headers = await asyncio.to_thread(credential.added_to, *parts)
            else:
                url, headers = credential.added_to(*parts)
            return await self.transport.send(
                request.method,
                url,
                headers,
                request.body,
                allow_private=stored.definition.allow_private,
                has_secret=bool(credential.secrets),
                repeatable=not request.writes,
            )

        key = (stored.workspace, stored.name)
        # A read may try a token that has been rejected, since it can be sent again.
        credential = await self._credential(
            stored, self._rejected.get(key) if request.writes else None
        )
        secrets = credential.secrets
        response = await send_with(credential)
        token, rejected = credential.token, self._rejected.get(key)
        if response.status == 401 and token and (token.refresh or not credential.can_log_in):
            if request.writes or not (rejected and rejected.token == token):
                self._rejected[key] = _Rejected(token, may_work=not request.writes)
            if not request.writes:
                credential = await self.oauth.current(stored, rejected=token)
                secrets += credential.secrets
                response = await send_with(credential)
        elif response.status < 300 and rejected and rejected.token == token:
            rejected.may_work = True
        return await _redact_and_hash(response, secrets)

    async def _credential(self, stored: Stored, rejected: _Rejected | None) -> Credential:
        try:
            return await self.oauth.current(stored, rejected.token if rejected else None)
        except NoResponse:
            if rejected and rejected.may_work:
                return await self.oauth.current(stored)
            raise

    async def _grants(self, workspace: str, grantees: tuple[str, ...]) -> list[Row[Any]]:
        def load(sql: sqlalchemy.Connection) -> list[Row[Any]]:
            query = select(grants).filter_by(workspace=workspace)
            return list(sql.execute(query.where(grants.c.grantee.in_(grantees))))

        return await self._database.cached(("grants", workspace, grantees), load)

    async def _known(self, workspace: str) -> dict[str, Stored]:
        def load(sql: sqlalchemy.Connection) -> dict[str, Stored]:
            return {each.name: each for each in self._vault.load(sql, workspace=workspace)}

        return await self._database.cached(("connections", workspace), load)


def _grantees(tool: str, owner: str) -> tuple[str, ...]:
    # Any session can take any free name for a private tool, so there a name earns nothing.
    if owner.startswith("session:"):
        return (f"sessions_of:{owner.partition('@')[2].partition(':')[2]}",)
    return (f"tool:{tool}", owner)


def _check_owner(new: NewGrant, actual: str | None) -> None:
    """A name that exists stays with its owner, even once retired. Anyone can take a free one."""
    if actual is None and new.owner is None:
        raise ToolcellError(
            "invalid_request",
            f"There is no tool {new.tool!r} yet, and any agent could take that name. Submit it "
            "first, or give the `owner` who will, such as agent:triage.",
        )
    if actual and new.owner not in (None, actual):
        message = f"The tool {new.tool!r} belongs to {actual}, not to {new.owner}."
        raise ToolcellError("invalid_request", message)


def _no_grant(name: str, grantee: str, known: list[str]) -> ToolcellError:
    if name in known:
        kind, _, who = grantee.partition(":")
        message = (
            f"This tool has no grant for the connection {name!r}, so nothing ran. An admin gives "
            f'one with POST /admin/connections/{name}/grants and {{"{kind}": "{who}"}}.'
        )
    else:
        message = (
            f"This tool names the connection {name!r}, which no admin has defined, so nothing "
            f"ran. Those defined are: {', '.join(known) or 'none'}."
        )
    return ToolcellError("grant_required", message, {"connection": name})


def _note(transaction: Transaction, caller: Caller, name: str, change: str, **detail: Any) -> None:
    invalidate(transaction.connection)
    detail = {"connection": name, "change": change} | detail
    transaction.add(Entry("connection", caller.workspace, caller.actor, detail))


async def _redact_and_hash(response: Response, secrets: tuple[str, ...]) -> tuple[Response, str]:
    if len(response.body) <= _SMALL_BODY:
        redacted = response.redacted(secrets)
        return redacted, jsontext.digest(redacted.body)
    # Both at once: hashing releases the GIL, and few bodies hold a secret and need a second hash.
    digest, redacted = await asyncio.gather(
        asyncio.to_thread(jsontext.digest, response.body),
        asyncio.to_thread(response.redacted, secrets),
    )
    if redacted.body != response.body:
        digest = await asyncio.to_thread(jsontext.digest, redacted.body)
    return redacted, digest
