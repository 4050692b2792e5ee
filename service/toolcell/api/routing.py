"""What every API route shares: first the token is checked, then a bounded body is read."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from toolcell import admission, jsontext
from toolcell.api.responses import FAILURE_RESPONSES
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Success
from toolcell.policy import MB
from toolcell.service import Service


class Done(Success):
    pass


def header(scope: Scope, name: bytes) -> str | None:
    """As `request.headers.get`, which searches the list and raises inside for each one missing."""
    found: bytes | None = scope["first_headers"].get(name)
    return None if found is None else found.decode("latin-1")


def service_of(request: Request) -> Service:
    service: Service = request.scope["app"].service
    return service


def caller_of(request: Request) -> Caller:
    """Raises unless the request has a valid token."""
    caller: Caller | ToolcellError = request.scope["token_holder"]
    if isinstance(caller, ToolcellError):
        raise caller
    # A client that holds a stronger token on behalf of a model lowers itself with this header.
    lowered = header(request.scope, b"toolcell-as")
    if lowered is None:
        return caller
    if lowered.lower() != "agent":
        message = "The header Toolcell-As takes only `agent`."
        raise ToolcellError("invalid_request", message, status=400)
    return caller.as_agent()


async def read_json(request: Request) -> Any:
    """The body, whatever its content type. An empty one is an empty object."""
    limit_mb = service_of(request).policy.limits.request_mb
    parts: list[bytes] = []
    size, more = 0, True
    _check_size(int(header(request.scope, b"content-length") or 0), limit_mb)
    while more:
        if (event := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        part, more = event["body"], event["more_body"]
        parts.append(part)
        size += len(part)
        _check_size(size, limit_mb)
        await admission.hold(admission.COPIES * len(part))
    text = b"".join(parts).removeprefix(b"\xef\xbb\xbf") or b"{}"
    parts.clear()
    await admission.hold_to_parse(text)
    try:
        if admission.is_large():
            return await admission.in_thread(jsontext.loads, text)
        return jsontext.loads(text)
    except ValueError as error:
        message = f"The body is not usable JSON: {error}."
        raise ToolcellError("invalid_request", message, status=400) from error


def own_body(model: type[BaseModel]) -> dict[str, Any]:
    """Describes the body of a route that reads its own request, to spare FastAPI's injection."""
    schema = model.model_json_schema()
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"content": content, "required": "required" in schema}}


class GuardedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, _metered(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.scope["caller"] = caller_of(request)
            if self.body_field:
                request = _ParsedRequest(request, await read_json(request))
            return await handle(request)

        return guarded


def _metered(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """FastAPI would run a blocking route in threads of its own, which admission does not see."""
    if inspect.iscoroutinefunction(endpoint):
        return endpoint

    @wraps(endpoint)
    async def in_thread(**arguments: Any) -> Any:
        return await asyncio.to_thread(endpoint, **arguments)

    return in_thread


class _ParsedRequest(Request):
    """Hands FastAPI a body that has already been read and parsed."""

    def __init__(self, request: Request, parsed: Any) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        request.scope.setdefault("state", {})  # shared with the copy
        super().__init__(dict(request.scope, headers=headers), request.receive)
        self._body, self._json = b"parsed", parsed


def guarded_router(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=FAILURE_RESPONSES
    )


def _check_size(size: int, limit_mb: int) -> None:
    if size > limit_mb * MB:
        message = (
            f"The body is larger than the limit of {limit_mb} MB (`limits.request_mb`). Upload "
            "large data as a file, and pass it to a `Path` parameter."
        )
        raise ToolcellError("invalid_request", message, status=413)


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _service(request: Request) -> Service:
    return service_of(request)


CallerDep = Annotated[Caller, Depends(_caller)]
ServiceDep = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=1000)]
