"""A connection's secrets, and how they are kept: sealed, and changed under the row's lock."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, unquote_plus

import httpx
import sqlalchemy
from pydantic import BaseModel, Field
from sqlalchemy import select, update

from toolcell.audit.writer import RecordWriter, Transaction
from toolcell.connections import aws
from toolcell.connections.definition import (
    Auth,
    AwsSigV4,
    Basic,
    Bearer,
    ConnectionSpec,
    Header,
    NewConnection,
    NoAuth,
    OAuth2,
    Query,
)
from toolcell.errors import ToolcellError
from toolcell.store.database import invalidate
from toolcell.store.keys import Keys
from toolcell.store.tables import connections


class Token(BaseModel):
    access: str = Field(repr=False)
    refresh: str | None = Field(repr=False)
    renew_at: int | None


class Login(BaseModel):
    """One that has begun, and waits for the browser to come back."""

    state: str = Field(repr=False)
    verifier: str = Field(repr=False)
    redirect_uri: str
    actor: str
    expires_at: int


class Credential(BaseModel):
    auth: Auth
    token: Token | None = None
    login: Login | None = None
    renewing_until: int = 0  # one replica's lease on the refresh token

    @property
    def can_log_in(self) -> bool:
        return isinstance(self.auth, OAuth2) and self.auth.authorize_url is not None

    @property
    def headers(self) -> dict[str, str]:
        match self.auth:
            case Bearer(token=token):
                return {"authorization": f"Bearer {token}"}
            case Header(name=name, value=value):
                return {name: value}
            case Basic(username=username, password=password):
                return {"authorization": f"Basic {_base64(f'{username}:{password}')}"}
            case OAuth2() if self.token:
                return {"authorization": f"Bearer {self.token.access}"}
        return {}

    def added_to(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: bytes
    ) -> tuple[httpx.URL, dict[str, str]]:
        """The URL and headers to send. Either may hold a secret, so neither is ever kept."""
        match self.auth:
            case AwsSigV4():
                return aws.signed(self.auth, method, url, headers, body, datetime.now(UTC))
            case Query(name=name, value=value):
                # In place of an SDK's made-up key, or the redacted one in a link to the next page.
                given = filter(None, url.query.decode().split("&"))
                kept = [each for each in given if unquote_plus(each.partition("=")[0]) != name]
                query = "&".join([*kept, f"{quote(name)}={quote(value, safe='')}"])
                return url.copy_with(query=query.encode()), headers
        return url, headers | self.headers

    @property
    def secrets(self) -> tuple[str, ...]:
        """All that must not come back in a response."""
        found: list[str | None] = []
        match self.auth:
            case Bearer(token=token):
                found = [token]
            case Header(value=value):
                found = [value, value.rpartition(" ")[2]]  # also without its scheme
            case Query(value=value):
                found = [value]
            case AwsSigV4(secret_access_key=secret, session_token=session_token):
                found = [secret, session_token]
            case Basic(username=username, password=password):
                pair = f"{username}:{password}"
                found = [_base64(pair), pair, *_secret_halves(username, password)]
            case OAuth2(client_secret=client_secret):
                found = [client_secret]
        if self.token:
            found += [self.token.access, self.token.refresh]
        return tuple(dict.fromkeys(filter(None, found)))


def _secret_halves(username: str, password: str) -> list[str]:
    """Some APIs take their key as the user name, with a fixed word for a password."""
    if len(password) < 4 or password.lower() in ("api_token", "x-oauth-basic"):
        return [username] if len(username) >= 8 else []
    is_a_word = not any(map(str.isdigit, password))
    is_a_name = "@" in username or re.fullmatch(r"[a-z]+([-_.][a-z]+)+", username)
    may_be_a_key = len(username) >= max(16, len(password) + 1) and not is_a_name
    return [username, password] if is_a_word and may_be_a_key else [password]


@dataclass(frozen=True, slots=True)
class Stored:
    workspace: str
    name: str
    definition: ConnectionSpec
    credential: Credential
    updated_at: int


class Vault:
    def __init__(self, record: RecordWriter, keys: Keys) -> None:
        self._record = record
        self._keys = keys

    def seal(self, sql: sqlalchemy.Connection, credential: Credential) -> bytes:
        return self._keys.seal_for_row(sql, credential.model_dump_json().encode())

    def load(self, sql: sqlalchemy.Connection, *, lock: bool = False, **where: str) -> list[Stored]:
        query = select(connections).filter_by(**where).order_by(connections.c.name)
        return [
            Stored(
                row.workspace,
                row.name,
                ConnectionSpec.model_validate(row.definition),
                Credential.model_validate_json(self._keys.unseal(bytes(row.sealed_credential))),
                row.updated_at,
            )
            for row in sql.execute(query.with_for_update() if lock else query)
        ]

    def find(
        self, sql: sqlalchemy.Connection, workspace: str, name: str, *, lock: bool = False
    ) -> Stored:
        for stored in self.load(sql, lock=lock, workspace=workspace, name=name):
            return stored
        raise ToolcellError("not_found", f"There is no connection {name[:100]!r}.")

    @contextmanager
    def changing(self, workspace: str, name: str) -> Iterator[tuple[Stored, Transaction]]:
        """Whatever the block does to the credential is stored."""
        with self._record.transaction() as transaction:
            sql = transaction.connection
            stored = self.find(sql, workspace, name, lock=True)
            before = stored.credential.model_copy()
            yield stored, transaction
            if stored.credential != before:
                change = update(connections).filter_by(workspace=workspace, name=name)
                sql.execute(change.values(sealed_credential=self.seal(sql, stored.credential)))
            if stored.credential.token != before.token:
                invalidate(sql)


def credential_for(new: NewConnection, old: Stored | None) -> Credential:
    """What a connection holds once it is defined or edited."""
    credential = _merged(new, old)
    auth = credential.auth
    if isinstance(auth, OAuth2) and not (auth.authorize_url or auth.client_secret):
        raise ToolcellError("invalid_request", "Give `authorize_url`, `client_secret` or both.")
    return credential


def _merged(new: NewConnection, old: Stored | None) -> Credential:
    if old is None or isinstance(old.credential.auth, NoAuth):
        return Credential(auth=new.auth or NoAuth())
    before, after = httpx.URL(old.definition.base_url), httpx.URL(new.base_url)
    moved = (before.scheme, before.netloc) != (after.scheme, after.netloc)
    auth = new.auth
    if isinstance(auth, OAuth2) and isinstance(old.credential.auth, OAuth2):
        auth = _with_stored_secret(auth, old.credential.auth, moved=moved)
    if not moved and auth in (None, old.credential.auth):
        return old.credential  # with its tokens, so that an edit costs no login
    if auth is None:
        message = "A stored credential does not follow a connection to another host. Give `auth`."
        raise ToolcellError("invalid_request", message)
    return Credential(auth=auth)


def _with_stored_secret(new: OAuth2, old: OAuth2, *, moved: bool) -> OAuth2:
    left_out = {"client_secret", "client_auth"} - new.model_fields_set
    same_client = (new.token_url, new.client_id) == (old.token_url, old.client_id)
    if same_client and not moved:
        return new.model_copy(update=old.model_dump(include=left_out))
    if old.client_secret and "client_secret" in left_out:
        message = (
            "A stored client secret does not follow a connection to another host, token URL or "
            "client. Give the secret again, or remove it with null."
        )
        raise ToolcellError("invalid_request", message)
    return new


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
