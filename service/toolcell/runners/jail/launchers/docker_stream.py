"""The engine's attach stream: a container's stdin one way, its stdout and stderr the other."""

import select
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, closing, suppress
from typing import Any

CHUNK_HEAD = struct.Struct("!BxxxI")  # which output, and how many bytes follow
STDOUT = 1
STDERR_BYTES = 16 << 10
READ_BYTES = 256 << 10
# How a plain socket, a TLS socket and an ssh channel each say "not now".
NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError, TimeoutError)


class Demultiplexer:
    """Parts stdout from stderr, wherever the reads happen to cut the engine's chunks."""

    def __init__(self) -> None:
        self.stderr = b""  # only its end
        self._head = b""
        self._output = STDOUT
        self._remaining = 0

    def feed(self, received: bytes) -> bytes:
        view = memoryview(received)
        stdout = []
        position = 0
        while position < len(received):
            wanted = self._remaining or CHUNK_HEAD.size - len(self._head)
            part = view[position : position + wanted]
            position += len(part)
            if not self._remaining:
                self._head += part
                if len(self._head) == CHUNK_HEAD.size:
                    self._output, self._remaining = CHUNK_HEAD.unpack(self._head)
                    self._head = b""
                continue
            self._remaining -= len(part)
            if self._output == STDOUT:
                stdout.append(part)
            else:
                self.stderr = (self.stderr + part)[-STDERR_BYTES:]
        return b"".join(stdout)


def plain_socket(attached: Any) -> socket.socket:
    """Take over what `attach_socket` returned, as a socket that an event loop can use."""
    if isinstance(attached, socket.SocketIO):
        # A local engine's socket is used as it is, so a call passes through no extra thread.
        connection: socket.socket = attached._sock  # type: ignore[attr-defined]
        attached.close()
        stream = socket.socket(fileno=connection.detach())
        stream.setblocking(True)
        return stream
    stream, near = socket.socketpair()
    threading.Thread(target=relay, args=(near, attached), name="docker-relay", daemon=True).start()
    return stream


class _Flow:
    """One direction of a relay."""

    def __init__(self, source: Any, sink: Any) -> None:
        self.source, self.sink = source, sink
        self.unsent = memoryview(b"")

    def advance(self) -> bool:
        try:
            self.unsent = self.unsent or memoryview(self.source.recv(READ_BYTES))
            if not self.unsent or not (sent := self.sink.send(self.unsent)):
                raise EOFError
        except NOT_READY:
            return False
        self.unsent = self.unsent[sent:]
        return True


def relay(near: socket.socket, far: Any) -> None:
    """Carry bytes to and from a TLS socket or an ssh channel, until either end closes.

    One thread serves both directions, because a TLS socket may not be used by two at once.
    """
    with near, suppress(OSError, EOFError), closing(far), ExitStack() as ending:
        ending.callback(far.shutdown, socket.SHUT_RDWR)  # the HTTP client still holds it open
        near.setblocking(False)
        far.setblocking(False)
        flows = _Flow(near, far), _Flow(far, near)
        while True:
            if any([flow.advance() for flow in flows]):  # noqa: C419 (both must get their turn)
                continue
            poll = select.poll()
            for flow in flows:
                if not flow.unsent:
                    poll.register(flow.source, select.POLLIN)
            # An ssh channel cannot signal that it has room again, so a full sink is retried.
            poll.poll(1 if any(flow.unsent for flow in flows) else None)
