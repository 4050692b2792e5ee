"""A tool's request, held to what its connection allows. The frame may have been forged."""

import base64
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, Final

import httpx
import msgspec

from toolcell import jsontext
from toolcell.connections import aws
from toolcell.connections.definition import ConnectionSpec
from toolcell.connections.headers import headers_to_send
from toolcell.connections.matching import Routes, Writes
from toolcell.connections.routes import segments_of
from toolcell.connections.transport import AS_STORED
from toolcell.errors import ToolcellError
from toolcell.tools.targets import FluidTarget

_BOUNDARY: Final = re.compile(r"multipart/form-data; boundary=([0-9a-f]{32})")


class RequestHead(msgspec.Struct, forbid_unknown_fields=True):
    """The head of a REQUEST frame."""

    connection: str
    method: Annotated[str, msgspec.Meta(max_length=20)]
    path: Annotated[str, msgspec.Meta(max_length=16_000)]  # after the base URL, with the query
    headers: Annotated[dict[str, str], msgspec.Meta(max_length=100)]


@dataclass(slots=True)
class CheckedRequest:
    """Exactly what will be sent, but for the credential and the headers that frame it."""

    connection: str
    method: str
    url: httpx.URL
    headers: dict[str, str]
    body: bytes
    s3: bool = False  # whose bodies are objects, with no fields that could steer a request
    route: str = ""
    writes: Writes = field(default_factory=list)
    targets: dict[str, list[Any]] = field(default_factory=dict)
    fluid: list[FluidTarget] = field(default_factory=list)  # those that need an endorsement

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
    s3: bool = False,
) -> CheckedRequest:
    """Raises `forbidden` unless the connection has a route for the request.

    `credential` names the headers that the service will add, and `s3` says that it signs for S3.

    A large request blocks, so async code calls this through `cpu_limit.inline_or_thread`.
    """
    try:
        url, segments = _locate(head.path, definition.base_url, s3)
        routes = Routes(definition, segments)
        given, body, harmless = aws.unsigned(head.headers, url.query, body, definition.headers)
        listed = [*definition.headers, *routes.headers, *harmless]
        listed += aws.object_headers(given) if s3 else ()
        headers = headers_to_send(given, url, listed, credential)
        headers |= AS_STORED if s3 else {}
        request = CheckedRequest(head.connection, head.method, url, headers, body, s3)
        with_fields = b"" if s3 and head.method == "PUT" else body
        request.route, request.writes = routes.classify(head.method, url, headers, with_fields)
    except (ValueError, httpx.InvalidURL) as error:
        line = f"{head.method} {head.path.partition('?')[0][:200]}"
        message = f"The connection {head.connection!r} refuses {line!r}: {error}."
        raise ToolcellError("forbidden", message, {"connection": head.connection}) from error
    request.body = body if s3 else _with_steady_boundary(headers, body)
    return request


def _locate(path: str, base_url: str, s3: bool) -> tuple[httpx.URL, tuple[str, ...]]:
    if not re.fullmatch(r'[!-"$-~]*', path):
        raise ValueError("spaces, # and characters beyond ASCII must be percent-encoded")
    segments = segments_of(path.partition("?")[0], s3=s3)
    return httpx.URL(base_url + path), segments


def _with_steady_boundary(headers: dict[str, str], body: bytes) -> bytes:
    """Libraries draw a multipart boundary at random, so no upload would match its approval."""
    if not (drawn := _BOUNDARY.fullmatch(headers.get("content-type", ""))):
        return body
    steady = jsontext.digest(body.replace(drawn[1].encode(), b""))[-32:]
    headers["content-type"] = f"multipart/form-data; boundary={steady}"
    return body.replace(drawn[1].encode(), steady.encode())
