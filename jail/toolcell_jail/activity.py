"""Telling a job that waits, such as for a timer or a response, from one that computes."""

import contextlib
import time
from collections.abc import Collection

_LEAST_BUSY = 0.1  # of one core
PROCESS, THREAD = 2, 6  # how the kernel's id for a CPU clock ends


class Activity:
    def __init__(self, clock: int = PROCESS) -> None:
        self._clock = clock
        self._looked_at = self._seconds = 0.0

    def is_asleep(self, tids: Collection[int]) -> bool:
        """Whether these threads sleep now, and have hardly run since the last look."""
        now, seconds = time.monotonic(), 0.0
        for tid in tids:
            with contextlib.suppress(OSError):  # it is gone, or is counted with its process
                seconds += time.clock_gettime(~tid << 3 | self._clock)
        has_hardly_run = abs(seconds - self._seconds) < _LEAST_BUSY * (now - self._looked_at)
        self._looked_at, self._seconds = now, seconds
        return has_hardly_run and all(state_of(tid) == b"S" for tid in tids)


def state_of(tid: int) -> bytes:
    """The letter that `ps` shows, or nothing once the thread is gone."""
    try:
        with open(f"/proc/{tid}/task/{tid}/stat", "rb", buffering=0) as stat:
            return stat.read().rpartition(b") ")[2][:1]
    except OSError:
        return b""
