"""The OpenID Connect provider as the service sees it: its endpoints, and its signing keys."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass
from typing import Any, Final

import httpx
import msgspec
from joserfc import jws, jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from toolcell.errors import ToolcellError
from toolcell.policy import MB, SecureUrl

log = logging.getLogger("toolcell")

TIMEOUT_SECONDS: Final = 5
REFETCH_SECONDS: Final = 2  # so that tokens with made-up key ids cannot flood the provider
_REFRESH_SECONDS: Final = 60  # how long a key that the provider has withdrawn still works
_MOST_WAITING: Final = 200
# None with a shared secret, so that a public key can never serve as one.
_ALGORITHMS: Final = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
]
_SIGNATURES: Final = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)


class Metadata(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: SecureUrl
    token_endpoint: SecureUrl
    jwks_uri: SecureUrl
    userinfo_endpoint: SecureUrl | None = None
    scopes_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    authorization_response_iss_parameter_supported: bool = False


@dataclass(frozen=True, slots=True)
class _Published:
    metadata: Metadata
    keys: KeySet


class Provider:
    """What it last published stays in use while it is down."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        # The environment's proxy and certificates apply, except to a provider on loopback.
        self._http = httpx.AsyncClient(trust_env=issuer.startswith("https:"), timeout=None)
        self._published: _Published | None = None
        self._failure: str | None = None  # of the last fetch
        self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()
        self._waiting = 0

    async def metadata(self) -> Metadata:
        return (self._published or await self._refetch()).metadata

    async def verify(self, token: str) -> jwt.Token:
        """Checks the signature alone. Raises a JoseError or ValueError if that is not good."""
        published = self._published or await self._refetch()
        try:
            return _decode(token, published.keys)
        except InvalidKeyIdError:  # the provider may have a new key
            return _decode(token, (await self._refetch()).keys)

    async def ask(self, url: str, headers: dict[str, str], form: str = "") -> dict[str, Any]:
        """The JSON object that it answers to a GET, or to a POST of `form`."""
        method, headers = "POST" if form else "GET", {"Accept": "application/json"} | headers
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._http.stream(method, url, headers=headers, content=form or None) as response,
            ):
                if response.status_code not in ((200, 400, 401) if form else (200,)):
                    raise unavailable(f"{url} answered with status {response.status_code}")
                body = bytearray()
                async for part in response.aiter_bytes():
                    body += part
                    if len(body) > MB:
                        raise unavailable(f"{url} answered with over 1 MB")
            return msgspec.json.decode(body, type=dict[str, Any])
        except TimeoutError as error:
            raise unavailable(f"{url} did not answer in {TIMEOUT_SECONDS} seconds") from error
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError) as error:
            raise unavailable(f"{url} gave no usable answer ({error})") from error

    async def keep_fresh(self) -> None:
        """Runs until it is cancelled."""
        async with self._http:
            while True:
                async with self._fetching:
                    await self._fetch()
                await asyncio.sleep(_REFRESH_SECONDS)

    async def _refetch(self) -> _Published:
        """Requests that arrive together share one fetch. Raises if the last one failed."""
        if self._waiting >= _MOST_WAITING:
            raise unavailable("it is slow to answer")
        self._waiting += 1
        try:
            async with self._fetching:
                if time.monotonic() - self._fetched_at > REFETCH_SECONDS:
                    await self._fetch()
        finally:
            self._waiting -= 1
        if self._failure or self._published is None:
            raise ToolcellError("server_unavailable", self._failure or "Try again shortly.")
        return self._published

    async def _fetch(self) -> None:
        try:
            self._published, self._failure = await self._read_published(), None
        except ToolcellError as error:
            if error.message != self._failure:
                log.warning("%s", error.message)
            self._failure = error.message
        finally:
            self._fetched_at = time.monotonic()

    async def _read_published(self) -> _Published:
        url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            metadata = msgspec.convert(await self.ask(url, {}), Metadata)
            if metadata.issuer != self._issuer:
                raise unavailable(f"it calls itself {metadata.issuer}, unlike `sign_on.issuer`")
            keys: Any = await self.ask(metadata.jwks_uri, {})
            return _Published(metadata, KeySet.import_key_set(keys))
        except (JoseError, ValueError, LookupError, TypeError) as error:
            raise unavailable(f"its metadata or keys cannot be read ({error})") from error


def unavailable(reason: str) -> ToolcellError:
    return ToolcellError("server_unavailable", f"The sign-on provider cannot be used: {reason}.")


def _decode(token: str, keys: KeySet) -> jwt.Token:
    try:
        return jwt.decode(token, keys, registry=_SIGNATURES)
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError("it is malformed") from error  # such as a header that is a list
