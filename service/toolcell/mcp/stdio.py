"""MCP over stdio: each message is passed to a running service's `/mcp`, and each reply back."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, cast

import httpx2
import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp.shared.message import SessionMessage

_GRACE_SECONDS: Final = 2  # for the replies still owed when stdin closes
_RECONNECT_SECONDS: Final = 1
_UNREADABLE: Final = types.JSONRPCError(
    jsonrpc="2.0",
    id=None,
    error=types.ErrorData(
        code=types.INVALID_REQUEST,
        message="Each line must be one JSON-RPC message. Batches are served only over HTTP.",
    ),
)


def serve_stdio(url: str, token: str) -> None:
    """Serve until stdin closes. `url` is the service's, with or without `/mcp`."""
    asyncio.run(_serve(url.rstrip("/").removesuffix("/mcp") + "/mcp", token))


async def _serve(url: str, token: str) -> None:
    client = httpx2.AsyncClient(
        headers={
            "Authorization": f"Bearer {token.strip()}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        },
        timeout=httpx2.Timeout(60, connect=10),  # the service pings a stream that is silent
        limits=httpx2.Limits(max_connections=None),
        trust_env=httpx2.URL(url).host not in ("localhost", "127.0.0.1", "::1"),
    )
    lines: deque[str] = deque()  # passed on as they came: the SDK reads each number into a float

    async def read_lines() -> AsyncIterator[str]:
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            lines.append(line.decode(errors="replace"))
            yield lines[-1]

    async with client, stdio_server(cast(Any, read_lines())) as (incoming, outgoing), outgoing:
        bridge = _Bridge(client, url, lambda message: outgoing.send(SessionMessage(message)))
        async for item in incoming:
            line = lines.popleft()
            if isinstance(item, SessionMessage):
                bridge.accept(item.message, line)
            else:  # or the client would wait for ever
                await outgoing.send(SessionMessage(_UNREADABLE))
        await bridge.finish()


class _Bridge:
    def __init__(
        self,
        client: httpx2.AsyncClient,
        url: str,
        write: Callable[[types.JSONRPCMessage], Awaitable[None]],
    ) -> None:
        self._client, self._url, self._write = client, url, write
        self._requests: dict[asyncio.Task[None], types.RequestId] = {}
        self._notifications: asyncio.Task[None] | None = None

    def accept(self, message: types.JSONRPCMessage, line: str) -> None:
        match message:
            case types.JSONRPCRequest():
                task = asyncio.create_task(self._forward(message, line))
                self._requests[task] = message.id
                task.add_done_callback(self._requests.pop)
            case types.JSONRPCNotification(method="notifications/cancelled", params=dict(params)):
                for task, request_id in self._requests.items():
                    if request_id == params.get("requestId"):
                        task.cancel()  # hanging up stops the call, on whichever replica it runs
            case types.JSONRPCNotification(method="notifications/initialized"):
                self._notifications = self._notifications or asyncio.create_task(self._listen())

    async def finish(self) -> None:
        if self._requests:
            await asyncio.wait(self._requests, timeout=_GRACE_SECONDS)
        tasks = [*self._requests, *filter(None, [self._notifications])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _forward(self, request: types.JSONRPCRequest, body: str) -> None:
        try:
            async for message in self._exchange("POST", content=body, headers=_routing(request)):
                if isinstance(message, types.JSONRPCError):
                    message.id = request.id  # it has none if the service could not read the request
                if request.method == "initialize" and isinstance(message, types.JSONRPCResponse):
                    self._client.headers["mcp-protocol-version"] = message.result["protocolVersion"]
                await self._write(message)
                if not isinstance(message, types.JSONRPCNotification):
                    return
            problem = "it hung up before its reply"
        except (httpx2.HTTPError, ValueError) as error:
            problem = str(error) or type(error).__name__
        failure = types.ErrorData(
            code=types.INTERNAL_ERROR, message=f"No answer from toolcell at {self._url}: {problem}"
        )
        await self._write(types.JSONRPCError(jsonrpc="2.0", id=request.id, error=failure))

    async def _listen(self) -> None:
        """Relay list changes to a client of a revision before 2026."""
        while True:
            with suppress(httpx2.HTTPError, ValueError):
                async for message in self._exchange("GET"):
                    if isinstance(message, types.JSONRPCNotification):
                        await self._write(message)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _exchange(self, method: str, **options: Any) -> AsyncIterator[types.JSONRPCMessage]:
        parse = types.jsonrpc_message_adapter.validate_json
        async with self._client.stream(method, self._url, **options) as response:
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield parse(event.data, by_name=False)
                return
            body = await response.aread()
        try:
            message = parse(body, by_name=False)
        except ValueError:  # the API's envelope, as for a bad token, or a proxy's page
            raise ValueError(f"HTTP {response.status_code} {response.text[:300]}") from None
        yield message


def _routing(request: types.JSONRPCRequest) -> dict[str, str]:
    """From 2026 on, HTTP repeats some of a request in its headers."""
    params = request.params or {}
    meta = params.get("_meta")
    revision = meta.get(types.PROTOCOL_VERSION_META_KEY) if isinstance(meta, dict) else None
    if not isinstance(revision, str) or request.method == "initialize":
        return {}
    headers = {"mcp-protocol-version": revision, "mcp-method": request.method}
    if isinstance(name := params.get(NAME_BEARING_METHODS.get(request.method, "")), str):
        headers["mcp-name"] = name
    return {header: encode_header_value(value) for header, value in headers.items()}
