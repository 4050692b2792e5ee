"""People who come by single sign-on: their names in the record, and what their groups give them.

A person has a row among the tokens for each workspace and role that they have used. It has no
secret, but an admin can list and revoke it like any other.
"""

import asyncio
import base64
import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from sqlalchemy import Connection, select

from toolcell import jsontext
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.auth.groups import Membership
from toolcell.auth.tokens import Tokens, secret_digest
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.store.database import upsert
from toolcell.store.ids import now_ms
from toolcell.store.tables import tokens

_NOT_IN_A_NAME: Final = re.compile(r"[^A-Za-z0-9_.-]")


@dataclass(frozen=True, slots=True)
class Person:
    """As the provider described them in one token."""

    issuer: str
    subject: str
    verified_email: str | None
    groups: Sequence[str]
    issued_at: int

    @property
    def id(self) -> str:
        """Only these two are stable and unique. An email can change, or pass to someone else."""
        digest = hashlib.sha256(jsontext.dumps([self.issuer, self.subject])).digest()
        return base64.b32encode(digest[:10]).decode().lower()

    @property
    def name(self) -> str:
        """No token's name has a `~`. In an actor, `@` would stand before a session's host."""
        readable = (self.verified_email or self.subject).replace("@", "_at_")
        return f"{_NOT_IN_A_NAME.sub('_', readable)[:64]}~{self.id}"


class People:
    def __init__(self, record: RecordWriter, issued: Tokens) -> None:
        self._record, self._tokens = record, issued

    async def caller(self, person: Person, access: Membership) -> Caller:
        database = self._record.database
        await database.refresh()
        key = ("person", person.id, access.workspace, access.role)
        token_id, revoked_at = await database.cached(key, partial(_current, person, access))
        if person.issued_at <= revoked_at:
            message = "An admin revoked this person's access. Sign in at the provider again."
            raise ToolcellError("unauthorized", message)
        try:
            caller = await self._tokens.recheck(token_id)
        except ToolcellError as error:
            if error.code != "unauthorized":
                raise
            await asyncio.to_thread(self._add, person, access, token_id)
            caller = await self._tokens.recheck(token_id)
        return replace(caller, coverage=access.coverage)

    def _add(self, person: Person, access: Membership, token_id: str) -> None:
        place = {"person": person.id, "workspace": access.workspace, "role": access.role}
        with self._record.transaction() as transaction:
            connection = transaction.connection
            # The first name stays, because a name owns things and an email can change.
            name = connection.scalar(select(tokens.c.name).filter_by(**place).limit(1))
            name = name or person.name
            row = place | {"id": token_id, "name": name, "created_at": now_ms()}
            unusable = secret_digest(secrets.token_urlsafe(32))
            if upsert(connection, tokens, row | {"secret_digest": unusable}):
                detail = {"token": token_id, "role": access.role, "name": name}
                detail |= {"issuer": person.issuer, "subject": person.subject}
                transaction.add(Entry("token", access.workspace, f"{access.role}:{name}", detail))


def _current(person: Person, access: Membership, connection: Connection) -> tuple[str, int]:
    """The id of their row, which every replica works out alike, and their last revocation."""
    query = select(tokens.c.revoked_at).filter_by(person=person.id, workspace=access.workspace)
    revoked_at = max((each or 0 for each in connection.scalars(query)), default=0)
    facts = jsontext.dumps([person.id, access.workspace, access.role, revoked_at])
    return f"tok_{hashlib.sha256(facts).hexdigest()[:34]}", revoked_at
