"""Tokens and sessions. Only a token's digest is stored."""

import hashlib
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator
from sqlalchemy import Connection, Row, or_, select, update

from toolcell import jsontext
from toolcell.audit.writer import Entry, EntryKind, RecordWriter
from toolcell.auth.sessions import NewSession, for_the_record
from toolcell.caller import RIGHTS, TOOL_OR_PREFIX, Caller, Coverage, Role
from toolcell.errors import ToolcellError
from toolcell.models import Name, Page, Request, View, page_of
from toolcell.policy import Policy
from toolcell.store.database import invalidate, upsert
from toolcell.store.ids import new_id, now_ms
from toolcell.store.tables import tokens
from toolcell.tools.slots import check_allow_lists, check_slot_names

SHELL_WARNING = (
    "This token can submit trusted tools, which run outside the jail: "
    "it is as strong as a shell on the service's host. Never give it to an agent."
)


class NewToken(Request):
    role: Role
    name: Name
    expires_in_seconds: int | None = Field(default=None, gt=0, le=10 * 365 * 86_400)
    answers_approvals: bool = False
    """Lets a host see and answer the approvals of its own sessions."""
    tools: list[Annotated[str, StringConstraints(pattern=TOOL_OR_PREFIX)]] | None = Field(
        default=None, min_length=1, max_length=200
    )
    """Limits an approver to calls of these tools, and to `connections`. A name may end in `*`."""
    connections: list[Name] | None = Field(default=None, min_length=1, max_length=200)
    """Limits an approver to requests through these connections, and to `tools`."""

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if (self.tools or self.connections) and self.role != "approver":
            raise ValueError("only an approver token can be limited to tools or connections")
        if self.answers_approvals and self.role != "host":
            raise ValueError("only a host token can be given its own sessions' approvals to answer")
        return self


class TokenView(View):
    id: str
    workspace: str
    role: Role
    name: str
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    last_used_at: datetime | None = None
    answers_approvals: bool = False
    tools: list[str] | None = None
    connections: list[str] | None = None
    person: str | None = None
    """Set if this stands for someone who came by single sign-on. It then has no secret."""


class IssuedToken(TokenView):
    ok: bool = True
    token: str
    """Shown only this once."""
    warnings: list[str] = Field(default_factory=list)


