"""The service's end of a stream of frames. Whatever it reads may have been written by a tool."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from typing import Any, Self, SupportsIndex

from toolcell import admission, jsontext
from toolcell_jail.protocol import CHUNK, CHUNK_SIZE, MAX_HEAD, PREFIX, REQUEST

Frame = tuple[int, dict[str, Any], bytes]


class BadFrame(Exception):
    """The peer broke the protocol. The stream is of no further use."""


class _UnwrappingReader(asyncio.StreamReader):
    def __init__(self, unwrap: Callable[[bytes], bytes]) -> None:
        super().__init__(limit=CHUNK_SIZE)
        self._unwrap = unwrap

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        super().feed_data(self._unwrap(bytes(data)))


class FrameStream:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_body: int
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._max_body = max_body

    @classmethod
    async def open(
        cls, stream: socket.socket, max_body: int, unwrap: Callable[[bytes], bytes] = bytes
    ) -> Self:
        """Take over a connected socket. `unwrap` strips a launcher's own framing."""
        loop = asyncio.get_running_loop()
        reader = _UnwrappingReader(unwrap)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.create_connection(lambda: protocol, sock=stream)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop), max_body)

    @property
    def is_open(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    def write(self, frames: bytes) -> None:
        """Queue packed frames. If the peer is gone, the next `receive` says so."""
        if not self._writer.is_closing():
            self._writer.write(frames)

    async def drain(self) -> None:
        await self._writer.drain()

    async def receive(self) -> Frame:
        """The next frame. Raises BadFrame, or EOFError or OSError once the peer is gone."""
        read = self._reader.readexactly
        kind, head_size, body_size = PREFIX.unpack(await read(PREFIX.size))
        if head_size > MAX_HEAD or body_size > (CHUNK_SIZE if kind == CHUNK else self._max_body):
            raise BadFrame("a frame is larger than its limit")
        head = _parse_head(await read(head_size)) if head_size else {}
        if kind not in (CHUNK, REQUEST):  # neither is kept until the call ends
            await admission.hold(admission.COPIES * body_size, patient=True)
        return kind, head, await read(body_size)

    def close(self) -> None:
        self._writer.transport.abort()


def _parse_head(text: bytes) -> dict[str, Any]:
    try:
        head = jsontext.loads(text, exact=False)
    except ValueError as error:
        raise BadFrame(f"a frame's head cannot be read: {error}") from error
    if not isinstance(head, dict):
        raise BadFrame("a frame's head is not an object")
    return head
