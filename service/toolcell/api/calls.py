"""Calling a tool, resuming a call, and streaming its progress."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from toolcell import jsontext
from toolcell.api.hang_up import until_hang_up
from toolcell.api.prefer import preferred_wait
from toolcell.api.responses import failure_reply, respond, tool_asked_for
from toolcell.api.routing import (
    CallerDep,
    Limit,
    ServiceDep,
    guarded_router,
    header,
    own_body,
    read_json,
    service_of,
)
from toolcell.audit.reader import EntryView
from toolcell.calls.background import BackgroundCall, Cancellation
from toolcell.calls.progress import OnProgress, Progress
from toolcell.calls.request import CallReply, CallRequest, Running, RunReply, RunRequest
from toolcell.errors import ToolcellError
from toolcell.gate.views import ApprovalStatus, CancelledApproval
from toolcell.models import EncodedReply, Page
from toolcell.store.ids import DAY_MS
from toolcell.tools.version import RUN

router = guarded_router("calls")

Start = Callable[[OnProgress | None, float | None], Awaitable[EncodedReply]]  # and its wait

_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "model": CallReply,
        "description": "With `Accept: text/event-stream`: `progress` events, then one `reply`.",
        "content": {"text/event-stream": {}},
    },
    202: {"model": Running, "description": "It goes on in the background; poll `Location`."},
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string", "pattern": "^[ -~]{1,255}$"},
}
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async`, or `wait=SECONDS`: answer 202 if it takes longer.",
    "schema": {"type": "string"},
}
_CALL_INPUTS = {
    "parameters": [
        {"name": "tool", "in": "path", "required": True, "schema": {"type": "string"}},
        _KEY | {"description": "Needed for a write or destructive call."},
        _PREFER,
    ],
    **own_body(CallRequest),
}
_RUN_REPLIES = _REPLIES | {200: _REPLIES[200] | {"model": RunReply}}
_RUN_INPUTS = {
    "parameters": [_KEY | {"description": "Needed if the code reaches a write."}, _PREFER],
    **own_body(RunRequest),
}


@router.post("/tools/{tool}/call", responses=_REPLIES, openapi_extra=_CALL_INPUTS)
async def call_tool(request: Request) -> Response:
    """Run the tool's current version. Hanging up stops a read; a write runs to its end."""
    sent = CallRequest.parse(await read_json(request))
    calls, caller = service_of(request).calls, request.scope["caller"]
    name, key = request.scope["path_params"]["tool"], header(request.scope, b"idempotency-key")
    return await _answer(
        request, lambda progress, wait: calls.call(caller, name, sent, key, progress, wait=wait)
    )


@router.post("/run", responses=_RUN_REPLIES, openapi_extra=_RUN_INPUTS)
async def run_code(request: Request) -> Response:
    """Run one-off Python in the jail, with the caller's folder as its working directory."""
    sent = RunRequest.parse(await read_json(request)).as_call()
    calls, caller = service_of(request).calls, request.scope["caller"]
    key = header(request.scope, b"idempotency-key")
    return await _answer(
        request, lambda progress, wait: calls.call(caller, RUN, sent, key, progress, wait=wait)
    )


@router.get("/approvals/{approval_id}")
async def wait_for_approval(
    service: ServiceDep,
    caller: CallerDep,
    request: Request,
    approval_id: str,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
) -> ApprovalStatus:
    """An approval's state, after waiting up to `wait` seconds for it to be answered."""
    return await until_hang_up(request, service.approvals.wait(caller, approval_id, wait))


@router.post("/approvals/{approval_id}/resume", responses=_REPLIES)
async def resume_call(
    service: ServiceDep, caller: CallerDep, approval_id: str, request: Request
) -> Response:
    """The same as sending the original request again, with its key."""
    return await _answer(
        request,
        lambda progress, wait: service.calls.resume(caller, approval_id, progress, wait=wait),
    )


@router.post("/approvals/{approval_id}/cancel")
def cancel_approval(service: ServiceDep, caller: CallerDep, approval_id: str) -> CancelledApproval:
    """Take back a request for approval, so that nothing more is sent under it."""
    return service.approvals.cancel(caller, approval_id)


@router.get("/calls")
def list_background_calls(
    service: ServiceDep, caller: CallerDep, after: str = "", limit: Limit = 100
) -> Page[BackgroundCall]:
    """The calls that are running in the background, of this caller and of those it oversees."""
    return service.background.page(caller, after, limit)


@router.get("/calls/{call_id}/reply", responses=_REPLIES)
async def wait_for_reply(
    service: ServiceDep,
    caller: CallerDep,
    request: Request,
    call_id: str,
    wait: Annotated[float | None, Query(ge=0, le=60)] = None,
) -> Response:
    """A background call's reply, after waiting up to `wait` seconds. A stream waits to the end."""

    def start(progress: OnProgress | None, preferred: float | None) -> Awaitable[EncodedReply]:
        seconds = preferred if wait is None else wait
        if seconds is None:
            seconds = DAY_MS / 1000 if progress else 0
        return service.background.reply(caller, call_id, seconds, progress)

    return await _answer(request, start)


@router.post("/calls/{call_id}/cancel")
async def cancel_call(service: ServiceDep, caller: CallerDep, call_id: str) -> Cancellation:
    """Stop a background call. A write that is on its way is left to end."""
    return await service.background.cancel(caller, call_id)


@router.get("/calls/{call_id}")
def show_own_call(service: ServiceDep, caller: CallerDep, call_id: str) -> EntryView:
    """The trace and logs of a call, or of a failed submit (`record_id`), for the tool's author."""
    return service.entries.show(caller, call_id)


async def _answer(request: Request, start: Start) -> Response:
    wait = preferred_wait(request.headers) if header(request.scope, b"prefer") else None
    if "text/event-stream" in (header(request.scope, b"accept") or ""):
        events = _events(start, wait, tool_asked_for(request.scope))
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)
    return respond(await until_hang_up(request, start(None, wait)))


async def _events(start: Start, wait: float | None, tool_name: str | None) -> AsyncIterator[bytes]:
    progress = Progress()
    call = asyncio.ensure_future(start(progress.note, wait))
    try:
        async for report in progress.until_done(call):
            if report is None:
                yield b": still running\n\n"
                continue
            event = {"message": report[0], "percent": report[1]}
            yield b"event: progress\ndata: %s\n\n" % jsontext.dumps(event)
        reply = call.result()
    except ToolcellError as error:
        reply = failure_reply(error, tool_name)
    finally:
        call.cancel()
    yield b"event: reply\ndata: %s\n\n" % reply.body
