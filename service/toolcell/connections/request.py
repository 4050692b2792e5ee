"""A tool's request, cut down to what its connection allows. The frame may have been forged."""

import base64
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Final
from urllib.parse import parse_qsl

import httpx
import msgspec

from toolcell import jsontext
from toolcell.connections.definition import ConnectionSpec, Write
from toolcell.connections.routes import parse_route, segments_of
from toolcell.errors import ToolcellError

_ORDINARY_HEADERS: Final = (
    *("accept", "accept-language", "content-type", "user-agent", "cache-control"),
    *("if-match", "if-none-match", "if-modified-since", "if-unmodified-since"),
)
# Libraries add these unasked, and the service sets its own, so dropping them is not news.
_ROUTINE_HEADERS: Final = frozenset(
    (
        "host",
        "connection",
        "accept-encoding",
        "content-length",
        "transfer-encoding",
        "authorization",
    )
)
_METHOD_OVERRIDE: Final = re.compile(r"[ ._]method|\$httpmethod|x-(http-)?method(-override)?", re.I)
_BOUNDARY: Final = re.compile(r"multipart/form-data; boundary=([0-9a-f]{32})")
_HEADER_VALUE: Final = re.compile(r"[ -~]{0,8000}")


class RequestHead(msgspec.Struct, forbid_unknown_fields=True):
    """The head of a REQUEST frame."""

    connection: str
    method: Annotated[str, msgspec.Meta(max_length=20)]
    path: Annotated[str, msgspec.Meta(max_length=16_000)]  # after the base URL, with the query
    headers: Annotated[dict[str, str], msgspec.Meta(max_length=100)]
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None


@dataclass(slots=True)
class CheckedRequest:
    """Exactly what will be sent, but for the credential and the headers that frame it."""

    connection: str
    method: str
    url: httpx.URL
    headers: dict[str, str]
    body: bytes
    route: str
    # Every write rule that it matches, with the fields of its path. A read has none.
    writes: list[tuple[Write, list[tuple[str, str]]]]
    dropped_headers: list[str]
    targets: dict[str, list[Any]] = field(default_factory=dict)

    def shown(self) -> dict[str, Any]:
        """For the approver. Two requests that are shown alike are the same request."""
        try:
            body = {"body": self.body.decode()}
        except UnicodeDecodeError:
            body = {"body_base64": base64.b64encode(self.body).decode()}
        head = {"connection": self.connection, "method": self.method, "url": str(self.url)}
        return head | {"headers": self.headers, "targets": self.targets} | body


def read_head(fields: dict[str, Any]) -> RequestHead:
    try:
        return msgspec.convert(fields, RequestHead)
    except msgspec.ValidationError as error:
        message = f"The tool's request is malformed or too long: {str(error)[:200]}."
        raise ToolcellError("execution_failed", message) from error


def admit(head: RequestHead, body: bytes, definition: ConnectionSpec) -> CheckedRequest:
    """Raises `forbidden` unless the connection has a route for the request."""
    try:
        url, segments = _locate(head.path, definition.base_url)
        headers, dropped = _headers(head.headers, definition)
        _check_method(head.method, url, headers, body)
        route, writes = _route(head.method, segments, definition)
    except (ValueError, httpx.InvalidURL) as error:
        request = f"{head.method} {head.path.partition('?')[0][:200]}"
        message = f"The connection {head.connection!r} refuses {request!r}: {error}."
        raise ToolcellError("forbidden", message, {"connection": head.connection}) from error
    body = _with_steady_boundary(headers, body)
    return CheckedRequest(head.connection, head.method, url, headers, body, route, writes, dropped)


def _locate(path: str, base_url: str) -> tuple[httpx.URL, tuple[str, ...]]:
    if not re.fullmatch(r'[!-"$-~]*', path):
        raise ValueError("spaces, # and characters beyond ASCII must be percent-encoded")
    segments = segments_of(path.partition("?")[0])
    return httpx.URL(base_url + path), segments


def _headers(sent: dict[str, str], definition: ConnectionSpec) -> tuple[dict[str, str], list[str]]:
    given = {name.lower(): value.strip(" ") for name, value in sent.items()}
    names = given.keys() & {*_ORDINARY_HEADERS, *definition.headers}
    for name in names:
        if not _HEADER_VALUE.fullmatch(given[name]):
            raise ValueError(f"the header {name} is too long, or not printable ASCII")
    dropped = sorted(name[:100] for name in given.keys() - names - _ROUTINE_HEADERS)
    return {name: given[name] for name in sorted(names)}, dropped


def _check_method(method: str, url: httpx.URL, headers: dict[str, str], body: bytes) -> None:
    if body and method in ("GET", "HEAD"):
        raise ValueError(f"a {method} request has no body")
    is_form = "x-www-form-urlencoded" in headers.get("content-type", "").lower()
    for form in (url.query, body if is_form else b""):
        pairs = parse_qsl(form.decode("latin-1").replace(";", "&"), max_num_fields=10_000)
        if any(_METHOD_OVERRIDE.fullmatch(name) for name, _ in pairs):
            raise ValueError("a parameter may not override the method")


def _route(
    method: str, segments: tuple[str, ...], definition: ConnectionSpec
) -> tuple[str, list[tuple[Write, list[tuple[str, str]]]]]:
    # A write wins, so that an API which acts on GET can be marked out of `GET /**`.
    writes = []
    for write in definition.writes:
        route = parse_route(write.route)
        if (fields := route.match(method, segments)) is not None:
            writes.append((write, fields))
        elif route.resembles(method, segments):  # else a broader route would let it go unchecked
            raise ValueError(f"it could be taken for {write.route}, so spell it that way")
    if writes:
        return writes[0][0].route, writes
    for read in definition.reads:
        if parse_route(read).match(method, segments) is not None:
            return read, []
    reads = ", ".join(definition.reads[:20]) or "none"
    allowed = ", ".join(write.route for write in definition.writes[:20]) or "none"
    raise ValueError(f"it has no such route. Reads: {reads}. Writes: {allowed}")


def _with_steady_boundary(headers: dict[str, str], body: bytes) -> bytes:
    """Libraries draw a multipart boundary at random, so no upload would match its approval."""
    if not (drawn := _BOUNDARY.fullmatch(headers.get("content-type", ""))):
        return body
    steady = jsontext.digest(body.replace(drawn[1].encode(), b""))[-32:]
    headers["content-type"] = f"multipart/form-data; boundary={steady}"
    return body.replace(drawn[1].encode(), steady.encode())
