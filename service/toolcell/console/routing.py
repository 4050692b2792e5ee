"""What every page shares: the sign-in, the defence against forged forms, and the headers."""

import asyncio
import hmac
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from toolcell.caller import Right
from toolcell.console.rendering import ROOT
from toolcell.console.request import PageRequest
from toolcell.errors import ToolcellError
from toolcell.policy import MB
from toolcell.service import Service

Handler = Callable[[PageRequest], Response | Awaitable[Response]]
H = TypeVar("H", bound=Handler)

_HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_SIGN_IN_FORM_BYTES: Final = 16_384
_MOST_FIELDS: Final = 16_000  # three for each route of the largest proposed connection


@dataclass(frozen=True, slots=True)
class _Endpoint:
    method: str
    path: str
    handler: Handler
    right: Right | None  # None where no sign-in is needed
    back: Handler | None
    upload: bool = False  # the body is a file, and the form's token is in a header


class PageRouter:
    """One module's pages. A handler takes a `PageRequest`, and runs in a thread unless async."""

    def __init__(self) -> None:
        self.endpoints: list[_Endpoint] = []

    def get(
        self, path: str, *, back: Handler | None = None, right: Right | None = "administer"
    ) -> Callable[[H], H]:
        return lambda handler: self._add(handler, "GET", path, right, back)

    def post(
        self, path: str, *, back: Handler | None = None, right: Right | None = "administer"
    ) -> Callable[[H], H]:
        """`back` is the form's own page, shown again with what was typed if that is refused."""
        return lambda handler: self._add(handler, "POST", path, right, back)

    def upload(self, path: str) -> Callable[[H], H]:
        return lambda handler: self._add(handler, "POST", path, "administer", None, upload=True)

    def _add(
        self,
        handler: H,
        method: str,
        path: str,
        right: Right | None,
        back: Handler | None,
        *,
        upload: bool = False,
    ) -> H:
        self.endpoints.append(_Endpoint(method, path, handler, right, back, upload))
        return handler


def routes_for(service: Service, modules: Iterable[PageRouter]) -> Router:
    def route(endpoint: _Endpoint) -> Route:
        async def serve(http: Request) -> Response:
            response = await _answer(PageRequest(http, service), endpoint)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(endpoint.path, serve, methods=[endpoint.method])

    routes = [route(endpoint) for pages in modules for endpoint in pages.endpoints]
    return Router(routes, redirect_slashes=False)


async def _answer(request: PageRequest, endpoint: _Endpoint) -> Response:
    try:
        await _admit(request, endpoint)
        try:
            return await _run(endpoint.handler, request)
        except ToolcellError as error:
            if endpoint.back is None:
                raise
            request.problem = error
            return await _run(endpoint.back, request)
    except ToolcellError as error:
        if error.code == "unauthorized":
            return _to_sign_in(request)
        request.problem = error
        return request.render("problem.html")


async def _admit(request: PageRequest, endpoint: _Endpoint) -> None:
    if endpoint.right:
        found = await request.service.sign_ins.find(request.secret)
        request.signed_in, request.other_workspaces = found
        request.signed_in.require(endpoint.right)
    if endpoint.method == "POST":
        limit = (
            request.service.policy.limits.request_mb * MB if endpoint.right else _SIGN_IN_FORM_BYTES
        )
        if endpoint.upload:
            request.form = {"csrf": request.http.headers.get("toolcell-csrf", "")}
        else:
            request.form = await _read_form(request.http, limit)
        signed = hmac.compare_digest(request.field("csrf").encode(), request.csrf.encode())
        if not _is_same_origin(request.http) or (endpoint.right and not signed):
            message = "That form did not come from this sign-in. Load the page again and retry."
            raise ToolcellError("forbidden", message)


async def _run(handler: Handler, request: PageRequest) -> Response:
    try:
        is_async = inspect.iscoroutinefunction(handler)
        answer = handler(request) if is_async else await asyncio.to_thread(handler, request)
        return answer if isinstance(answer, Response) else await answer
    except ValidationError as error:
        message = " ".join(map(_in_words, error.errors()[:10]))
        raise ToolcellError("invalid_request", message) from error


def _in_words(problem: Mapping[str, Any]) -> str:
    names = [step for step in problem["loc"] if isinstance(step, str)]
    name = names[-1].replace("_", " ") if names else "value"
    if problem["type"] == "missing" or problem["input"] in (None, ""):
        return f"Fill in the {name}."
    if problem["type"] == "string_pattern_mismatch":
        return f"The {name} is too long, or has a character that is not allowed there."
    said = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"Check the {name}: {said}."


def _is_same_origin(http: Request) -> bool:
    if site := http.headers.get("sec-fetch-site"):  # browsers omit it over plain HTTP
        return site == "same-origin"
    origin = http.headers.get("origin")
    return origin is None or origin.partition("://")[2] == http.headers.get("host")


async def read_body(http: Request, limit: int) -> bytearray:
    body = bytearray()
    async for part in http.stream():
        body += part
        if len(body) > limit:
            message = f"The form is larger than the limit of {limit:,} bytes."
            raise ToolcellError("invalid_request", message, status=413)
    return body


async def _read_form(http: Request, limit: int) -> dict[str, str]:
    body = await read_body(http, limit)
    try:
        fields = await asyncio.to_thread(
            parse_qsl, body.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError as error:
        raise ToolcellError("invalid_request", f"The form cannot be read: {error}.") from error
    # A browser sends every line break that was typed as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _to_sign_in(request: PageRequest) -> Response:
    http = request.http
    path = http.scope["raw_path"].decode("latin-1").removeprefix(ROOT)
    query = http.scope["query_string"].decode("latin-1")
    wanted = f"{path}?{query}" if query else path
    if http.method != "GET":  # back to the form, whose text the page's script has kept
        wanted = "/"
        with suppress(ValueError):
            wanted = urlsplit(http.headers.get("referer", "")).path.removeprefix(ROOT) or "/"
    if wanted == "/":
        return request.redirect("/sign-in")
    return request.redirect("/sign-in?" + urlencode({"next": wanted}))
