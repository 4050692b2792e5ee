"""In front of every route: find out who is calling, and wait for that caller's turn."""

from typing import Final

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcell.admission import Ticket, take_turn
from toolcell.admission.lanes import current
from toolcell.admission.metering import metered
from toolcell.api.responses import failure_reply, respond
from toolcell.errors import ToolcellError
from toolcell.policy import KB
from toolcell.service import Service

PIECE: Final = 256 * KB
_LARGE_BODY_WEIGHT: Final = 10  # the HTTP server reads ahead, even while the request waits


class Admitting:
    """Leaves in `scope["token_holder"]` the caller, or the error that says why there is none."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        current.set(None)  # a connection's next request can inherit the context of its last
        headers, caller = Headers(scope=scope), None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer" or not token.strip():
                message = "Send the header `Authorization: Bearer TOKEN`."
                raise ToolcellError("unauthorized", message)
            scope["token_holder"] = caller = await self._service.tokens.authenticate(token.strip())
        except ToolcellError as error:
            scope["token_holder"] = error
        large = len(headers.get("content-length", "")) > 4 or "transfer-encoding" in headers
        try:
            ticket = await self._service.admission.admit(caller, _LARGE_BODY_WEIGHT if large else 1)
        except ToolcellError as error:
            return await respond(failure_reply(error, None))(scope, receive, send)
        current.set(ticket)
        try:
            receive = _paced(receive) if large else receive
            await metered(self._app(scope, receive, _in_pieces(send, ticket)), ticket)  # type: ignore[arg-type]
        finally:
            ticket.release()


def _paced(receive: Receive) -> Receive:
    async def paced() -> Message:
        await take_turn()
        return await receive()

    return paced


def _in_pieces(send: Send, ticket: Ticket) -> Send:
    """Sent at once, a reply would sit uncounted in the server's buffer until its client read it."""

    async def send_in_pieces(message: Message) -> None:
        if len(body := message.get("body", b"")) <= PIECE:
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
