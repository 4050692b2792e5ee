"""Browsers that are signed in to the console. Each holds a secret that stands for a token."""

import secrets
from typing import Final

from sqlalchemy import delete, insert, select

from toolcell.audit.writer import Entry, RecordWriter
from toolcell.auth.tokens import Tokens, secret_digest
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.store.ids import now_ms
from toolcell.store.tables import sign_ins

SIGN_IN_COOKIE: Final = "toolcell_sign_in"
LIFETIME_SECONDS: Final = 12 * 3600


class SignIns:
    def __init__(self, record: RecordWriter, tokens: Tokens) -> None:
        self._record = record
        self._tokens = tokens

    def open(self, caller: Caller) -> str:
        """The secret for the browser to keep, so that it never has to keep the token."""
        if "answer approvals" not in caller.rights:
            message = f"Only admin and approver tokens can sign in (role: {caller.role})."
            raise ToolcellError("forbidden", message)
        secret = secrets.token_urlsafe(32)
        row = {
            "secret_digest": secret_digest(secret),
            "token_id": caller.token_id,
            "expires_at": now_ms() + LIFETIME_SECONDS * 1000,
        }
        with self._record.transaction() as transaction:
            connection = transaction.connection
            connection.execute(delete(sign_ins).where(sign_ins.c.expires_at <= now_ms()))
            connection.execute(insert(sign_ins), row)
            detail = {"token": caller.token_id}
            transaction.add(Entry("sign_in", caller.workspace, caller.actor, detail))
        return secret

    async def caller(self, secret: str) -> Caller:
        """Who holds this secret, for as long as both the sign-in and its token last."""
        query = select(sign_ins.c.token_id).where(
            sign_ins.c.secret_digest == secret_digest(secret), sign_ins.c.expires_at > now_ms()
        )
        token_id = await self._record.database.query(lambda connection: connection.scalar(query))
        if token_id is None:
            raise ToolcellError("unauthorized", "Sign in first.")
        return await self._tokens.recheck(token_id)

    def close(self, secret: str) -> None:
        with self._record.database.write(synced=True) as connection:
            connection.execute(delete(sign_ins).filter_by(secret_digest=secret_digest(secret)))
