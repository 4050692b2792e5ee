"""How a job talks to the service."""

import os
import sys
from _thread import LockType, allocate_lock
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
        self._state = allocate_lock()  # guards the four below
        self._last_id = 0
        self._responses: dict[int, tuple[dict[str, Any], bytes]] = {}
        self._reading = False
        self._sleepers: list[LockType] = []

    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None:
        if os.getpid() == self._pid:
            with self._lock:
                if not self._answered:
                    self._channel.send(kind, head, body)

    def ask(self, head: protocol.Head, body: bytes = b"") -> tuple[dict[str, Any], bytes]:
        """Send a REQUEST and wait for its RESPONSE. Of the threads that wait, one reads for all."""
        if self._answered or os.getpid() != self._pid:
            raise OSError("Only the tool's first process can reach the service, until it returns.")
        with self._state:
            self._last_id = request_id = self._last_id + 1
        self.send(protocol.REQUEST, {**head, "id": request_id}, body)
        while True:
            woken = None
            with self._state:
                if request_id in self._responses:
                    return self._responses.pop(request_id)
                if self._reading:
                    woken = allocate_lock()
                    woken.acquire()
                    self._sleepers.append(woken)
                self._reading = True
            if woken:
                woken.acquire()
            else:
                self._read_response()

    def _read_response(self) -> None:
        try:
            _, head, body = self._channel.receive()
            self._responses[head["id"]] = head, body
        finally:
            with self._state:
                self._reading = False
                while self._sleepers:
                    self._sleepers.pop().release()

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
