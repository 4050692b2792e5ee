"""Calling a tool, resuming a call, and streaming its progress."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from toolcell import jsontext
from toolcell.api.responses import failure_reply, respond
from toolcell.api.routing import CallerDep, ServiceDep, guarded_router, read_json, service_of
from toolcell.audit.reader import EntryView
from toolcell.calls.call import OnProgress
from toolcell.calls.request import CallReply, CallRequest
from toolcell.errors import ToolcellError, invalid_request
from toolcell.gate.approvals import ApprovalStatus
from toolcell.gate.types import Reply

router = guarded_router("calls")

Start = Callable[[OnProgress | None], Awaitable[Reply]]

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
_outliving: set[asyncio.Task[Reply]] = set()


@router.post("/tools/{tool}/call", responses=_REPLIES, openapi_extra=_CALL_INPUTS)
async def call_tool(request: Request) -> Response:
    """Run the tool's current version. Hanging up stops a call that has no idempotency key."""
    try:
        sent = CallRequest.model_validate(await read_json(request))
    except ValidationError as error:
        raise invalid_request(error.errors()) from error
    calls, caller = service_of(request).calls, request.scope["caller"]
    name, key = request.path_params["tool"], request.headers.get("idempotency-key")
    return await _answer(
        request, lambda progress: calls.call(caller, name, sent, key, progress), key is None
    )


@router.get("/approvals/{approval_id}")
async def wait_for_approval(
    service: ServiceDep,
    caller: CallerDep,
    approval_id: str,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
) -> ApprovalStatus:
    """An approval's state, after waiting up to `wait` seconds for it to be answered."""
    return await service.approvals.wait(caller, approval_id, wait)


@router.post("/approvals/{approval_id}/resume", responses=_REPLIES)
async def resume_call(
    service: ServiceDep, caller: CallerDep, approval_id: str, request: Request
) -> Response:
    """The same as sending the original request again, with its key."""
    return await _answer(
        request,
        lambda progress: service.calls.resume(caller, approval_id, progress),
        stoppable=False,
    )


@router.get("/calls/{call_id}")
def show_own_call(service: ServiceDep, caller: CallerDep, call_id: str) -> EntryView:
    """The trace and logs of a call, or of a failed submit (`record_id`), for the tool's author."""
    return service.entries.show(caller, call_id)


async def finish_streamed_calls() -> None:
    """Wait for the writes whose callers have hung up."""
    await asyncio.gather(*_outliving, return_exceptions=True)


async def _answer(request: Request, start: Start, stoppable: bool) -> Response:
    """A write is not `stoppable`: it runs to its end, so that a repeat finds the reply."""
    if "text/event-stream" in request.headers.get("accept", ""):
        events = _events(start, request.path_params.get("tool"), stoppable)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)
    if not stoppable:
        return respond(await start(None))
    return respond(await _until_hang_up(request, start(None)))


async def _until_hang_up(request: Request, call: Awaitable[Reply]) -> Reply:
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
        return await call
    except asyncio.CancelledError:
        if not (watchers and watchers[0].done()):
            raise
        running.uncancel()
        raise ToolcellError("cancelled", "The caller hung up.") from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


async def _events(start: Start, tool_name: str | None, stoppable: bool) -> AsyncIterator[bytes]:
    unsent: deque[dict[str, Any]] = deque(maxlen=100)  # a slow reader misses the oldest
    news = asyncio.Event()

    def on_progress(message: str, percent: float | None) -> None:
        unsent.append({"message": message, "percent": percent})
        news.set()

    async def run() -> Reply:
        try:
            return await start(on_progress)
        except ToolcellError as error:
            return failure_reply(error, tool_name)

    task = asyncio.create_task(run())
    _outliving.add(task)
    task.add_done_callback(_outliving.discard)
    task.add_done_callback(lambda _: news.set())
    try:
        while unsent or not task.done():
            if unsent:
                yield b"event: progress\ndata: %s\n\n" % jsontext.dumps(unsent.popleft())
            else:
                await news.wait()
                news.clear()
        yield b"event: reply\ndata: %s\n\n" % task.result().body
    finally:
        if stoppable:
            task.cancel()
