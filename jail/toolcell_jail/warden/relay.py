"""The guest's channel and logs, as the warden passes them on. It parses no more than a prefix."""

import os
import re
import select
import time
from collections import deque

from toolcell_jail import protocol
from toolcell_jail.outputs import cut_logs
from toolcell_jail.protocol import PREFIX
from toolcell_jail.warden.errors import CallAborted, over_limit
from toolcell_jail.warden.forks import Fork

READ_SIZE = 1 << 16
FINAL = (protocol.RESULT, protocol.FAILURE)
FROM_GUEST = (protocol.BYTECODE, protocol.PROGRESS, protocol.REQUEST, *FINAL)
# Progress is dropped past these bounds, so that a flood costs the service nothing.
PROGRESS_BURST, PROGRESS_PER_SECOND, PROGRESS_SIZE = 1000, 20, 32 << 10
LAST_LINE_AFTER, LAST_LINE_EVERY, LAST_LINE_SIZE = 3, 1, 500  # seconds, seconds, bytes
_BAR = re.compile(rb"(\d{1,3})%\|")  # as tqdm draws it
UNREAD_RESPONSES = 8  # of the largest size, that the warden keeps for a guest


class Relay:
    def __init__(self, fork: Fork, service_fd: int, limits: dict[str, int]) -> None:
        self._fork = fork
        self._service_fd = service_fd
        self._limits = limits
        self._inbox = bytearray()
        self._started = time.monotonic()
        self._progress = 0
        self._last_line, self._last_line_due = b"", self._started + LAST_LINE_AFTER
        self._open_size = 0  # of the REQUESTs since none was open
        self.outbox: deque[memoryview] = deque()
        self.open_requests = 0  # those that have no RESPONSE yet
        self.holds_back = False  # the next frame waits for a RESPONSE
        self.final = bytearray()  # the RESULT or FAILURE, held back until the call is judged
        self.logs = b""
        self.logs_cut = self.is_of_a_run = False

    def send(self, frame: bytes | None = None) -> None:
        """Write as much to the guest as it will take now."""
        if frame:
            self.outbox.append(memoryview(frame))
        try:
            while self.outbox:
                if rest := self.outbox[0][os.write(self._fork.channel, self.outbox[0]) :]:
                    self.outbox[0] = rest
                    return
                self.outbox.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.outbox.clear()

    def respond(self, frame: bytes) -> None:
        self.open_requests -= 1
        self.holds_back = False
        if not self.open_requests:
            self._open_size = 0
        if self.outbox and sum(map(len, self.outbox)) > self._limits["max_body"] * UNREAD_RESPONSES:
            raise CallAborted("execution_failed", "The tool does not read the service's answers.")
        self.send(frame)

    def read_channel(self) -> bool | None:
        """True if something came, None if nothing has yet, and False if nothing will."""
        data = _read(self._fork.channel)
        self._inbox += data or b""
        return None if data is None else bool(data)

    def read_logs(self) -> bool | None:
        data = _read(self._fork.logs)
        if data:
            logs, limit = self.logs + data, self._limits["log_kb"] << 10
            self.logs = cut_logs(logs, limit, is_run=self.is_of_a_run)
            self.logs_cut |= len(logs) > limit
        return None if data is None else bool(data)

    def report_last_line(self) -> None:
        """A run has no `ctx`, so its progress is the line that it printed last."""
        if (now := time.monotonic()) < self._last_line_due:
            return
        self._last_line_due = now + LAST_LINE_EVERY
        lines = self.logs[-LAST_LINE_SIZE:].rstrip().splitlines()
        if lines and lines[-1] != self._last_line:
            self._last_line = line = lines[-1]
            percent = min(int(bar[1]), 100) if (bar := _BAR.search(line)) else None
            head: protocol.Head = {"message": line.decode(errors="ignore"), "percent": percent}
            protocol.write_all(self._service_fd, protocol.pack(protocol.PROGRESS, head))

    def is_drained(self) -> bool:
        """Whether nothing is left over. For a guest that is stopped, after its last frame."""
        in_hand = self._inbox or self.outbox
        return (
            not in_hand and not select.select([self._fork.channel, self._fork.logs], [], [], 0)[0]
        )

    def pass_on(self) -> None:
        """Pass on whole frames, up to one that ends the job or must wait for a response."""
        while len(self._inbox) >= PREFIX.size and not self.final:
            kind, size = self._next()
            self.holds_back = self._must_wait(kind, size)
            if self.holds_back or len(self._inbox) < size:
                return
            frame, self._inbox = self._inbox, self._inbox[size:]
            del frame[size:]
            if kind in FINAL:
                self.final = frame
            elif kind != protocol.PROGRESS or self._admits_progress(size):
                if kind == protocol.REQUEST:
                    self.open_requests += 1
                    self._open_size += size
                protocol.write_all(self._service_fd, frame)

    def _must_wait(self, kind: int, size: int) -> bool:
        if kind != protocol.REQUEST:
            # A job ends after its requests, so that it cannot cut a write short or miss a refusal.
            return kind in FINAL and self.open_requests > 0
        too_large = self.open_requests > 0 and self._open_size + size > self._limits["max_body"]
        return too_large or self.open_requests >= protocol.MAX_OPEN_REQUESTS

    def _next(self) -> tuple[int, int]:
        kind, head_size, body_size = PREFIX.unpack_from(self._inbox)
        if kind == protocol.RESULT and body_size > self._limits["result_mb"] << 20:
            raise over_limit("result_mb", f"{self._limits['result_mb']} MB for its result")
        if kind not in FROM_GUEST:
            raise CallAborted(
                "execution_failed", "The tool wrote stray bytes to the guest's channel."
            )
        if head_size > protocol.MAX_HEAD or body_size > self._limits["max_body"]:
            raise over_limit("body_mb", f"{self._limits['max_body'] >> 20} MB for one message")
        return kind, PREFIX.size + head_size + body_size

    def _admits_progress(self, size: int) -> bool:
        allowed = PROGRESS_BURST + PROGRESS_PER_SECOND * (time.monotonic() - self._started)
        admitted = size <= PROGRESS_SIZE and self._progress < allowed
        self._progress += admitted
        return admitted


def _read(fd: int) -> bytes | None:
    try:
        return os.read(fd, READ_SIZE)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""
