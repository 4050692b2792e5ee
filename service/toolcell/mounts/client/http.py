"""Streamable HTTP on the SDK, with a connection's rules for addresses and credentials."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import Any, Final

import anyio
import httpx
import httpx2
from mcp.client._message_kind import MESSAGE_KIND_EXTENSION
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from toolcell import admission
from toolcell.connections.credentials import Credential
from toolcell.connections.registry import Connections
from toolcell.connections.transport import NoResponse
from toolcell.errors import ToolcellError
from toolcell.mounts.access import Access, origin
from toolcell.mounts.attempt import Attempt, NoAnswer, current
from toolcell.mounts.client.wire import Wire, mended

_TIMEOUT: Final = httpx2.Timeout(None, connect=4)  # each request has a deadline of its own
_COST_OF_A_STREAM: Final = 200  # in messages; a server can have the SDK reopen one without end
_LINES_PER_MESSAGE: Final = 10


class HttpWire(Wire, httpx2.AsyncBaseTransport):
    """The SDK follows a redirect only within the origin, so all requests go to the one host."""

    seconds_to_start = 20

    def __init__(
        self, access: Access, limit: int, connections: Connections, workspace: str
    ) -> None:
        super().__init__(access, limit)
        self._url = access.url or ""
        self._connections, self._workspace = connections, workspace
        self._addresses: list[str] = []
        # Parsing a URL is slow, and nearly every request has the same one.
        self._parsed, self._pinned = lru_cache(4)(httpx.URL), lru_cache(4)(_pinned)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[tuple[Any, Any]]:
        access = self.access
        has_secret = bool(access.secrets or access.connection)
        try:
            self._addresses = await self._connections.transport.addresses(
                httpx.URL(self._url), access.allow_private, has_secret
            )
        except NoResponse as error:
            raise NoAnswer(str(error)) from error
        except ToolcellError as error:
            why = error.message.partition(": ")[2].rstrip(".")
            raise NoAnswer(why.replace("the connection", "the mount")) from error
        tls = await asyncio.to_thread(httpx2.create_ssl_context)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        async with (
            httpx2.AsyncHTTPTransport(verify=tls, limits=limits) as self._pool,
            httpx2.AsyncClient(transport=self, timeout=_TIMEOUT, trust_env=False) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=self.limit,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_notice = request.extensions.get(MESSAGE_KIND_EXTENSION, "request") != "request"
        attempt = None if is_notice else current.get()
        headers = request.headers.copy()
        credential, body = await self._credential(), await request.aread()
        url, added = credential.added_to(request.method, self._parsed(str(request.url)), {}, body)
        headers.update({**self.access.headers, **added, "accept-encoding": "identity"})
        self.has_session_id = MCP_SESSION_ID in headers
        with _until_over(attempt):
            if request.method == "GET":
                await self.pace(_COST_OF_A_STREAM)
            # Only these are waited for by nothing that has a deadline.
            async with asyncio.timeout(5 if is_notice or request.method == "DELETE" else None):
                response = await self._send(request, str(url), headers, attempt)
        status = response.status_code
        if request.method == "POST" and not is_notice:
            self.trouble = f"it answered with HTTP status {status}" if status > 200 else ""
            if attempt:
                attempt.status = status
                lost_session = status == 404 and self.has_session_id
                attempt.sent = not (lost_session or status in (307, 308))
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            await response.aclose()
            self.trouble = "it compressed its answer, though asked not to"
            raise httpx2.ReadError(self.trouble)
        is_events = response.headers.get("content-type", "").startswith("text/event-stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(self, response.stream, attempt, is_events)
        return response

    async def _send(
        self,
        request: httpx2.Request,
        url: str,
        headers: httpx2.Headers,
        attempt: Attempt | None,
    ) -> httpx2.Response:
        extensions = {**request.extensions, "sni_hostname": request.url.raw_host.decode()}
        was_sent = attempt is not None and attempt.sent
        for address in list(self._addresses):
            at = self._pinned(url, address)
            pinned = httpx2.Request(
                request.method, at, headers=headers, stream=request.stream, extensions=extensions
            )
            try:
                if attempt:
                    attempt.sent = True
                return await self._pool.handle_async_request(pinned)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                self._addresses.sort(key=address.__eq__)  # the next request tries it last
                if attempt:
                    attempt.sent = was_sent
        self.trouble = "it cannot be reached, or its certificate is not trusted"
        raise httpx2.ConnectError(self.trouble)

    async def _credential(self) -> Credential:
        """The server's own, or else a connection's, with a token that is renewed as need be."""
        if not (name := self.access.connection):
            return Credential(auth=self.access.auth)
        try:
            base_url, credential = await self._connections.credential(self._workspace, name)
        except (ToolcellError, NoResponse) as error:
            self.trouble = f"the connection {name} is not defined, or needs a login"
            raise httpx2.ConnectError(self.trouble) from error
        if origin(base_url) != origin(self._url):
            self.trouble = f"the connection {name} is for another host"
            raise httpx2.ConnectError(self.trouble)
        self.redactor = self.access.redactor(*credential.secrets)
        return credential


def _pinned(url: str, address: str) -> httpx2.URL:
    """With an address that was checked, so that no second DNS answer can differ."""
    return httpx2.URL(url).copy_with(host=address)


@contextmanager
def _until_over(attempt: Attempt | None) -> Iterator[None]:
    """A server need not answer a cancelled request, and the SDK would keep its socket for good."""
    with anyio.CancelScope() as scope:
        try:
            if attempt:
                attempt.interrupt = scope.cancel
            if not (attempt and attempt.is_over):
                yield
                return
        except TimeoutError as error:
            raise httpx2.ReadTimeout("no answer in time") from error
    raise httpx2.ReadError("nothing waits for this any more")


class _Bounded(httpx2.AsyncByteStream):
    """A response's body, in whole lines and within the limit."""

    def __init__(
        self, wire: Wire, stream: httpx2.AsyncByteStream, attempt: Attempt | None, is_events: bool
    ) -> None:
        self._wire, self._stream, self._attempt, self._is_events = wire, stream, attempt, is_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        wire, attempt = self._wire, self._attempt
        chunks, held, weight = aiter(self._stream), bytearray(), 0
        while True:
            with _until_over(attempt):
                chunk = await anext(chunks, None)
                if chunk is None:
                    break
                if (weight := weight + wire.weight(chunk)) > wire.limit:
                    error = wire.too_large()
                    if attempt:
                        attempt.too_large = error
                    raise httpx2.ReadError(wire.trouble)
                if attempt and attempt.may_wait:
                    await admission.hold(len(chunk), patient=True)
                lines = chunk.count(b"\n") + chunk.count(b"\r") if self._is_events else 0
                if attempt is None or lines > _LINES_PER_MESSAGE:
                    await wire.pace(lines / _LINES_PER_MESSAGE, 0 if attempt else len(chunk))
            held += chunk
            if lines:
                end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
                yield mended(bytes(held[:end]))
                del held[:end]
                if attempt is None:  # a stream that stays open is limited event by event
                    weight = len(held)
        if held:
            yield mended(bytes(held))

    async def aclose(self) -> None:
        await self._stream.aclose()
