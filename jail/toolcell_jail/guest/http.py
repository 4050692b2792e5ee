"""Carrying a tool's HTTP requests over the control stream, for the service to make.

This is a convenience and no boundary. The service checks each request itself, and a request to
anywhere else goes on to a real socket, where the warden sees it.

REQUEST head: "connection", "method", "path" (what follows the base URL), "headers", "timeout".
RESPONSE head: "status", "headers" (pairs) and "write", or "error", "timed_out" and "sent".
"""

from __future__ import annotations

from urllib.parse import urljoin, urlsplit

from toolcell_jail import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from toolcell_jail.guest.channel import JobChannel

    Origin = tuple[str, str | None, int | None]
    Response = tuple[int, list[tuple[str, str]], bytes, bool]  # the last: whether it was a write


class Carrier:
    def __init__(self, connections: dict[str, str], channel: JobChannel) -> None:
        longest_first = sorted(connections.items(), key=lambda each: -len(each[1]))
        self._bases = [(name, *_split(url)) for name, url in longest_first]
        self._channel = channel
        self._redirected_to: set[Origin] = set()

    def takes(self, url: str) -> bool:
        # An API's redirect to elsewhere fails here, since on a socket it would accuse the tool.
        return self._locate(url) is not None or _split(url)[0] in self._redirected_to

    def send(
        self, method: str, url: str, headers: Iterable[tuple[Any, Any]], body: Any, timeout: Any
    ) -> Response:
        """Raises TimeoutError or ConnectionError if no response came."""
        if (located := self._locate(url)) is None:
            raise ConnectionError(f"The redirect to {url} leaves the tool's connections.")
        head: protocol.Head = {
            "connection": located[0],
            "method": method.upper(),
            "path": located[1],
            "headers": _joined(headers),
            "timeout": timeout if isinstance(timeout, int | float) and timeout > 0 else None,
        }
        answer, content = self._channel.ask(head, as_bytes(body))
        if "error" in answer:
            broken = ConnectionError if answer["sent"] else ConnectionRefusedError
            raise (TimeoutError if answer["timed_out"] else broken)(answer["error"])
        pairs = [(name, value) for name, value in answer["headers"]]
        for name, value in pairs:
            if name.lower() == "location" and 300 <= answer["status"] < 400:
                self._redirected_to.add(_split(urljoin(url, value))[0])
        return answer["status"], pairs, content, answer["write"]

    def _locate(self, url: str) -> tuple[str, str] | None:
        origin, path = _split(url)
        for name, base_origin, base_path in self._bases:
            rest = path[len(base_path) :]
            if origin == base_origin and path.startswith(base_path) and rest[:1] in "/?":
                return name, rest
        return None


def reason_for(status: int) -> str:
    from http.client import responses

    return responses.get(status, "")


def _split(url: str) -> tuple[Origin, str]:
    parts = urlsplit(url)
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    path = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return (parts.scheme, parts.hostname, port), path


def _joined(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(_text(name).lower(), []).append(_text(value))
    return {name: ", ".join(each) for name, each in values.items()}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def as_bytes(body: Any) -> bytes:
    """From any of the forms in which the libraries hold a body."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    return b"".join(map(as_bytes, body or ()))
