"""Kernel objects that no rlimit bounds for one call alone.

The kernel counts most of them by user, and every cell runs as the same one. So a call that hoarded
them would make other calls fail, or the service.
"""

from typing import NamedTuple

from toolcell_jail.warden.errors import over_limit


class Quota(NamedTuple):
    most: int  # made in one call, whether or not they are still held
    what: str


SIGNALS = Quota(1000, "timers and real-time signals")
WATCHES = Quota(10_000, "epoll watches")
PASSED_DESCRIPTORS = Quota(200, "descriptors sent in messages")
INTERNET_SOCKETS = Quota(200, "internet sockets")
SESSIONS = Quota(8, "sessions (setsid)")  # the scheduler may give each a share of its own


class Quotas:
    def __init__(self) -> None:
        self._spent: dict[Quota, int] = {}

    @property
    def holds_timers(self) -> bool:
        return SIGNALS in self._spent

    def spend(self, quota: Quota, count: int = 1) -> None:
        self._spent[quota] = self._spent.get(quota, 0) + count
        if self._spent[quota] > quota.most:
            raise over_limit("kernel_objects", f"{quota.most} {quota.what}")
