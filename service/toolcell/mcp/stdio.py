"""MCP over stdio: each message is passed to a running service's `/mcp`, and each reply back."""

import asyncio
import json
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any, Final

import httpx2
import mcp_types as types
import msgspec
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value

_GRACE_SECONDS: Final = 2  # for the replies still owed when stdin closes
_RECONNECT_SECONDS: Final = 1
_UNREADABLE: Final = types.JSONRPCError(
    jsonrpc="2.0",
    id=None,
    error=types.ErrorData(
        code=types.INVALID_REQUEST,
        message="Each line must be one JSON-RPC message, or a batch.",
    ),
)


class _Refused(ValueError):
    """The service answered with a JSON-RPC error in place of a stream."""

    def __init__(self, error: types.JSONRPCError) -> None:
        self.error = error


def serve_stdio(url: str, token: str) -> None:
    """Serve until stdin closes. `url` is the service's, with or without `/mcp`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for the thread that reads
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
    async with client:
        bridge = _Bridge(client, url)
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            if line.strip():
                await bridge.read(line)
        await bridge.finish()


class _Bridge:
    """Lines are passed on as they came, since the SDK's types read each number into a float."""

    def __init__(self, client: httpx2.AsyncClient, url: str) -> None:
        self._client, self._url = client, url
        self._requests: dict[asyncio.Task[None], types.RequestId | None] = {}
        self._notifications: asyncio.Task[None] | None = None

    async def read(self, line: bytes) -> None:
        try:
            if line.lstrip().startswith(b"["):
                self._accept_batch(msgspec.json.decode(line, type=list[msgspec.Raw]), line)
            else:
                self._accept(_parse_loosely(line), line)
        except (ValueError, RecursionError):  # or the client would wait for ever
            await self._write(_UNREADABLE)

    def _accept_batch(self, members: list[msgspec.Raw], line: bytes) -> None:
        asked = []
        for member in members:
            with suppress(ValueError):  # the service answers a member that is no message
                message = _parse(bytes(member))
                if isinstance(message, types.JSONRPCRequest):
                    asked.append(message.id)
                else:
                    self._accept(message, line)
        self._start(self._forward_batch(asked, line), None)

    def _start(self, work: Coroutine[Any, Any, None], request_id: types.RequestId | None) -> None:
        task = asyncio.create_task(work)
        self._requests[task] = request_id
        task.add_done_callback(self._requests.pop)

    def _accept(self, message: types.JSONRPCMessage, line: bytes) -> None:
        match message:
            case types.JSONRPCRequest():
                self._start(self._forward(message, line), message.id)
            case types.JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": str() | int() as cancelled}
            ):
                for task, request_id in self._requests.items():
                    if request_id == cancelled:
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

    async def _forward(self, request: types.JSONRPCRequest, body: bytes) -> None:
        try:
            async for message in self._exchange("POST", content=body, headers=_routing(request)):
                if request.method == "initialize" and isinstance(message, types.JSONRPCResponse):
                    self._client.headers["mcp-protocol-version"] = message.result["protocolVersion"]
                await self._write(message)
                if not isinstance(message, types.JSONRPCNotification):
                    return
            problem = "it hung up before its reply"
        except _Refused as refusal:
            refusal.error.id = request.id  # it has none if the service could not read the request
            await self._write(refusal.error)
            return
        except (httpx2.HTTPError, ValueError) as error:
            problem = str(error) or type(error).__name__
        await self._write(self._no_answer(request.id, problem))

    async def _forward_batch(self, asked: list[types.RequestId], body: bytes) -> None:
        """The service sends each reply as an event. Over stdio they go back as one array."""
        replies: list[types.JSONRPCResponse | types.JSONRPCError] = []
        problem = "it hung up before its reply"
        try:
            async for message in self._exchange("POST", content=body):
                if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                    replies.append(message)
                else:
                    await self._write(message)
        except _Refused as refusal:  # of the whole batch
            return await self._write(refusal.error)
        except (httpx2.HTTPError, ValueError) as error:
            problem = str(error) or type(error).__name__
        answered = {reply.id for reply in replies}
        replies += [self._no_answer(each, problem) for each in asked if each not in answered]
        if replies:
            await self._write_line(f"[{','.join(map(_as_json, replies))}]")
        return None

    def _no_answer(self, request_id: types.RequestId, problem: str) -> types.JSONRPCError:
        failure = types.ErrorData(
            code=types.INTERNAL_ERROR, message=f"No answer from toolcell at {self._url}: {problem}"
        )
        return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=failure)

    async def _write(self, message: types.JSONRPCMessage) -> None:
        await self._write_line(_as_json(message))

    async def _write_line(self, line: str) -> None:
        def write() -> None:
            sys.stdout.buffer.write(f"{line}\n".encode())
            sys.stdout.buffer.flush()

        await asyncio.to_thread(write)  # the buffer's own lock keeps lines apart

    async def _listen(self) -> None:
        """Relay list changes to a client of a revision before 2026."""
        while True:
            with suppress(httpx2.HTTPError, ValueError):
                async for message in self._exchange("GET"):
                    if isinstance(message, types.JSONRPCNotification):
                        await self._write(message)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _exchange(self, method: str, **options: Any) -> AsyncIterator[types.JSONRPCMessage]:
        async with self._client.stream(method, self._url, **options) as response:
            if session := response.headers.get("mcp-session-id"):
                self._client.headers["mcp-session-id"] = session
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield _parse(event.data)
                return
            body = await response.aread()
        if response.status_code == 202:  # a batch of notifications
            return
        try:
            message = _parse(body)
        except ValueError:  # the API's envelope, as for a bad token, or a proxy's page
            raise ValueError(f"HTTP {response.status_code} {response.text[:300]}") from None
        if isinstance(message, types.JSONRPCError):
            raise _Refused(message)
        yield message


def _parse(text: str | bytes) -> types.JSONRPCMessage:
    return types.jsonrpc_message_adapter.validate_json(text, by_name=False)


def _parse_loosely(line: bytes) -> types.JSONRPCMessage:
    """With NaN or half an emoji too. The service says what is wrong, and the reply needs the id."""
    return types.jsonrpc_message_adapter.validate_python(json.loads(line), by_name=False)


def _as_json(message: types.JSONRPCMessage) -> str:
    return message.model_dump_json(by_alias=True, exclude_unset=True)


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
