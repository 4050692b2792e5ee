"""Browsers that are signed in to the console. Each holds a secret that stands for a token."""

import secrets
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from sqlalchemy import delete, insert, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.auth.groups import IN_THE_CONSOLE, console_access, workspaces_of
from toolcell.auth.tokens import Tokens, secret_digest
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import SignOnSection
from toolcell.store.ids import now_ms
from toolcell.store.tables import sign_ins

if TYPE_CHECKING:
    from toolcell.auth.people import Person

SIGN_IN_COOKIE: Final = "toolcell_sign_in"
LIFETIME_SECONDS: Final = 12 * 3600


class SignIn(NamedTuple):
    caller: Caller
    other_workspaces: tuple[str, ...] = ()  # that a person could change to


class SignIns:
    def __init__(self, record: RecordWriter, tokens: Tokens, sign_on: SignOnSection) -> None:
        self._record = record
        self._tokens = tokens
        self._sign_on = sign_on

    def open(self, caller: Caller, person: "Person | None" = None) -> str:
        """The secret for the browser to keep, so that it never has to keep the token."""
        if "answer approvals" not in caller.rights:
            message = f"Only admin and approver tokens can sign in (role: {caller.role})."
            raise ToolcellError("forbidden", message)
        secret = secrets.token_urlsafe(32)
        row = {
            "secret_digest": secret_digest(secret),
            "token_id": caller.token_id,
            "expires_at": now_ms() + LIFETIME_SECONDS * 1000,
            "groups": person and person.groups,
        }
        detail: dict[str, Any] = {"token": caller.token_id}
        if person:
            detail |= {"issuer": person.issuer, "subject": person.subject}
            detail |= {"email": person.verified_email, "groups": person.groups}
        with self._record.transaction() as transaction:
            connection = transaction.connection
            connection.execute(delete(sign_ins).where(sign_ins.c.expires_at <= now_ms()))
            connection.execute(insert(sign_ins), row)
            transaction.add(Entry("sign_in", caller.workspace, caller.actor, detail))
        return secret

    async def find(self, secret: str) -> SignIn:
        """Who holds this secret, for as long as both the sign-in and its token last."""
        query = select(sign_ins).where(
            sign_ins.c.secret_digest == secret_digest(secret), sign_ins.c.expires_at > now_ms()
        )
        row = await self._record.database.query(
            lambda connection: connection.execute(query).first()
        )
        if row is None:
            raise ToolcellError("unauthorized", "Sign in first.")
        caller = await self._tokens.recheck(row.token_id)
        if row.groups is None:
            return SignIn(caller)
        # By today's policy, which may give a person's groups less than it did.
        access = console_access(self._sign_on, row.groups, caller.workspace)
        if access is None or access.role != caller.role:
            raise ToolcellError("unauthorized", "Your role has changed. Sign in again.")
        workspaces = workspaces_of(self._sign_on, row.groups, IN_THE_CONSOLE)
        others = tuple(each for each in workspaces if each != caller.workspace)
        return SignIn(replace(caller, coverage=access.coverage), others)

    def close(self, secret: str) -> None:
        with self._record.database.write(synced=True) as connection:
            connection.execute(delete(sign_ins).filter_by(secret_digest=secret_digest(secret)))
