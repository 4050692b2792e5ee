"""Single sign-on: the console's code flow, and the access tokens that `/mcp` takes.

Authlib builds the messages and checks an ID token's claims. This loads only if the policy names a
provider.
"""

import asyncio
import hmac
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Final

from authlib.common.security import generate_token
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.client import DEFAULT_HEADERS
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError

from toolcell.auth import groups
from toolcell.auth.attempts import SignOnAttempt
from toolcell.auth.people import People, Person
from toolcell.auth.provider import TIMEOUT_SECONDS, Provider
from toolcell.caller import Caller, Role
from toolcell.errors import SetupError, ToolcellError
from toolcell.policy import KB, SignOnSection

SECRET_VARIABLE: Final = "TOOLCELL_SIGN_ON_SECRET"
_LEEWAY_SECONDS: Final = 30  # for the provider's clock
_LONGEST_TOKEN: Final = 32 * KB
_EXCHANGES_AT_ONCE: Final = 16  # anyone can start one, with a made-up code


class SignOn:
    def __init__(self, settings: SignOnSection, people: People) -> None:
        if not (secret := os.environ.get(SECRET_VARIABLE, "").strip()):
            raise SetupError(f"The policy turns on sign-on. Set {SECRET_VARIABLE} to its secret.")
        self._settings, self._people, self._secret = settings, people, secret
        self._provider = Provider(settings.issuer)
        self._redirect_uri = f"{settings.origin}/console/sign-on/callback"
        self._exchanges = asyncio.Semaphore(_EXCHANGES_AT_ONCE)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["SignOn"]:
        """It does not wait for the provider, so the service starts while that is down."""
        refreshing = asyncio.create_task(self._provider.keep_fresh())
        try:
            yield self
        finally:
            refreshing.cancel()
            await asyncio.wait([refreshing])

    async def begin(self, workspace: str, next_page: str) -> tuple[str, SignOnAttempt]:
        """The URL to send a browser to, and what it must bring back."""
        metadata = await self._provider.metadata()
        state, nonce, verifier = (generate_token(48) for _ in range(3))
        attempt = SignOnAttempt(state, nonce, verifier, workspace, next_page)
        # Some providers tell the groups only under that scope, and others refuse it as unknown.
        scopes = ["openid", "email", "profile"] + ["groups"] * (
            "groups" in metadata.scopes_supported
        )
        url: str = prepare_grant_uri(
            metadata.authorization_endpoint,
            self._settings.client_id,
            "code",
            self._redirect_uri,
            scopes,
            attempt.state,
            nonce=attempt.nonce,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )
        return url, attempt

    async def finish(
        self, attempt: SignOnAttempt, answer: Mapping[str, str]
    ) -> tuple[Caller, Person]:
        """Who has come back with `answer`, the query of the provider's redirect."""
        state = answer.get("state", "").encode(errors="replace")
        if not hmac.compare_digest(state, attempt.state.encode()):
            raise _failed("this browser did not start it, or has started another since")
        metadata = await self._provider.metadata()
        is_named = metadata.authorization_response_iss_parameter_supported or "iss" in answer
        if is_named and answer.get("iss") != metadata.issuer:
            raise _failed("the answer is from another provider")
        if "code" not in answer:
            raise _failed(f"the provider answered `{answer.get('error', '')[:60]}`")
        try:
            async with asyncio.timeout(3 * TIMEOUT_SECONDS), self._exchanges:
                person = self._person(await self._exchange(attempt, answer["code"]))
        except TimeoutError as error:
            raise ToolcellError("overloaded", "Too many are signing in. Try again.") from error
        except (JoseError, ValueError) as error:
            raise _failed(f"the provider's ID token is not valid ({error})") from error
        workspace = self._workspace(person, groups.IN_THE_CONSOLE, attempt.workspace)
        access = groups.console_access(self._settings, person.groups, workspace)
        assert access is not None
        return await self._people.caller(person, access), person

    async def agent(self, access_token: str, workspace: str) -> Caller:
        """Whose agent holds this token, which the provider must have issued for `/mcp`."""
        audience = self._settings.mcp_audience or self._settings.mcp_url
        try:
            if len(access_token) > _LONGEST_TOKEN or access_token.count(".") != 2:
                raise ValueError("it is not a JWT of up to 32 kB")
            token = await self._provider.verify(access_token)
            self._check(claims := token.claims, audience)
            if _is_id_token(token):
                raise ValueError("it is an ID token")
            if "cnf" in claims:
                raise ValueError("it is bound to a key, and only bearer tokens are taken")
            person = self._person(claims)
        except (JoseError, ValueError) as error:
            message = f"That is no valid access token for {audience}: {str(error)[:200]}."
            raise ToolcellError("unauthorized", message) from error
        access = groups.Membership(self._workspace(person, groups.OVER_MCP, workspace), "agent")
        caller = await self._people.caller(person, access)
        return replace(caller, expires_at=int(claims["exp"] + _LEEWAY_SECONDS) * 1000)

    async def _exchange(self, attempt: SignOnAttempt, code: str) -> dict[str, Any]:
        """The claims about whoever the code was issued to. The provider's tokens are not kept."""
        metadata, client_id = await self._provider.metadata(), self._settings.client_id
        takes_basic = "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if takes_basic else "client_secret_post"
        form = prepare_token_request(
            "authorization_code", "", self._redirect_uri, code=code, code_verifier=attempt.verifier
        )
        url, headers, form = ClientAuth(client_id, self._secret, method).prepare(
            "POST", metadata.token_endpoint, dict(DEFAULT_HEADERS), form
        )
        issued = await self._provider.ask(url, dict(headers), form)
        if issued.get("error") == "invalid_client":
            raise _failed(f"the provider refused `sign_on.client_id` or {SECRET_VARIABLE}")
        if "id_token" not in issued:
            raise _failed("the provider refused the code, which may be used or too old")
        token = await self._provider.verify(str(issued["id_token"]))
        self._check(token.claims, client_id)
        access_token = issued.get("access_token")
        expected = {"nonce": attempt.nonce, "client_id": client_id, "access_token": access_token}
        CodeIDToken(token.claims, token.header, params=expected).validate(leeway=_LEEWAY_SECONDS)
        if token.claims.keys() >= {self._settings.groups_claim, "email"}:
            return token.claims
        if metadata.userinfo_endpoint is None:
            return token.claims
        bearer = {"Authorization": f"Bearer {access_token}"}
        more = await self._provider.ask(metadata.userinfo_endpoint, bearer)
        if more.get("sub") != token.claims["sub"]:
            raise _failed("the provider described another person than it signed in")
        # An email and its `email_verified` must come from the same place.
        email = token.claims if "email" in token.claims else more
        return more | token.claims | {key: email.get(key) for key in ("email", "email_verified")}

    def _check(self, claims: dict[str, Any], audience: str) -> None:
        jwt.JWTClaimsRegistry(
            leeway=_LEEWAY_SECONDS,
            iss={"essential": True, "value": self._settings.issuer},
            aud={"essential": True, "value": audience},
            sub={"essential": True},
            exp={"essential": True},
            iat={"essential": True},
        ).validate(claims)

    def _person(self, claims: dict[str, Any]) -> Person:
        given = claims.get(self._settings.groups_claim)
        given = given if isinstance(given, list) else [given]
        known = dict.fromkeys(each.name for each in self._settings.groups if each.name in given)
        email = claims.get("email") if claims.get("email_verified") is True else None
        return Person(
            issuer=self._settings.issuer,
            subject=str(claims["sub"]),
            verified_email=email if isinstance(email, str) else None,
            groups=list(known),
            issued_at=int(claims["iat"] * 1000),
        )

    def _workspace(self, person: Person, roles: tuple[Role, ...], wanted: str) -> str:
        """The one that they asked for, or else their first."""
        open_to_them = groups.workspaces_of(self._settings, person.groups, roles)
        if open_to_them and (not wanted or wanted in open_to_them):
            return wanted or open_to_them[0]
        where = f" in the workspace {wanted[:64]!r}" if wanted else ""
        message = (
            f"The provider knows you as {person.verified_email or person.subject}, but none of "
            f"your groups gives the role {' or '.join(roles)}{where}. Ask an admin to add you to "
            f"a group in `sign_on.groups`, and to check that the provider sends the claim "
            f"`{self._settings.groups_claim}`."
        )
        raise ToolcellError("forbidden", message)


def _is_id_token(token: jwt.Token) -> bool:
    """A provider can be set to add an API's audience to these, and clients do not guard them."""
    claims = token.claims.keys()
    # Many access tokens lack the type of RFC 9068, and some repeat the nonce.
    if token.header.get("typ") in ("at+jwt", "application/at+jwt") or claims & {"scope", "scp"}:
        return False
    return bool(claims & {"nonce", "at_hash", "c_hash"})


def _failed(reason: str) -> ToolcellError:
    return ToolcellError("forbidden", f"The sign-in failed: {reason}. Try again.")
