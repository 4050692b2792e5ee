"""Every failure, whoever raised it, leaves in the same envelope."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from toolcell import jsontext
from toolcell.errors import RUN, ToolcellError, internal_error, invalid_request
from toolcell.models import EncodedReply, View
from toolcell.provenance.values import Provenance


class Error(View):
    code: str
    message: str
    retryable: bool
    details: dict[str, Any]


class Failure(View):
    ok: bool = False
    tool_name: str | None
    error: Error
    call_id: str | None = None
    provenance: Provenance | None = None


FAILURE_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request was refused, or the tool failed."},
    503: {"model": Failure, "description": "The jail or the database is unavailable; retry."},
}


class _Success(Response):
    """A 200 whose JSON is already encoded, without the work that `Response` does to find that."""

    status_code, background = 200, None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [
            (b"content-length", b"%d" % len(body)),
            (b"content-type", b"application/json"),
        ]


def respond(reply: EncodedReply, retry_after: int = 1) -> Response:
    if reply.status == 200:
        return _Success(reply.body)
    headers = None
    if reply.status in (429, 503):
        headers = {"Retry-After": str(retry_after)}
    elif reply.status == 202:
        body = reply.json()
        if body["state"] == "running" and "call_id" in body:  # else no call is in the background
            headers = {"Location": f"/calls/{body['call_id']}/reply"}
    elif reply.status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    return Response(reply.body, reply.status, headers, "application/json")


def failure_reply(error: ToolcellError, tool_name: str | None) -> EncodedReply:
    return EncodedReply(error.status, jsontext.dumps(error.envelope(tool_name)))


def tool_asked_for(scope: Scope) -> str | None:
    return RUN if scope["path"] == "/run" else scope.get("path_params", {}).get("tool")


def handle_failures(app: FastAPI) -> None:
    known = (ToolcellError, RequestValidationError, HTTPException, ClientDisconnect, Exception)
    for kind in known:
        app.add_exception_handler(kind, answer_failure)


async def answer_failure(request: Request, exception: Exception) -> Response:
    error = _translate(exception)
    tool_name = getattr(request.state, "tool_name", None) or tool_asked_for(request.scope)
    response = respond(failure_reply(error, tool_name), error.details.get("retry_after", 1))
    if isinstance(exception, HTTPException):
        response.headers.update(exception.headers or {})
    return response


def _translate(exception: Exception) -> ToolcellError:
    match exception:
        case ToolcellError():
            return exception
        case RequestValidationError():
            problems: Sequence[Mapping[str, Any]] = exception.errors()
            return invalid_request([{**each, "loc": each["loc"][1:]} for each in problems])
        case HTTPException(status_code=404):
            return ToolcellError("not_found", "There is no such route; /docs lists them.")
        case HTTPException():
            return ToolcellError("invalid_request", exception.detail, status=exception.status_code)
        case ClientDisconnect():
            return ToolcellError("invalid_request", "The request was cut short.", status=400)
    return internal_error()
