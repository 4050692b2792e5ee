"""Calling a tool, resuming a call, and streaming its progress."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from toolcell import jsontext
from toolcell.api.responses import failure_reply, respond
from toolcell.api.routing import CallerDep, ServiceDep, guarded_router, read_json, service_of
from toolcell.audit.reader import EntryView
from toolcell.calls.progress import OnProgress, Progress
from toolcell.calls.request import CallReply, CallRequest
from toolcell.errors import ToolcellError
from toolcell.gate.approvals import ApprovalStatus
from toolcell.models import EncodedReply

router = guarded_router("calls")

T = TypeVar("T")
Start = Callable[[OnProgress | None], Awaitable[EncodedReply]]

_WATCH_AFTER_SECONDS = 0.25  # most calls are over long before, and so never pay for a watcher
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "model": CallReply,
        "description": "With `Accept: text/event-stream`: `progress` events, then one `reply`.",
        "content": {"text/event-stream": {}},
    }
}
# The call route reads its own request, since FastAPI's injection would cost a tenth of a call.
_CALL_INPUTS = {
    "parameters": [
        {"name": "tool", "in": "path", "required": True, "schema": {"type": "string"}},
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "Needed for a write or destructive call.",
            "schema": {"type": "string", "pattern": "^[ -~]{1,255}$"},
        },
    ],
    "requestBody": {"content": {"application/json": {"schema": CallRequest.model_json_schema()}}},
}


@router.post("/tools/{tool}/call", responses=_REPLIES, openapi_extra=_CALL_INPUTS)
async def call_tool(request: Request) -> Response:
    """Run the tool's current version. Hanging up stops a read; a write runs to its end."""
    sent = CallRequest.parse(await read_json(request))
    calls, caller = service_of(request).calls, request.scope["caller"]
    name, key = request.path_params["tool"], request.headers.get("idempotency-key")
    return await _answer(request, lambda progress: calls.call(caller, name, sent, key, progress))


@router.get("/approvals/{approval_id}")
async def wait_for_approval(
    service: ServiceDep,
    caller: CallerDep,
    request: Request,
    approval_id: str,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
) -> ApprovalStatus:
    """An approval's state, after waiting up to `wait` seconds for it to be answered."""
    return await _until_hang_up(request, service.approvals.wait(caller, approval_id, wait))


@router.post("/approvals/{approval_id}/resume", responses=_REPLIES)
async def resume_call(
    service: ServiceDep, caller: CallerDep, approval_id: str, request: Request
) -> Response:
    """The same as sending the original request again, with its key."""
    return await _answer(
        request, lambda progress: service.calls.resume(caller, approval_id, progress)
    )


@router.get("/calls/{call_id}")
def show_own_call(service: ServiceDep, caller: CallerDep, call_id: str) -> EntryView:
    """The trace and logs of a call, or of a failed submit (`record_id`), for the tool's author."""
    return service.entries.show(caller, call_id)


async def _answer(request: Request, start: Start) -> Response:
    if "text/event-stream" in request.headers.get("accept", ""):
        events = _events(start, request.path_params.get("tool"))
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)
    return respond(await _until_hang_up(request, start(None)))


async def _until_hang_up(request: Request, work: Awaitable[T]) -> T:
    running = asyncio.current_task()
    assert running is not None
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        running.cancel()

    timer = asyncio.get_running_loop().call_later(
        _WATCH_AFTER_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
    )
    try:
        return await work
    except asyncio.CancelledError:
        if not (watchers and watchers[0].done()):
            raise
        running.uncancel()
        raise ToolcellError("cancelled", "The caller hung up.") from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


async def _events(start: Start, tool_name: str | None) -> AsyncIterator[bytes]:
    progress = Progress()
    call = asyncio.ensure_future(start(progress.note))
    try:
        async for message, percent in progress.until_done(call):
            event = {"message": message, "percent": percent}
            yield b"event: progress\ndata: %s\n\n" % jsontext.dumps(event)
        reply = call.result()
    except ToolcellError as error:
        reply = failure_reply(error, tool_name)
    finally:
        call.cancel()
    yield b"event: reply\ndata: %s\n\n" % reply.body
