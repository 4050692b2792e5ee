"""Streamable HTTP with no state between requests, so that any replica can answer any of them.

Clients of the revisions before 2026 expect a session for notifications and cancellation. They get
a session id, but it is only a name: nothing is stored under it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import INVALID_REQUEST, PARSE_ERROR
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from sse_starlette.sse import AppStatus
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from toolcell import jsontext
from toolcell.api.routing import read_json
from toolcell.errors import ToolcellError
from toolcell.mcp.batch import check_batch, serve_batch
from toolcell.mcp.changes import Changes
from toolcell.mcp.handlers import PATIENT, Handlers, is_patient
from toolcell.policy import KB
from toolcell.service import Service

_LARGEST_MESSAGE: Final = 256 * KB  # without a tool's arguments, which `read_json` bounds
_PING: Final = b": ping\n\n"
_LIST_CHANGED: Final = b'data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'


class McpTransport:
    def __init__(self, service: Service, is_stopping: Callable[[], bool]) -> None:
        self._changes = Changes(service, is_stopping)
        self._handlers = Handlers(service, self._changes)
        self._sdk = StreamableHTTPSessionManager(
            self._handlers.server(), stateless=True, max_request_body_size=_LARGEST_MESSAGE
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # Left on, a shutdown would cut off the calls of older clients instead of finishing them.
        AppStatus.enable_automatic_graceful_drain = False
        polling = asyncio.create_task(self._changes.poll())
        try:
            async with self._sdk.run():
                yield
        finally:
            polling.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        revision = request.headers.get("mcp-protocol-version")
        older = revision is None or revision in HANDSHAKE_PROTOCOL_VERSIONS
        if request.method == "POST":
            await self._post(request, send, older)
        elif older and request.method == "GET" and _accepts_events(request):
            watch = self._changes.watch(scope["caller"])
            await anext(watch, None)  # while a refusal can still be sent
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            events = _notifications(watch)
            await StreamingResponse(events, 200, headers, "text/event-stream")(scope, receive, send)
        else:
            await self._to_sdk(scope, b"", receive, send)

    async def _post(self, request: Request, send: Send, older: bool) -> None:
        try:
            body = await read_json(request)
        except ToolcellError as error:
            code = PARSE_ERROR if error.status == 400 else INVALID_REQUEST
            return await _refuse(request, send, code, error)
        if not isinstance(body, list):
            return await self._serve(request, older, body, send)
        try:
            check_batch(request, body)
        except ToolcellError as error:
            return await _refuse(request, send, INVALID_REQUEST, error)
        return await serve_batch(request, body, send, partial(self._serve, request, older))

    async def _serve(self, request: Request, older: bool, message: Any, send: Send) -> None:
        scope = request.scope
        match message:
            case {"method": "tools/call", "params": {"arguments": dict(arguments)}}:
                # They go round the SDK, which would read each number into a float.
                scope, message["params"]["arguments"] = {**scope, "arguments": arguments}, {}
            case {"method": "initialize", "params": dict(params)} if older:
                send = _naming_a_session(send, PATIENT * is_patient(params.get("clientInfo")))
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int()}}:
                self._handlers.cancel(request, message["params"]["requestId"])
        if len(body := jsontext.dumps(message)) > _LARGEST_MESSAGE:
            problem = (
                "Apart from an object of `arguments`, the message is larger than the limit of "
                f"{_LARGEST_MESSAGE // KB} KB."
            )
            error = ToolcellError("invalid_request", problem, status=413)
            return await _refuse(request, send, INVALID_REQUEST, error)
        return await self._to_sdk(scope, body, request.receive, send)

    async def _to_sdk(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """It gets no body that is large or of another type, which it would refuse in plain text."""
        headers = [pair for pair in scope["headers"] if not pair[0].startswith(b"content-")]
        headers.append((b"content-type", b"application/json"))
        scope = {**scope, "headers": headers}
        await self._sdk.handle_request(scope, _replaying(body, receive), send)


async def _notifications(watch: AsyncIterator[bool]) -> AsyncIterator[bytes]:
    yield _PING
    async for changed in watch:
        yield _LIST_CHANGED if changed else _PING


def _accepts_events(request: Request) -> bool:
    return "text/event-stream" in request.headers.get("accept", "")


async def _refuse(request: Request, send: Send, code: int, error: ToolcellError) -> None:
    """As a JSON-RPC error, which clients pass on to the model."""
    described: dict[str, Any] = {"code": code, "message": error.message, "data": error.to_json()}
    response = JSONResponse({"jsonrpc": "2.0", "id": None, "error": described}, error.status)
    await response(request.scope, request.receive, send)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return replay


def _naming_a_session(send: Send, prefix: str) -> Send:
    async def send_named(message: Message) -> None:
        if message["type"] == "http.response.start":
            session = (b"mcp-session-id", (prefix + secrets.token_hex(16)).encode())
            message["headers"] = [*message["headers"], session]
        await send(message)

    return send_named
