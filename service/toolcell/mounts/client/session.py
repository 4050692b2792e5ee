"""One MCP session with a mounted server."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from typing import Any, Final

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream
from mcp.client.session import ClientSession
from mcp.client.subscriptions import listen
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolcell import jsontext
from toolcell.mounts.attempt import Attempt, ErrorAnswer, NoAnswer, current
from toolcell.mounts.client.wire import Wire
from toolcell.mounts.definition import MOST_TOOLS
from toolcell.mounts.listing import Listing, digest_of, listing_of

# They would log each bad message in full, and each URL, either of which may hold a secret.
for _logger in ("client", "mcp.client", "httpx2"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)

_INFO: Final = types.Implementation(name="toolcell", version=version("toolcell"))
_SECONDS_TO_LIST: Final = 20
_SECONDS_IF_SUSPECT: Final = 2
_FIRST_ID: Final = 1000  # above those that the SDK takes for the handshake
_COST_OF_A_REQUEST: Final = 100  # in messages, since each is answered
_FOR_THE_SDK: Final = ("notifications/cancelled", "notifications/subscriptions/acknowledged")


class McpSession:
    def __init__(
        self, wire: Wire, start: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        self.wire, self._start = wire, start
        self.listing: Listing = {}
        self.digests: dict[str, str] = {}
        self.calls: dict[int, Attempt] = {}  # those under way, by id
        self.is_open = False
        self._ids = count(_FIRST_ID)
        self._changes, self._listed_at = 0, -1
        self._is_suspect = self._is_retired = False
        self._ended = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return self.is_open and self._listed_at == self._changes

    @property
    def has_id(self) -> bool:
        return self.wire.has_session_id

    async def open(self) -> None:
        opened = asyncio.get_running_loop().create_future()
        self._task = self._start(self._hold(opened))
        if failure := await opened:
            raise failure

    def mark_stale(self) -> None:
        self._changes += 1

    def suspect(self) -> None:
        """A call went unanswered. The session is kept only if it can still list its tools."""
        self._is_suspect = True
        self.mark_stale()

    def retire(self) -> None:
        """Take no more calls, and end once those under way have."""
        self.is_open, self._is_retired = False, True
        if not self.calls:
            self._ended.set()

    async def explain(self, error: NoAnswer) -> str:
        """Why a retired session failed, for an admin."""
        await asyncio.wait([self._task], timeout=3)
        why = str(error) if isinstance(error, ErrorAnswer) else self.wire.trouble or str(error)
        said = error.said[:1000] if isinstance(error, ErrorAnswer) else self.wire.last_words()
        return f"{why}. It said: {said}" if said else f"{why}."

    async def read_listing(self) -> None:
        changes, tools, cursor = self._changes, [], None
        try:
            async with asyncio.timeout(
                _SECONDS_IF_SUSPECT if self._is_suspect else _SECONDS_TO_LIST
            ):
                size = 0
                for _ in range(MOST_TOOLS):
                    params: dict[str, Any] = {"cursor": cursor} if cursor else {}
                    page = await self._request("tools/list", params, Attempt(), {})
                    if not isinstance(listed := page.get("tools"), list):
                        raise NoAnswer("its listing has no list of tools")
                    tools += listed
                    size += len(jsontext.dumps(listed))
                    cursor = page.get("nextCursor")
                    if not cursor or len(tools) > MOST_TOOLS or size > self.wire.limit:
                        break
        except TimeoutError:
            raise NoAnswer("it did not list its tools in time") from None
        if cursor or len(tools) > MOST_TOOLS or size > self.wire.limit:
            raise NoAnswer(f"its listing passes the limit of {MOST_TOOLS:,} tools, or of its size")
        self.listing, self.digests = await asyncio.to_thread(self._digest, tools)
        self._listed_at, self._is_suspect = changes, False

    async def call(self, name: str, arguments: dict[str, Any], attempt: Attempt) -> dict[str, Any]:
        headers = {}
        if self._is_modern:  # which repeats some of the body in headers, for gateways
            schema = self.listing[name].get("inputSchema")
            if inbound.find_invalid_x_mcp_header(schema) is None:
                headers = inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        params = {"name": name, "arguments": arguments}
        return await self._request("tools/call", params, attempt, headers)

    def _digest(self, tools: list[Any]) -> tuple[Listing, dict[str, str]]:
        encoded, redactor = jsontext.dumps(tools), self.wire.redactor
        listing = listing_of(tools if redactor.data(encoded) == encoded else redactor.value(tools))
        return listing, {name: digest_of(each) for name, each in listing.items()}

    async def _request(
        self, method: str, params: dict[str, Any], attempt: Attempt, headers: dict[str, str]
    ) -> dict[str, Any]:
        """Beneath the SDK's typed methods, which refuse a whole listing for one odd tool."""
        number = next(self._ids)
        options: CallOptions = {"request_id": number, "headers": headers}
        if attempt.on_progress:
            params["_meta"] = {"progressToken": number}
        self._client._stamp({"method": method, "params": params}, options)
        self.calls[number], token = attempt, current.set(attempt)
        try:
            return await self._client._dispatcher.send_raw_request(method, params, options)
        except MCPError as error:
            raise self._failure(error, attempt.status) from None
        finally:
            current.reset(token)
            del self.calls[number]
            attempt.is_over = True
            if attempt.interrupt:
                attempt.interrupt()
            if self._is_retired:
                self.retire()

    def _failure(self, error: MCPError, status: int) -> NoAnswer:
        """The SDK reports a broken exchange as if the server had sent an error."""
        if isinstance(error, ConnectionClosedError):
            return NoAnswer(self.wire.trouble or "it broke off")
        made_up = ("SSE stream", "Failed to parse", "Unexpected content type")
        if self.wire.access.url and error.message.startswith(made_up):
            return NoAnswer(self.wire.trouble or "its answer is not MCP's Streamable HTTP")
        if status not in (200, 400) or error.message == "Server returned an error response":
            return NoAnswer(self.wire.trouble or f"it answered with HTTP status {status}")
        return ErrorAnswer(self.wire.redactor.for_errors().text(error.message))

    async def _hold(self, opened: asyncio.Future[NoAnswer | None]) -> None:
        """The SDK's contexts must be entered and left by one task."""
        failure = NoAnswer("it broke off")
        try:
            async with (
                self.wire.connect() as (incoming, outgoing),
                ClientSession(_Incoming(self, incoming), outgoing, client_info=_INFO) as client,
                anyio.create_task_group() as listeners,
            ):
                self._client = client
                async with asyncio.timeout(self.wire.seconds_to_start):
                    await self._shake_hands(listeners)
                self.is_open = not self._is_retired
                opened.set_result(None)
                await self._ended.wait()
                listeners.cancel_scope.cancel()
        except Exception as error:
            failure = self._failure_to_open(error)
        finally:
            self.is_open = False
            if not opened.done():
                opened.set_result(failure)

    async def _shake_hands(self, listeners: anyio.abc.TaskGroup) -> None:
        # Some older stdio servers exit at a method that they do not know.
        ways = [self._client.initialize, self._client.discover]
        first, second = reversed(ways) if self.wire.access.url else ways
        try:
            await first()
        except (MCPError, RuntimeError, ValidationError) as error:
            try:
                await second()
            except MCPError as other:
                raise (other if self.wire.access.url else error) from None
        self._is_modern = self._client.protocol_version in MODERN_PROTOCOL_VERSIONS
        offered = self._client.server_capabilities
        if self._is_modern and offered and offered.tools and offered.tools.list_changed:
            listeners.start_soon(self._listen)

    async def _listen(self) -> None:
        """Since 2026 a server announces changes only if asked. `_Incoming` sees them."""
        while True:
            with suppress(Exception):
                async with listen(self._client, tools_list_changed=True) as events:
                    async for _ in events:
                        pass
                self.mark_stale()
            await asyncio.sleep(5)

    def _failure_to_open(self, error: BaseException) -> NoAnswer:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        match error:
            case NoAnswer():
                return error
            case MCPError():
                return self._failure(error, 500 if self.wire.trouble else 200)
            case TimeoutError():
                return NoAnswer(f"it did not answer in {self.wire.seconds_to_start} seconds")
            case OSError():
                return NoAnswer(f"it could not be started: {error.strerror}")
        return NoAnswer(f"it does not speak a known version of MCP ({type(error).__name__})")

    def notified(self, method: str, params: dict[str, Any]) -> None:
        if method == "notifications/tools/list_changed":
            self.mark_stale()
        elif method == "notifications/progress":
            token, done, total = map(params.get, ("progressToken", "progress", "total"))
            attempt = self.calls.get(coerce_request_id(str(token)))  # type: ignore[arg-type]
            if attempt and attempt.on_progress:
                percent = None
                if isinstance(done, int | float) and isinstance(total, int | float):
                    percent = 100 * (done / total) if 0 <= done <= total < 1e300 and total else None
                said = self.wire.redactor.text(str(params.get("message") or ""))
                attempt.on_progress(said[:1000].replace("\0", ""), percent)


class _Incoming(ObjectReceiveStream[SessionMessage]):
    """Takes notifications in the order of the wire, where the SDK would start a task for each."""

    def __init__(self, session: McpSession, stream: ObjectReceiveStream[Any]) -> None:
        self._session, self._stream = session, stream

    async def receive(self) -> SessionMessage:
        session = self._session
        while True:
            try:
                item = await self._stream.receive()
            except anyio.EndOfStream:
                session.retire()
                raise
            match getattr(item, "message", None):
                case types.JSONRPCResponse(id=number) if number in session.calls:
                    return item  # type: ignore[no-any-return]
                case types.JSONRPCNotification() as note if note.method not in _FOR_THE_SDK:
                    session.notified(note.method, note.params or {})
                    await session.wire.pace(1)
                case None:  # a message that could not be parsed
                    await session.wire.pace(10)
                case message:
                    is_request = isinstance(message, types.JSONRPCRequest)
                    await session.wire.pace(_COST_OF_A_REQUEST if is_request else 1)
                    return item  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        await self._stream.aclose()
