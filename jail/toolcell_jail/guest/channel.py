"""How a job talks to the service."""

import os
import sys
from _thread import allocate_lock
from collections.abc import Callable, Collection
from typing import Any, Protocol

from toolcell_jail import protocol

Response = tuple[dict[str, Any], bytes]


class FrameLink(Protocol):
    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None: ...

    def receive(self) -> Any: ...


class JobChannel:
    """The channel as one job sees it: safe for threads, and dead in a fork or after the answer."""

    def __init__(self, channel: FrameLink) -> None:
        self._channel = channel
        self._lock = allocate_lock()
        self._pid = os.getpid()
        self._answered = False
        self._state = allocate_lock()  # guards the four below
        self._last_id = 0
        self._responses: dict[int, Response] = {}
        self._reading = False
        self._sleepers: list[Callable[[], None]] = []
        self.before_answer: list[Callable[[int], None]] = []  # each is told its kind

    def send(self, kind: int, head: protocol.Head, body: bytes = b"") -> None:
        if os.getpid() == self._pid:
            with self._lock:
                if not self._answered:
                    self._channel.send(kind, head, body)

    def ask(self, head: protocol.Head, body: bytes = b"") -> Response:
        """Send a REQUEST and wait for its RESPONSE."""
        request_id = self.post(head, body)
        return self.wait_for_any((request_id,))[request_id]

    def new_id(self) -> int:
        if self._answered or os.getpid() != self._pid:
            message = "Only the tool's first process can reach the service, until it returns."
            raise OSError(f"{message} Use threads, and wait for them.")
        with self._state:
            self._last_id += 1
            return self._last_id

    def post(self, head: protocol.Head, body: bytes = b"", request_id: int = 0) -> int:
        """Send a REQUEST, and return its id."""
        request_id = request_id or self.new_id()
        self.send(protocol.REQUEST, {**head, "id": request_id}, body)
        return request_id

    def wait_for_any(self, ids: Collection[int]) -> dict[int, Response]:
        """The responses to these, once there is at least one.

        Another thread may add to `ids` meanwhile, before it posts that request.
        """
        woken = allocate_lock()
        woken.acquire()

        def wait(reads: bool) -> bool:
            return reads or not woken.acquire()

        while not (responses := self.collect(ids, wait, woken.release)):
            pass
        return responses

    def collect(
        self, ids: Collection[int], wait: Callable[[bool], bool], wake: Callable[[], None]
    ) -> dict[int, Response]:
        """The responses to these that have come, after at most one `wait`.

        Of the threads that wait, one reads for all. `wait` is told whether this is that thread, and
        if so returns whether to read now. Otherwise it may block until `wake` is called.
        """
        with self._state:
            if self._responses and (found := self._take(ids)):
                return found
            reads, self._reading = not self._reading, True
            if not reads:
                self._sleepers.append(wake)
        try:
            if wait(reads) and reads:
                _, head, body = self._channel.receive()
                self._responses[head["id"]] = head, body
        finally:
            with self._state:
                if reads:
                    self._reading = False
                    while self._sleepers:
                        self._sleepers.pop()()
                elif wake in self._sleepers:
                    self._sleepers.remove(wake)
        return self._take(ids)

    def fileno(self) -> int:
        assert isinstance(self._channel, protocol.Channel)
        return self._channel.fd

    def _take(self, ids: Collection[int]) -> dict[int, Response]:
        found = {}
        for each in self._responses.keys() & ids:
            found[each] = self._responses.pop(each)
        return found

    def answer(self, kind: int, head: protocol.Head, body: bytes) -> None:
        _flush_logs()
        if os.getpid() != self._pid:  # a fork of the tool returned too
            os._exit(0)
        for finish in self.before_answer:
            finish(kind)
        with self._lock:
            self._answered = True
            self._channel.send(kind, head, body)


def _flush_logs() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib is not worth its import here
            stream.flush()
        except Exception:  # the tool closed or replaced it
            pass
