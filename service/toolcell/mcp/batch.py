"""JSON-RPC batches, which revision 2025-03-26 has and the SDK lacks."""

from collections.abc import Callable, Coroutine
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from toolcell import admission
from toolcell.errors import ToolcellError

LARGEST_BATCH: Final = 100
_HEADERS: Final = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


def check_batch(request: Request, messages: list[Any]) -> None:
    # A client of that revision sends no such header.
    if request.headers.get("mcp-protocol-version", "2025-03-26") != "2025-03-26":
        problem = "Only revision 2025-03-26 has batches. Send one message at a time."
    elif not 0 < len(messages) <= LARGEST_BATCH:
        problem = f"A batch holds 1 to {LARGEST_BATCH} messages."
    elif any(isinstance(each, dict) and each.get("method") == "initialize" for each in messages):
        problem = "`initialize` cannot be part of a batch."
    elif "text/event-stream" not in request.headers.get("accept", ""):
        problem = "The replies to a batch are events, so accept text/event-stream."
    else:
        return
    raise ToolcellError("invalid_request", problem, status=400)


async def serve_batch(
    request: Request,
    messages: list[Any],
    send: Send,
    serve: Callable[[Any, Send], Coroutine[Any, Any, None]],
) -> None:
    """Serve the messages in turn, so that a batch costs no more at once than one message does."""
    started = is_stream = False

    async def relay(part: Message) -> None:
        nonlocal started, is_stream
        if part["type"] == "http.response.start":
            is_stream = b"text/event-stream" in dict(part["headers"]).get(b"content-type", b"")
        elif body := part.get("body"):
            if not started:
                started = True
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            event = body if is_stream else b"data: %b\n\n" % body  # a refusal is plain JSON
            await send({"type": "http.response.body", "body": event, "more_body": True})

    for message in messages:
        await admission.take_turn()
        if await request.is_disconnected():
            return
        await admission.start_part(serve, message, relay)
    if started:
        await send({"type": "http.response.body"})
    else:  # it held only notifications
        await Response(status_code=202)(request.scope, request.receive, send)
