"""The service's end of a stream of frames. Whatever it reads may have been written by a tool."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from typing import Any, Final, Self

from toolcell import admission, jsontext
from toolcell.runners.time_limit import TimeLimit
from toolcell_jail.protocol import CHUNK, CHUNK_SIZE, MAX_HEAD, PREFIX, REQUEST

Frame = tuple[int, dict[str, Any], bytes]
OnRequest = Callable[[dict[str, Any], bytes], None]

_SHORT_FRAME: Final = 4 << 10  # too little to be worth charging to its caller


class BadFrame(Exception):
    """The peer broke the protocol. The stream is of no further use."""


class FrameStream(asyncio.Protocol):
    """One task at a time may `receive`. Reading pauses while a chunk's worth lies unread."""

    _transport: asyncio.Transport

    def __init__(self, max_body: int, unwrap: Callable[[bytes], bytes]) -> None:
        self._max_body, self._unwrap = max_body, unwrap
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._wanted = 0  # bytes, while `receive` waits for them
        self._arrival: asyncio.Future[None] | None = None
        self._on_request: OnRequest | None = None  # while `receive` waits for a frame to begin
        self._writable = asyncio.Event()
        self._writable.set()
        self._ended: Exception | None = None
        self.time_limit = TimeLimit()  # of the job that it carries

    @classmethod
    async def open(
        cls, stream: socket.socket, max_body: int, unwrap: Callable[[bytes], bytes] = bytes
    ) -> Self:
        """Take over a connected socket. `unwrap` strips a launcher's own framing."""
        frames = cls(max_body, unwrap)
        await frames._loop.create_connection(lambda: frames, sock=stream)
        return frames

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    @property
    def is_backed_up(self) -> bool:
        return not self._writable.is_set()

    def write(self, frames: bytes) -> None:
        """Queue packed frames. If the peer is gone, the next `receive` says so."""
        if not self._transport.is_closing():
            self._transport.write(frames)

    async def drain(self) -> None:
        """Wait until the peer has taken most of what was written, or raise ConnectionError."""
        await self._writable.wait()
        if self._transport.is_closing():
            raise ConnectionResetError

    async def receive(self, on_request: OnRequest | None = None) -> Frame:
        """The next frame. Raises BadFrame, or EOFError or OSError once the peer is gone.

        Meanwhile a short REQUEST may go straight to `on_request`, which spares waking this task.
        """
        unread = self._unread
        if len(unread) < PREFIX.size:
            await self._read(PREFIX.size, on_request)
        kind, head_size, body_size = PREFIX.unpack_from(unread)
        if head_size > MAX_HEAD or body_size > (CHUNK_SIZE if kind == CHUNK else self._max_body):
            raise BadFrame("a frame is larger than its limit")
        if body_size and kind not in (CHUNK, REQUEST):  # neither is kept until the call ends
            await admission.hold(admission.COPIES * body_size, patient=True)
        body_at = PREFIX.size + head_size
        if len(unread) < (end := body_at + body_size):
            await self._read(end)
        head = _parse_head(bytes(unread[PREFIX.size : body_at])) if head_size else {}
        body = bytes(memoryview(unread)[body_at:end])
        del unread[:end]
        return kind, head, body

    def peek(self, kind: int) -> dict[str, Any] | None:
        """The head of the latest frame of this kind that has arrived and is not yet received."""
        unread, at, found = self._unread, 0, None
        while (head_at := at + PREFIX.size) <= len(unread):
            its_kind, head_size, body_size = PREFIX.unpack_from(unread, at)
            at = head_at + head_size + body_size
            if its_kind == kind and at <= len(unread):
                found = bytes(unread[head_at : head_at + head_size])
        return _parse_head(found) if found else None

    def close(self) -> None:
        self._transport.abort()

    async def _read(self, size: int, on_request: OnRequest | None = None) -> None:
        if not self._ended:
            self._wanted, self._arrival = size, self._loop.create_future()
            self._on_request = on_request
            self._transport.resume_reading()
            try:
                await self._arrival
            finally:
                self._wanted, self._arrival, self._on_request = 0, None, None
        if self._ended and len(self._unread) < size:
            raise self._ended

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    # What asyncio calls.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        data = self._unwrap(data)
        if self._on_request and not self._unread and (request := _lone_request(data)):
            self._on_request(*request)
            return
        self._unread += data
        if len(self._unread) >= self._wanted:
            self._wake()
            if len(self._unread) > CHUNK_SIZE:
                self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = exc or EOFError()
        self._writable.set()
        self._wake()

    def eof_received(self) -> None:
        self._transport.abort()  # `close` would wait for the peer to read what is queued

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


def pack(kind: int, head: Mapping[str, Any], *body: bytes) -> bytes:
    """A frame. Unlike a cell, the service has a fast JSON library."""
    text = jsontext.dumps(head) if head else b""
    return b"".join((PREFIX.pack(kind, len(text), sum(map(len, body))), text, *body))


def _lone_request(data: bytes) -> tuple[dict[str, Any], bytes] | None:
    """Its head and body, if the data is one short and sound REQUEST."""
    if PREFIX.size < len(data) <= _SHORT_FRAME and data[0] == REQUEST:
        _, head_size, body_size = PREFIX.unpack_from(data)
        if (body_at := PREFIX.size + head_size) + body_size == len(data):
            try:
                return _parse_head(data[PREFIX.size : body_at]), data[body_at:]
            except BadFrame:  # for `receive` to raise
                pass
    return None


def _parse_head(text: bytes) -> dict[str, Any]:
    try:
        head = jsontext.loads(text, exact=False)
    except ValueError as error:
        raise BadFrame(f"a frame's head cannot be read: {error}") from error
    if not isinstance(head, dict):
        raise BadFrame("a frame's head is not an object")
    return head
