"""Kernel objects that no rlimit bounds for one call alone.

The kernel counts most of them by user, and every cell runs as the same one. So a call that hoarded
them would make other calls fail, or the service.
"""

from typing import NamedTuple

from toolcell_jail.warden.errors import over_limit


class KernelLimit(NamedTuple):
    most: int  # made in one call, whether or not they are still held
    what: str


SIGNALS = KernelLimit(1000, "timers and real-time signals")
WATCHES = KernelLimit(10_000, "epoll watches")
PASSED_DESCRIPTORS = KernelLimit(200, "descriptors sent in messages")
INTERNET_SOCKETS = KernelLimit(200, "internet sockets")
SESSIONS = KernelLimit(8, "sessions (setsid)")  # the scheduler may give each a share of its own


class KernelObjects:
    def __init__(self) -> None:
        self._spent: dict[KernelLimit, int] = {}

    @property
    def holds_timers(self) -> bool:
        return SIGNALS in self._spent

    def spend(self, limit: KernelLimit, count: int = 1) -> None:
        self._spent[limit] = self._spent.get(limit, 0) + count
        if self._spent[limit] > limit.most:
            raise over_limit("kernel_objects", f"{limit.most} {limit.what}")
