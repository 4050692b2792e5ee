"""In front of every route: find out who is calling, and wait for that caller's turn."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Final
from urllib.parse import parse_qsl

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcell.admission import Ticket, take_turn
from toolcell.admission.lanes import current
from toolcell.admission.metering import on_ticket
from toolcell.api.responses import failure_reply, respond, tool_asked_for
from toolcell.api.routing import header
from toolcell.auth.sign_ins import SIGN_IN_COOKIE
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import KB
from toolcell.service import Service
from toolcell.store.database import unavailable

if TYPE_CHECKING:
    from toolcell.auth.sign_on import SignOn

PIECE: Final = 256 * KB
_SMALL_REPLY: Final = 64 * KB  # as much as the HTTP server buffers without making the sender wait
_PROBES: Final = ("/healthz", "/readyz")
_PROBE_WAIT_SECONDS: Final = 0.25
_CONSOLE: Final = "/console"
_MCP: Final = "/mcp"
_SIGN_IN_BYTES: Final = 200  # a form that holds only a token
_LARGE_BODY_WEIGHT: Final = 10  # the HTTP server reads ahead, even while the request waits


class Admitting:
    """Leaves in `scope["token_holder"]` the caller, or the error that says why there is none."""

    def __init__(self, app: ASGIApp, service: Service, sign_on: "SignOn | None" = None) -> None:
        self._app = app
        self._service = service
        self._sign_on = sign_on

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        current.set(None)  # a connection's next request can inherit the context of its last
        if scope["path"] in _PROBES:
            return await self._probe(scope, receive, send)
        headers = scope["first_headers"] = dict(reversed(scope["headers"]))
        if reason := self._service.database.standby_reason:
            return await _refuse(unavailable(reason), scope, receive, send)
        caller = await self._identify(scope)
        if caller is None and self._sign_on and scope["path"].startswith((_MCP, "/.well-known/")):
            return await self._probe(scope, receive, send)  # how an MCP client finds the provider
        if caller is None and scope["path"].startswith(_CONSOLE):
            if scope["method"] == "GET":  # the sign-in page, its assets, or the way there
                return await self._probe(scope, receive, send)
            caller, receive = await self._signing_in(scope, receive)
        large = len(headers.get(b"content-length", b"")) > 4 or b"transfer-encoding" in headers
        try:
            if caller:
                await self._service.standby.check_after_refresh()
            ticket = await self._service.admission.admit(caller, _LARGE_BODY_WEIGHT if large else 1)
        except ToolcellError as error:
            return await _refuse(error, scope, receive, send)
        receive = _paced(receive) if large else receive
        return await on_ticket(self._app(scope, receive, _in_pieces(send, ticket)), ticket)  # type: ignore[arg-type]

    async def _identify(self, scope: Scope) -> Caller | None:
        """Whose lane the request takes. A browser's sign-in gives it a lane, but no API route."""
        scheme, _, token = (header(scope, b"authorization") or "").partition(" ")
        caller = None
        try:
            if scheme.lower() != "bearer" or not token.strip():
                message = "Send the header `Authorization: Bearer TOKEN`."
                raise ToolcellError("unauthorized", message)
            if self._sign_on and scope["path"] == _MCP and not token.lstrip().startswith("tc_"):
                workspace = HTTPConnection(scope).query_params.get("workspace", "")
                caller = await self._sign_on.agent(token.strip(), workspace)
            else:
                caller = await self._service.tokens.authenticate(token.strip())
            scope["token_holder"] = caller
        except ToolcellError as error:
            scope["token_holder"] = error
            if secret := HTTPConnection(scope).cookies.get(SIGN_IN_COOKIE):
                with suppress(ToolcellError):
                    caller = (await self._service.sign_ins.find(secret)).caller
        return caller

    async def _signing_in(self, scope: Scope, receive: Receive) -> tuple[Caller | None, Receive]:
        """A sign-in form with a good token takes that token's lane, which no stranger can fill."""
        length = header(scope, b"content-length") or ""
        if not (len(length) < 4 and length.isdecimal() and int(length) <= _SIGN_IN_BYTES):
            return None, receive
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        form = dict(parse_qsl(b"".join(part.get("body", b"") for part in parts).decode("latin-1")))

        async def replay() -> Message:
            return parts.pop(0) if parts else await receive()

        with suppress(ToolcellError):
            return await self._service.tokens.authenticate(form.get("token", "").strip()), replay
        return None, replay

    async def _probe(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Never refused or kept long, or a stranger could fail health checks or block sign-in."""
        try:
            async with asyncio.timeout(_PROBE_WAIT_SECONDS):
                ticket = await self._service.admission.admit(None)
        except (ToolcellError, TimeoutError):
            return await self._app(scope, receive, send)
        return await on_ticket(self._app(scope, receive, send), ticket)  # type: ignore[arg-type]


async def _refuse(error: ToolcellError, scope: Scope, receive: Receive, send: Send) -> None:
    await respond(failure_reply(error, tool_asked_for(scope)))(scope, receive, send)


def _paced(receive: Receive) -> Receive:
    async def paced() -> Message:
        await take_turn()
        return await receive()

    return paced


def _in_pieces(send: Send, ticket: Ticket) -> Send:
    """Sent at once, a reply would sit uncounted in the server's buffer until its client read it."""

    async def send_in_pieces(message: Message) -> None:
        if len(body := message.get("body", b"")) <= _SMALL_REPLY:
            return await send(message)
        ticket.lane.unread += len(body)
        try:
            for start in range(0, len(body), PIECE):
                await take_turn()
                await send({**message, "body": body[start : start + PIECE], "more_body": True})
            return await send({**message, "body": b""})
        finally:
            ticket.lane.unread -= len(body)

    return send_in_pieces
