"""A tool's request, held to what its connection allows. The frame may have been forged."""

import base64
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, Final

import httpx
import msgspec

from toolcell import jsontext
from toolcell.connections import graphql
from toolcell.connections.content import examine
from toolcell.connections.definition import ConnectionSpec, Write
from toolcell.connections.headers import headers_to_send
from toolcell.connections.routes import parse_route, segments_of
from toolcell.errors import ToolcellError

# Every write rule that a request matches, with the fields of its path. A read has none.
Writes = list[tuple[Write, list[tuple[str, str]]]]

_IF_A_READ: Final = "If it is a read, an admin can list its exact route in `reads`"
_BOUNDARY: Final = re.compile(r"multipart/form-data; boundary=([0-9a-f]{32})")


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
    route: str = ""
    writes: Writes = field(default_factory=list)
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


def admit(
    head: RequestHead,
    body: bytes,
    definition: ConnectionSpec,
    credential: Collection[str] = (),
) -> CheckedRequest:
    """Raises `forbidden` unless the connection has a route for the request.

    `credential` names the headers that the service will add.

    A large request blocks, so async code calls this through `cpu_limit.inline_or_thread`.
    """
    try:
        url, segments = _locate(head.path, definition.base_url)
        headers = headers_to_send(head.headers, url, definition.headers, credential)
        request = CheckedRequest(head.connection, head.method, url, headers, body)
        request.route, request.writes = _route(request, segments, definition)
    except (ValueError, httpx.InvalidURL) as error:
        line = f"{head.method} {head.path.partition('?')[0][:200]}"
        message = f"The connection {head.connection!r} refuses {line!r}: {error}."
        raise ToolcellError("forbidden", message, {"connection": head.connection}) from error
    request.body = _with_steady_boundary(headers, body)
    return request


def _locate(path: str, base_url: str) -> tuple[httpx.URL, tuple[str, ...]]:
    if not re.fullmatch(r'[!-"$-~]*', path):
        raise ValueError("spaces, # and characters beyond ASCII must be percent-encoded")
    segments = segments_of(path.partition("?")[0])
    return httpx.URL(base_url + path), segments


def _route(
    request: CheckedRequest, segments: tuple[str, ...], definition: ConnectionSpec
) -> tuple[str, Writes]:
    method, url, body = request.method, request.url, request.body
    if body and method in ("GET", "HEAD"):
        raise ValueError(f"a {method} request has no body")
    reads = [
        each for each in definition.reads if parse_route(each).match(method, segments) is not None
    ]
    writes = _writes(method, segments, definition)
    if not reads and not writes:
        readable = ", ".join(definition.reads[:20]) or "none"
        writable = ", ".join(write.route for write in definition.writes[:20]) or "none"
        raise ValueError(f"it has no such route. Reads: {readable}. Writes: {writable}")

    # A write wins, so that an API which acts on GET can be marked out of `GET /**`. But GraphQL
    # has one route for both, so where that is listed as both, the operation decides.
    endpoint = graphql.is_endpoint(url.host, url.path, bool(body))
    may_read = not writes or (endpoint and bool(body) and all(w.route in reads for w, _ in writes))
    lookalikes = _targets_under_other_methods(segments, reads, definition) if not writes else {}
    kind, query = request.headers.get("content-type", ""), url.query.decode()
    content = examine(method, query, kind, body, list(lookalikes), endpoint if may_read else None)
    if content.unreadable or content.overrides_method:
        raise ValueError(content.unreadable or "a parameter may not override the method")
    if content.other_method and all(parse_route(read).open_ended for read in reads):
        raise ValueError(f"a parameter may turn it into a {content.other_method}. {_IF_A_READ}")
    if writes and (not may_read or content.not_a_query):
        return writes[0][0].route, writes
    if content.not_a_query:
        raise ValueError(
            f"{content.not_a_query}, and its route is not in the connection's `writes`"
        )
    if content.targets:
        target = content.targets[0]
        why = f"it has the path of {lookalikes[target]} and its target {target!r}"
        raise ValueError(f"{why}. {_IF_A_READ}")
    return reads[0], []


def _writes(method: str, segments: tuple[str, ...], definition: ConnectionSpec) -> Writes:
    writes = []
    for write in definition.writes:
        route = parse_route(write.route)
        if (fields := route.match(method, segments)) is not None:
            writes.append((write, fields))
        elif route.resembles(method, segments):  # else a broader route would let it go unchecked
            raise ValueError(f"it could be taken for {write.route}, so spell it that way")
    return writes


def _targets_under_other_methods(
    segments: tuple[str, ...], reads: list[str], definition: ConnectionSpec
) -> dict[str, str]:
    """Each with its write's route. Some APIs, such as Slack's, act whatever the method."""
    found: dict[str, str] = {}
    for write in definition.writes:
        route = parse_route(write.route)
        named = any(parse_route(read).names(route) for read in reads)
        if not named and route.resembles(route.method, segments):
            found |= {target.removesuffix("?"): write.route for target in write.targets}
    return found


def _with_steady_boundary(headers: dict[str, str], body: bytes) -> bytes:
    """Libraries draw a multipart boundary at random, so no upload would match its approval."""
    if not (drawn := _BOUNDARY.fullmatch(headers.get("content-type", ""))):
        return body
    steady = jsontext.digest(body.replace(drawn[1].encode(), b""))[-32:]
    headers["content-type"] = f"multipart/form-data; boundary={steady}"
    return body.replace(drawn[1].encode(), steady.encode())
