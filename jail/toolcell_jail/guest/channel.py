"""How a job talks to the service."""

import os
import sys
from _thread import allocate_lock
from typing import Any, Protocol

from toolcell_jail import protocol


class Channel(Protocol):
    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None: ...

    def receive(self) -> Any: ...


class JobChannel:
    """The channel as one job sees it: safe for threads, and dead in a fork or after the answer."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lock = allocate_lock()
        self._pid = os.getpid()
        self._answered = False

    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None:
        if os.getpid() == self._pid:
            with self._lock:
                if not self._answered:
                    self._channel.send(kind, head, body)

    def receive(self) -> Any:
        if self._answered or os.getpid() != self._pid:
            raise OSError("Only the tool's first process can reach the service, until it returns.")
        return self._channel.receive()

    def answer(self, kind: int, head: protocol.Head, body: bytes) -> None:
        _flush_logs()
        if os.getpid() != self._pid:  # a fork of the tool returned too
            os._exit(0)
        with self._lock:
            self._answered = True
            self._channel.send(kind, head, body)


def _flush_logs() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib is not worth its import here
            stream.flush()
        except Exception:  # the tool closed or replaced it
            pass
