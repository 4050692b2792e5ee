"""OAuth 2: an admin's login, with PKCE, and tokens that one replica at a time renews.

Authlib builds the messages; they travel like any other request of the connection.
"""

import asyncio
import hmac
import re
from typing import Final

import httpx
import msgspec
from authlib.common.security import generate_token
from authlib.common.urls import add_params_to_qs, add_params_to_uri
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.client import DEFAULT_HEADERS
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from toolcell.audit.writer import Entry
from toolcell.caller import Caller
from toolcell.connections.credentials import Credential, Login, Stored, Token, Vault
from toolcell.connections.definition import OAuth2
from toolcell.connections.transport import NoResponse, Transport
from toolcell.errors import ToolcellError
from toolcell.store.ids import now_ms

_LOGIN_MS: Final = 600_000
_EARLY_SECONDS: Final = 60  # a token is renewed this long before it ends, or halfway
_POLL_SECONDS: Final = 0.05
# Anything else that a server says may echo a secret.
_KNOWN_ERRORS: Final = ("invalid_request", "invalid_client", "invalid_scope", "unauthorized_client")


class _Issued(msgspec.Struct):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float | None = None
    error: str = ""


class OAuth:
    def __init__(self, vault: Vault, transport: Transport) -> None:
        self._vault = vault
        self._transport = transport
        self._renewals: dict[tuple[str, str, str | None], asyncio.Task[Credential]] = {}

    def begin_login(self, caller: Caller, name: str, redirect_uri: str) -> str:
        """The URL to send the admin's browser to."""
        caller.require("administer")
        login = Login(
            state=f"{name}~{generate_token(32)}",
            verifier=generate_token(64),
            redirect_uri=redirect_uri,
            actor=caller.actor,
            expires_at=now_ms() + _LOGIN_MS,
        )
        with self._vault.changing(caller.workspace, name) as (stored, _):
            auth = stored.credential.auth
            if not isinstance(auth, OAuth2) or auth.authorize_url is None:
                raise ToolcellError("invalid_request", f"The connection {name!r} has no login.")
            stored.credential.login = login
        url: str = prepare_grant_uri(
            add_params_to_uri(auth.authorize_url, auth.token_params),
            auth.client_id,
            "code",
            redirect_uri,
            auth.scopes,
            login.state,
            code_challenge=create_s256_code_challenge(login.verifier),
            code_challenge_method="S256",
        )
        return url

    async def finish_login(self, caller: Caller, state: str, code: str) -> str:
        """Trade the code for tokens, and return the connection's name."""
        caller.require("administer")
        if not code:
            raise ToolcellError("invalid_request", "The login came back without a code.")
        stored, login = await asyncio.to_thread(self._take_login, caller, state)
        form = prepare_token_request(
            "authorization_code", "", login.redirect_uri, code=code, code_verifier=login.verifier
        )
        try:
            token = await self._fetch(stored, form)
        except NoResponse as error:
            raise ToolcellError("invalid_request", f"The login failed: {error}.") from error
        if token is None:
            raise ToolcellError("invalid_request", "The login failed: its code was refused.")
        await asyncio.to_thread(self._keep_login, caller, stored, token)
        return stored.name

    async def current(self, stored: Stored, rejected: Token | None = None) -> Credential:
        """The credential, with a token that should work. Raises NoResponse or `grant_required`."""
        credential = stored.credential
        if not isinstance(credential.auth, OAuth2) or _is_fresh(credential.token, rejected):
            return credential
        key = (stored.workspace, stored.name, rejected.access if rejected else None)
        if key not in self._renewals:
            self._renewals[key] = asyncio.create_task(self._renew(stored, rejected))
            self._renewals[key].add_done_callback(lambda _: self._renewals.pop(key))
        # Shielded: the server may have spent the old refresh token, so the new one must be kept.
        return await asyncio.shield(self._renewals[key])

    def _take_login(self, caller: Caller, state: str) -> tuple[Stored, Login]:
        with self._vault.changing(caller.workspace, state.partition("~")[0]) as (stored, _):
            login, stored.credential.login = stored.credential.login, None
            if (
                login is None
                or not hmac.compare_digest(login.state.encode(), state.encode())
                or login.actor != caller.actor
                or login.expires_at <= now_ms()
            ):
                message = "This login was not begun by you, is used up or has expired. Begin again."
                raise ToolcellError("forbidden", message)
        return stored, login

    def _keep_login(self, caller: Caller, begun: Stored, token: Token) -> None:
        with self._vault.changing(begun.workspace, begun.name) as (stored, transaction):
            _check_unchanged(begun, stored)
            stored.credential.token = token
            detail = {"connection": stored.name, "change": "login"}
            transaction.add(Entry("connection", caller.workspace, caller.actor, detail))

    async def _renew(self, known: Stored, rejected: Token | None) -> Credential:
        while (stored := await asyncio.to_thread(self._lease, known, rejected)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        token = stored.credential.token
        if _is_fresh(token, rejected):  # another replica has seen to it
            return stored.credential
        try:
            token = await self._successor(stored)
        finally:
            credential = await asyncio.to_thread(self._release, stored, token)
        if credential.token is None:
            raise _needs_login(stored)
        return credential

    def _lease(self, known: Stored, rejected: Token | None) -> Stored | None:
        """The connection, with a fresh token or the sole right to renew it; else None."""
        with self._vault.changing(known.workspace, known.name) as (stored, _):
            _check_unchanged(known, stored)
            credential = stored.credential
            if not _is_fresh(credential.token, rejected):
                if credential.token is None and credential.can_log_in:
                    raise _needs_login(stored)
                if credential.renewing_until > now_ms():
                    return None
                longest_ms = (self._transport.limits.timeout_seconds + 15) * 1000
                credential.renewing_until = now_ms() + longest_ms
        return stored

    def _release(self, leased: Stored, token: Token | None) -> Credential:
        with self._vault.changing(leased.workspace, leased.name) as (stored, _):
            credential = stored.credential
            credential.renewing_until = 0
            # Unless an admin has logged in again, or replaced the credential, in the meantime.
            before = leased.credential
            if credential.auth == before.auth and credential.token == before.token:
                credential.token = token
        _check_unchanged(leased, stored)
        return credential

    async def _successor(self, stored: Stored) -> Token | None:
        auth, old = stored.credential.auth, stored.credential.token
        if isinstance(auth, OAuth2) and auth.authorize_url is None:
            form = prepare_token_request("client_credentials", scope=auth.scopes or None)
            return await self._fetch(stored, form)
        if old is None or old.refresh is None:
            return None
        form = prepare_token_request("refresh_token", refresh_token=old.refresh)
        new = await self._fetch(stored, form)
        return new and new.model_copy(update={"refresh": new.refresh or old.refresh})

    async def _fetch(self, stored: Stored, form: str) -> Token | None:
        """None if the server says that the code or the refresh token is no good."""
        auth = stored.credential.auth
        assert isinstance(auth, OAuth2)
        form = add_params_to_qs(form, auth.token_params)
        method = auth.client_auth if auth.client_secret else "none"
        client = ClientAuth(auth.client_id, auth.client_secret, method)
        url, headers, body = client.prepare("POST", auth.token_url, dict(DEFAULT_HEADERS), form)
        try:
            response = await self._transport.send(
                "POST",
                httpx.URL(url),
                headers,
                body.encode(),
                allow_private=stored.definition.allow_private,
                has_secret=True,
                repeatable=False,
            )
            issued = msgspec.json.decode(response.body, type=_Issued, strict=False)
        except (NoResponse, msgspec.DecodeError):
            raise NoResponse("its OAuth server gave no usable answer", sent=False) from None
        if issued.error == "invalid_grant":
            return None
        if response.status != 200 or not re.fullmatch(r"[!-~]+", issued.access_token):
            why = issued.error if issued.error in _KNOWN_ERRORS else f"HTTP {response.status}"
            raise NoResponse(f"its OAuth server gave no token ({why})", sent=False)
        renew_at = None
        if life := issued.expires_in:
            renew_at = now_ms() + int(max(life - _EARLY_SECONDS, life / 2) * 1000)
        return Token(access=issued.access_token, refresh=issued.refresh_token, renew_at=renew_at)


def _is_fresh(token: Token | None, rejected: Token | None) -> bool:
    if token is None or token == rejected:
        return False
    return token.renew_at is None or token.renew_at > now_ms()


def _check_unchanged(before: Stored, now: Stored) -> None:
    # Else a token that is meant for the new host could go to the old one.
    same_host = before.definition.base_url == now.definition.base_url
    if not same_host or before.credential.auth != now.credential.auth:
        message = f"The connection {now.name!r} has just been redefined. Try again."
        raise ToolcellError("grant_required", message, {"connection": now.name}, retryable=True)


def _needs_login(stored: Stored) -> ToolcellError:
    message = f"The connection {stored.name!r} waits for an admin to log in, from the console."
    return ToolcellError("grant_required", message, {"connection": stored.name})