class Tokens:
    def __init__(self, record: RecordWriter, policy: Policy) -> None:
        self._record = record
        self._database = record.database
        self._sessions = policy.sessions
        # Each is told the workspace and the actors of sessions that end, in that transaction.
        self.on_sessions_ended: list[Callable[[Connection, str, list[str]], None]] = []
        self._used_at: dict[str, int] = {}  # by token id; saved later, so a request needs no query

    async def authenticate(self, token: str) -> Caller:
        """The first step of every request; it also brings this process's cache up to date."""
        return await self._find("secret_digest", secret_digest(token))

    async def recheck(self, token_id: str) -> Caller:
        """The caller behind a token that was presented earlier, if it is still good."""
        return await self._find("id", token_id)

    def create(self, caller: Caller, new: NewToken, token_id: str = "") -> IssuedToken:
        """With a `token_id`, sending one form twice makes only one token."""
        caller.require("administer")
        seconds = new.expires_in_seconds
        expires_at = seconds and now_ms() + seconds * 1000
        terms = new.model_dump(
            exclude={"role", "name", "expires_in_seconds"}, exclude_defaults=True
        )
        token_id = token_id or new_id("tok")
        issued = self._issue(caller, token_id, new.role, new.name, expires_at, terms)
        if "submit trusted tools" in RIGHTS[new.role]:
            issued.warnings.append(SHELL_WARNING)
        return issued

    def open_session(self, caller: Caller, new: NewSession) -> IssuedToken:
        caller.require("open sessions")
        self._record.quotas.admit(caller)
        seconds = new.expires_in_seconds or self._sessions.expire_seconds
        if seconds > (limit := self._sessions.max_expire_seconds):
            raise ToolcellError("invalid_request", f"A session lasts at most {limit} seconds.")
        with self._database.read() as connection:
            check_slot_names(connection, caller.workspace, new.bind)
            check_allow_lists(connection, caller.workspace, new.allow)
        expires_at = now_ms() + seconds * 1000
        expires_at = min(expires_at, caller.expires_at or expires_at)
        session: dict[str, Any] = {
            "opened_by": caller.token_id,
            "bind": new.bind,
            "targets": new.targets or None,
        }
        return self._issue(caller, new_id("ses"), "agent", caller.actor, expires_at, {}, **session)

    def revoke(self, caller: Caller, token_id: str) -> None:
        """End a token and the sessions that it opened, or all that a person holds here."""
        caller.require("administer")
        self.end_session(caller, token_id)

    def end_session(self, caller: Caller, token_id: str) -> None:
        """A host may end its own sessions, and an admin any."""
        with self._record.transaction() as transaction:
            connection = transaction.connection
            row = connection.execute(select(tokens).where(tokens.c.id == token_id)).first()
            if row is None or row.workspace != caller.workspace:
                raise ToolcellError("not_found", "There is no such token.")
            if row.opened_by is None or row.name != caller.actor:
                caller.require("administer")
            ended = or_(tokens.c.id == token_id, tokens.c.opened_by == token_id)
            if row.person:
                ended = (tokens.c.person == row.person) & (tokens.c.workspace == row.workspace)
            live = tokens.c.revoked_at.is_(None)
            change = update(tokens).where(ended, live).values(revoked_at=now_ms())
            gone = connection.execute(change.returning(*tokens.c["id", "name", "opened_by"]))
            actors = [_session_actor(each.id, each.name) for each in gone if each.opened_by]
            for tell in self.on_sessions_ended:
                tell(connection, caller.workspace, actors)
            if row.opened_by is None:
                invalidate(connection)
            else:  # sessions end all day long, so they must not cost others their cache
                invalidate(connection, _cache_key(row.id))
                invalidate(connection, _cache_key(row.secret_digest))
            transaction.add(Entry("revoke", caller.workspace, caller.actor, {"token": token_id}))

    def session_of(self, caller: Caller, session_id: str) -> Caller:
        """One of a host's own sessions, or any for an admin. It may have ended."""
        caller.require("open sessions")
        query = select(tokens).filter_by(id=session_id, workspace=caller.workspace)
        with self._database.read() as connection:
            row = connection.execute(query.where(tokens.c.opened_by.is_not(None))).first()
        if row is None or not (row.name == caller.actor or caller.role == "admin"):
            raise ToolcellError("not_found", f"This token opened no session {session_id[:100]!r}.")
        return _caller(row)

    def page(self, caller: Caller, after: str = "", limit: int = 100) -> Page[TokenView]:
        caller.require("administer")
        self.save_last_use()
        query = select(tokens).where(
            tokens.c.workspace == caller.workspace,
            tokens.c.opened_by.is_(None),
            tokens.c.id > after,
        )
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(tokens.c.id).limit(limit + 1))
            return page_of([TokenView.model_validate(row) for row in rows], limit)

    def save_last_use(self) -> None:
        used, self._used_at = self._used_at, {}
        if used:
            with self._database.write() as connection:
                for token_id, at in sorted(used.copy().items()):
                    older = or_(tokens.c.last_used_at.is_(None), tokens.c.last_used_at < at)
                    change = update(tokens).filter_by(id=token_id).where(older)
                    connection.execute(change.values(last_used_at=at))

    def _issue(
        self,
        caller: Caller,
        token_id: str,
        role: Role,
        name: str,
        expires_at: int | None,
        terms: dict[str, Any],
        **session: Any,
    ) -> IssuedToken:
        token = f"tc_{secrets.token_urlsafe(32)}"
        row: dict[str, Any] = {
            "id": token_id,
            "workspace": caller.workspace,
            "role": role,
            "name": name,
            "created_at": now_ms(),
            "expires_at": expires_at,
            **terms,
        }
        detail: dict[str, Any] = {
            "token": row["id"],
            "role": role,
            "name": name,
            "binds": [*session.get("bind", ())],
            **for_the_record(session.get("targets") or {}),
            **terms,
        }
        with self._record.transaction() as transaction:
            stored = row | session | {"secret_digest": secret_digest(token)}
            if not upsert(transaction.connection, tokens, stored):
                message = "That token was already made, and is shown only once."
                raise ToolcellError("invalid_request", message, status=409)
            kind: EntryKind = "session" if session else "token"
            bound = len(jsontext.dumps([session.get("bind"), session.get("targets")]))
            transaction.add(Entry(kind, caller.workspace, caller.actor, detail, kept_beside=bound))
        return IssuedToken(token=token, **row)

    async def _find(self, column: str, value: str) -> Caller:
        def load(connection: Connection) -> Caller:
            live = tokens.c.revoked_at.is_(None)
            row = connection.execute(select(tokens).where(tokens.c[column] == value, live)).first()
            if row is None:
                raise ToolcellError("unauthorized", "The token is unknown or was revoked.")
            return _caller(row)

        await self._database.refresh()
        caller = await self._database.cached(_cache_key(value), load)
        if caller.expires_at is not None and caller.expires_at <= now_ms():
            raise ToolcellError("unauthorized", "The token has expired.")
        if not caller.session:
            self._used_at[caller.token_id] = now_ms()
        return caller


def live_token_of(connection: Connection, workspace: str, actor: str) -> str | None:
    """The id of a token that can act as `actor`, either itself or with a model behind it."""
    own = tokens.c.role + ":" + tokens.c.name
    query = select(tokens.c.id).filter_by(workspace=workspace, opened_by=None, revoked_at=None)
    query = query.where(
        own.in_({actor, actor.removeprefix("agent:")}),
        or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > now_ms()),
    )
    token_id: str | None = connection.scalar(query.limit(1))
    return token_id


def _cache_key(id_or_digest: str) -> str:
    return f"token {id_or_digest}"


def secret_digest(secret: str) -> str:
    # It is 256 random bits, so a fast hash leaves nothing to guess.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _caller(row: Row[Any]) -> Caller:
    session = row.id if row.opened_by is not None else ""
    actor = _session_actor(session, row.name) if session else f"{row.role}:{row.name}"
    rights = RIGHTS[row.role]
    if row.answers_approvals:
        rights |= {"answer its sessions' approvals"}
    own = (row.workspace, row.role, actor, rights, row.id, session, row.bind or {}, row.expires_at)
    limits = Coverage(tuple(row.tools or ()), tuple(row.connections or ()))
    return Caller(*own, **row.targets or {}, coverage=limits if any(limits) else None)


def _session_actor(session: str, host: str) -> str:
    return f"session:{session}@{host}"
