"""The only code that sends a connection's requests: to a checked address, and within bounds.

It drives a pool of sockets and not a client, so there is no redirect, cookie jar or proxy. The pool
is httpcore2's, since httpx's own loses a socket for good if a request is cancelled as it starts.
"""

import asyncio
import gzip
import io
import socket
import ssl
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Final

import httpcore2
import httpx

from toolcell import admission
from toolcell.errors import ToolcellError
from toolcell.policy import MB, ConnectionsSection
from toolcell.redaction import Redactor

Resolver = Callable[[str], Awaitable[list[str]]]

# With this header, the content encoding of a success belongs to a stored file, and is not undone.
AS_STORED: Final = {"accept-encoding": "identity"}

REDACTED: Final = "[redacted]"

_COPIES: Final = 3  # of a response, on its way to a cell
_CONNECT_SECONDS: Final = 4  # for each of a host's addresses
_KEPT_SECONDS: Final = 5  # for an idle socket
_HOLDS_IPV4: Final = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))
_GLOBAL_IPV6: Final = ip_network("2000::/3")
# Clouds hand out their machines' credentials here, and on link-local addresses.
_METADATA: Final = frozenset(map(ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")))
# A cookie is a credential too. The rest describe a message that the tool does not get.
_WITHHELD: Final = (
    *(b"set-cookie", b"set-cookie2", b"authorization", b"authentication-info"),
    *(b"connection", b"keep-alive", b"transfer-encoding"),
)
# SDKs test the body against these, so they go once it is decompressed or redacted.
_CHECKSUMS: Final = (b"x-amz-crc32", b"x-amz-checksum-", b"content-md5", b"x-goog-hash")


class NoResponse(Exception):
    """No usable response came. The message holds nothing that the other side said."""

    def __init__(self, why: str, *, sent: bool, timed_out: bool = False) -> None:
        super().__init__(why)
        self.sent = sent
        self.timed_out = timed_out


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    as_stored: bool = False
    lost_credential: bool = False  # from its body

    def redacted(self, secrets: tuple[str, ...]) -> "Response":
        """Without any echo of a credential, which APIs give in errors and debug routes."""
        redact = Redactor(secrets, REDACTED).data
        body = redact(self.body)
        is_encoded = any(name.lower() == b"content-encoding" for name, _ in self.headers)
        changed = body != self.body or (is_encoded and not self.as_stored)
        headers = [
            (name, redact(value))
            for name, value in self.headers
            if name.lower() not in _WITHHELD
            and (self.as_stored or name.lower() != b"content-encoding")
            and not any(secret.lower().encode() in name.lower() for secret in secrets)
            and not (changed and name.lower().startswith(_CHECKSUMS))
            and not (body and name.lower() == b"content-length")
        ]
        if body:
            headers.append((b"content-length", b"%d" % len(body)))
        return Response(self.status, headers, body, lost_credential=body != self.body)


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


class Transport:
    def __init__(self, limits: ConnectionsSection, resolve: Resolver = system_resolver) -> None:
        self.limits = limits
        self._resolve = resolve
        self._pools: dict[tuple[bytes, bool], httpcore2.AsyncConnectionPool] = {}

    async def send(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        body: bytes,
        *,
        allow_private: bool,
        has_secret: bool,
        repeatable: bool,
    ) -> Response:
        """Raises NoResponse, or a ToolcellError for a refused address or a response too large."""
        as_stored = AS_STORED.items() <= headers.items()
        headers = {"accept-encoding": "gzip", **headers, "host": url.netloc.decode()}
        timeouts = {"connect": _CONNECT_SECONDS}
        extensions = {"sni_hostname": url.raw_host.decode(), "timeout": timeouts}
        pool, sent = self._pool(url, repeatable), False
        try:
            async with asyncio.timeout(self.limits.timeout_seconds):
                for address in await self.addresses(url, allow_private, has_secret):
                    # The address that was checked, so that no second DNS answer can differ.
                    request = _request(method, url.copy_with(host=address), headers, body)
                    request.extensions, sent = extensions, True
                    try:
                        response = await pool.handle_async_request(request)
                        return await self._read(response, repeatable, as_stored)
                    except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                        sent = False
        except (TimeoutError, httpcore2.TimeoutException):
            limit = f"`connections.timeout_seconds`, {self.limits.timeout_seconds:g} s"
            why = f"it did not answer in time (the service's own limit is {limit})"
            raise NoResponse(why, sent=sent, timed_out=True) from None
        except (httpcore2.NetworkError, httpcore2.ProtocolError) as error:
            raise NoResponse(f"it broke off ({type(error).__name__})", sent=sent) from None
        raise NoResponse("it cannot be reached, or its certificate is not trusted", sent=False)

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    async def addresses(self, url: httpx.URL, allow_private: bool, has_secret: bool) -> list[str]:
        """The host's addresses, if a request may go to them all."""
        host = url.raw_host.decode()
        try:
            addresses = [str(ip_address(host))]
        except ValueError:
            try:
                addresses = await self._resolve(host)
            except (OSError, UnicodeError):
                raise NoResponse("its name was not found", sent=False) from None
        exposed = has_secret and url.scheme == "http"
        for address in addresses:
            if why := refuse_address(address, allow_private=allow_private, exposes_secret=exposed):
                raise ToolcellError("forbidden", f"Nothing was sent to {host}: {why}.")
        return addresses

    def _pool(self, url: httpx.URL, repeatable: bool) -> httpcore2.AsyncConnectionPool:
        # One for each name, since a socket to a shared address has proved only that name. What
        # cannot be repeated gets a new socket: a kept one may have died, leaving it in doubt.
        key = (url.raw_host, repeatable)
        if key not in self._pools:
            self._pools[key] = httpcore2.AsyncConnectionPool(
                self._tls,
                max_connections=None,
                max_keepalive_connections=20 if repeatable else 0,
                keepalive_expiry=_KEPT_SECONDS,
            )
        return self._pools[key]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def _read(
        self, response: httpcore2.Response, repeatable: bool, as_stored: bool
    ) -> Response:
        limit, size, chunks = self.limits.body_mb * MB, 0, []

        async def make_room(size: int) -> None:
            if repeatable:  # a write must not wait, or its outcome could become unknown
                await admission.hold(_COPIES * size, patient=True)

        try:
            async for chunk in response.aiter_stream():
                await make_room(len(chunk))
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    break
        finally:
            await response.aclose()
        body = b"".join(chunks)
        chunks.clear()
        coding = httpx.Headers(response.headers).get("content-encoding", "").lower()
        as_stored = as_stored and httpx.codes.is_success(response.status)
        if 0 < len(body) <= limit and coding not in ("", "identity") and not as_stored:
            body = await asyncio.to_thread(_decompress, body, coding, limit + 1)
            await make_room(len(body))
        if len(body) > limit:
            message = (
                f"The response is larger than the limit of {self.limits.body_mb} MB. Ask the API "
                "for less at a time, or an admin to raise `connections.body_mb`."
            )
            details = {"limit": "body_mb", "status": response.status}
            raise ToolcellError("resource_limit", message, details)
        return Response(response.status, response.headers, body, as_stored)


def _request(
    method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes
) -> httpcore2.Request:
    framed = httpx.Request(method, url, headers=headers, content=body).headers.raw
    target = httpcore2.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )
    return httpcore2.Request(method, target, headers=framed, content=body)


def refuse_address(text: str, *, allow_private: bool, exposes_secret: bool) -> str | None:
    """Why no request may go to this address, if there is a reason."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        holds_ipv4 = any(address in network for network in _HOLDS_IPV4)
        address = IPv4Address(address.packed[-4:]) if holds_ipv4 else address.sixtofour or address
    if address.is_link_local or address.is_multicast or address in _METADATA:
        return "its address is link-local, multicast or a cloud's metadata service"
    if address.is_global and (address.version == 4 or address in _GLOBAL_IPV6):
        return "a credential crosses the internet only over https" if exposes_secret else None
    if not allow_private:
        return "its address is private, and the connection does not set `allow_private`"
    return None


def _decompress(body: bytes, coding: str, most: int) -> bytes:
    """What cannot be read cannot be redacted, so it is not passed on."""
    try:
        if coding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
        if coding == "deflate":
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(body, most)
            if inflater.eof or len(inflated) == most:
                return inflated
    except (OSError, EOFError, zlib.error):
        pass
    raise NoResponse("its response is compressed in a way that cannot be read", sent=True)
