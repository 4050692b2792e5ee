"""The server's end of one socket: HTTP/1.1 in and out, parsed by h11."""

import _socket
import zlib
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import h11

from toolcell_jail.guest import failures
from toolcell_jail.guest.http.destinations import Origin

_READ_SIZE = 1 << 18
_MAX_HEAD = 1 << 18  # past the service's own limits, whose refusals say more
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


class Peer:
    def __init__(self, sock: _socket.socket, origin: Origin, inode: int) -> None:
        self.sock, self.origin, self.inode = sock, origin, inode
        self.request: Request | None = None  # the one that waits for its response
        self.request_id: int | None = None  # once the service has it
        self.impatient = self.has_queued = False
        self.error: OSError | None = None  # why the stream ended, for the library to raise
        self.outbox: deque[memoryview] = deque()
        self._http = h11.Connection(h11.SERVER, _MAX_HEAD)
        self._head: h11.Request | None = None
        self._parts: list[bytes] = []
        self._ended = False  # nothing more is written, and what comes is thrown away
        self._silent = False  # nothing more will come

    @property
    def wants_input(self) -> bool:
        return not (self.request or self.outbox or self._silent)

    def advance(self) -> None:
        """Write and read as much as can be now. Afterwards `request` may be set."""
        try:
            self._flush()
            while self.wants_input:
                if self._ended:
                    self._receive()
                else:
                    self._take(self._http.next_event())
        except BlockingIOError:
            pass
        except (h11.ProtocolError, zlib.error) as error:
            self.fail(ConnectionResetError(f"The request is not valid HTTP/1.1: {error}."))

    def respond(self, status: int, headers: list[list[str]], body: bytes) -> None:
        assert self.request is not None
        pairs = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        if self.request.method != "HEAD" and status not in (204, 304):
            pairs = [pair for pair in pairs if pair[0].lower() != b"content-length"]
            pairs.append((b"Content-Length", b"%d" % len(body)))
        self._forget_request()
        head = h11.Response(status_code=status, headers=pairs, reason=_REASONS.get(status, ""))
        self._send(head, *([h11.Data(body)] if body else ()), h11.EndOfMessage())

    def fail(self, error: OSError) -> None:
        self.error = error
        if error.errno is None:  # else the library has only hung up
            failures.causes[:] = [str(error)]
        self._forget_request()
        self._parts.clear()
        self.outbox.clear()
        self._end()

    def _take(self, event: object) -> None:
        if event is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                self._send(
                    h11.InformationalResponse(status_code=100, headers=[], reason="Continue")
                )
                self._flush()
            self._http.receive_data(self._receive())
        elif isinstance(event, h11.Request):
            self._head = event
        elif isinstance(event, h11.Data):
            self._parts.append(event.data)
        elif isinstance(event, h11.EndOfMessage):
            assert self._head is not None
            self.request, self._parts = _request(self._head, b"".join(self._parts)), []
        else:
            self._end()

    def _receive(self) -> bytes:
        data = self.sock.recv(_READ_SIZE)
        self._silent = not data
        return data

    def _send(self, *events: h11.Event) -> None:
        parts = [part for e in events for part in self._http.send_with_data_passthrough(e) or ()]
        if sum(map(len, parts)) < _READ_SIZE:  # so that the library is woken once
            parts = [b"".join(parts)]
        self.outbox.extend(map(memoryview, parts))

    def _flush(self) -> None:
        while self.outbox:
            rest = self.outbox[0][self.sock.send(self.outbox[0], _socket.MSG_NOSIGNAL) :]
            if rest:
                self.outbox[0] = rest
            else:
                self.outbox.popleft()
        if self._ended:
            return
        if self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
        elif self._http.our_state is h11.MUST_CLOSE:
            self._end()

    def _forget_request(self) -> None:
        self.request = self.request_id = None
        self.impatient = self.has_queued = False

    def _end(self) -> None:
        self._ended = True
        with suppress(OSError):
            self.sock.shutdown(_socket.SHUT_WR)


def _request(head: h11.Request, body: bytes) -> Request:
    headers: dict[str, str] = {}
    for raw_name, raw_value in head.headers:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    # The service must read a body to check it. What a PUT stores would change, so that stays.
    is_packed = body and headers.get("content-encoding", "").lower() in ("gzip", "deflate")
    if is_packed and head.method != b"PUT":
        del headers["content-encoding"]
        body = zlib.decompress(body, _GZIP_OR_DEFLATE)
    return Request(head.method.decode(), head.target.decode("latin-1"), headers, body)
