"""HTTP connections that a slow, silent or endless client cannot hold on to."""

import asyncio
import socket
from http import HTTPStatus
from typing import Final

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcell import jsontext
from toolcell.errors import ToolcellError

PATIENCE_SECONDS: Final = 30
LEAST_BYTES: Final = 16 << 10  # of an unfinished request's body, in each such period
MAX_HEAD_BYTES: Final = 64 << 10
MOST_PIPELINED: Final = 16
MOST_IDLE: Final = 4096  # connections with no request in progress, which admission does not see

_idle: dict["TimeoutProtocol", None] = {}  # longest idle first


class TimeoutProtocol(HttpToolsProtocol):
    """uvicorn alone waits for ever for a request, and keeps headers of any size."""

    _progress = 0  # in this period
    _unfinished = 0  # bytes since the last one of a body
    _receiving = True
    _was_waiting = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._hung_up = self.loop.create_future()
        self.app_state = {"hung_up": self._hung_up}  # each request finds it in `scope["state"]`
        self._writer = _HeadJoiner(transport, self.loop)
        self._watch = self.loop.call_later(PATIENCE_SECONDS, self._check_progress)
        self._become_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        _idle.pop(self, None)
        self._watch.cancel()
        self._hung_up.set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        self._receiving = True
        super().data_received(data)
        if self._unfinished > MAX_HEAD_BYTES:
            self._refuse(431, f"The headers are larger than the limit of {MAX_HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MOST_PIPELINED:  # each takes a hundred times its size in memory
            self._refuse(400, f"Over {MOST_PIPELINED} requests wait on this connection.")
            raise ValueError  # which stops the parser
        _idle.pop(self, None)
        super().on_headers_complete()
        self.cycle.transport = self._writer  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._become_idle()
        super().on_response_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        if not self.cycle.response_complete:  # else it was refused, and is only being drained
            self._progress += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unfinished, self._receiving, self._was_waiting = 0, False, False
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP.")

    def _become_idle(self) -> None:
        """Without a bound, strangers could use up the descriptors that cells need, or memory."""
        _idle[self] = None
        if len(_idle) > MOST_IDLE:
            oldest = next(iter(_idle))
            del _idle[oldest]
            oldest.transport.abort()

    def _check_progress(self) -> None:
        answering = self.cycle is not None and not self.cycle.response_complete
        if answering:
            waiting = self.cycle.more_body and not self.flow.read_paused
        else:
            waiting = self._receiving or self.timeout_keep_alive_task is None
        if waiting and self._was_waiting and self._progress < LEAST_BYTES:
            self._refuse(408, f"The request made too little progress in {PATIENCE_SECONDS} s.")
            return
        self._progress, self._was_waiting = 0, waiting
        self._watch = self.loop.call_later(PATIENCE_SECONDS, self._check_progress)

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        cycle = self.cycle
        # Never into the middle of a reply, nor as a second one to the same request.
        if not (
            cycle and cycle.response_started and (cycle.more_body or not cycle.response_complete)
        ):
            body = jsontext.dumps(ToolcellError("invalid_request", message).envelope())
            head = (
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.close()


class _HeadJoiner:
    """Sends a reply's head with its body, where uvicorn would wake the client for each."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.write(self._head + data)
            self._head = b""
        elif data[:12] == b"HTTP/1.1 200":
            self._head = data
            self._loop.call_soon(self._flush)
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


def drop_deaf_peers(listener: socket.socket) -> None:
    """Have the kernel end a connection whose peer has vanished, or has stopped reading."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PATIENCE_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 2000 * PATIENCE_SECONDS)
