"""Sharing the service's own time: each caller's requests start in a lane of their own.

Python does one thing at a time, and cannot interrupt a large parse. So time is shared after the
fact. While it competes with others, a caller rests after its work, in proportion to that work.
"""

import asyncio
import ctypes
import gc
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Final
from weakref import WeakValueDictionary

from cachetools import LRUCache

from toolcell import policy
from toolcell.admission.memory import Holding, MemoryBudget, Share
from toolcell.admission.rate import RateLimit
from toolcell.caller import Caller
from toolcell.errors import ToolcellError

COMPETING_SECONDS: Final = (
    5  # how long after their requests overlap two callers still count as competing
)
HEAVY_SECONDS: Final = 0.002  # of the service's time; a plain call takes a fifth of this
SHORT_SECONDS: Final = HEAVY_SECONDS / 4
LIGHT_SHARE: Final = 1 / 2  # of the service's time, for one caller beside others
HEAVY_SHARE: Final = 1 / 5
CREDIT_SECONDS: Final = 1  # of rest that a caller is spared, so that a short burst costs nothing
LONGEST_REST_SECONDS: Final = 10
# A request counts as starting until it ends or has waited this long, such as for its tool.
STARTING_SECONDS: Final = 0.02
STARTING_BESIDE_OTHERS: Final = max((os.cpu_count() or 1) // 2, 2)
STARTING_ALONE: Final = 2 * STARTING_BESIDE_OTHERS
OPEN_REQUESTS: Final = 2000  # of one caller
UNREAD_BYTES: Final = 64 * policy.MB  # of replies to one caller
_LIBC: Final = ctypes.CDLL(None)

current: Final[ContextVar["Ticket | None"]] = ContextVar("ticket", default=None)


class Admission:
    def __init__(self, settings: policy.PoolSection) -> None:
        self.memory = MemoryBudget()
        self.rate = RateLimit(settings.calls_per_minute)
        self._queue_seconds = settings.queue_seconds
        self._lanes: WeakValueDictionary[str, Lane] = WeakValueDictionary()
        self._recent: LRUCache[str, Lane] = LRUCache(1000)  # keeps a debt between two requests
        # The last two callers who started a request within their share, and when.
        self._active: list[tuple[Lane | None, float]] = [(None, 0), (None, 0)]

    async def admit(self, caller: Caller | None, weight: int = 1) -> "Ticket":
        """Wait for the caller's turn, or raise `overloaded`. Always `release` the ticket.

        Requests without a valid token share one lane. One counts as `weight` open requests.
        """
        name = caller.full_name if caller else ""
        if (lane := self._recent.get(name)) is None:
            lane = self._recent[name] = self._lanes.setdefault(name, Lane(self))
        if lane.open + weight > OPEN_REQUESTS:
            raise ToolcellError("overloaded", "This caller has too many requests open.")
        ticket = Ticket(lane, caller.token_id if caller else "", weight)
        try:
            await ticket.start()
        except BaseException:
            ticket.release()
            raise
        now = ticket.started_at
        if caller and lane.rested_at <= now:
            latest, before = self._active
            self._active = [(lane, now), before if latest[0] is lane else latest]
        return ticket

    def has_others(self, lane: "Lane") -> bool:
        """Whether another caller has lately started a request while this one had some open."""
        latest, before = self._active
        _, started_at = before if latest[0] is lane else latest
        if lane.open and started_at > lane.open_since:
            lane.overlapped_at = started_at
        return time.monotonic() - lane.overlapped_at < COMPETING_SECONDS

    @asynccontextmanager
    async def queueing(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._queue_seconds):
                yield
        except TimeoutError:
            message = "This caller's earlier requests are using its whole share. Try again shortly."
            raise ToolcellError("overloaded", message) from None


class Lane:
    def __init__(self, admission: Admission) -> None:
        self.admission = admission
        self.share = Share()
        self.heavy_work, self.compiling = asyncio.Lock(), asyncio.Lock()
        self.open = self.waiting = self.unread = 0
        self.starting: list[Ticket] = []
        self.rested_at = self.open_since = 0.0
        self.overlapped_at = -math.inf
        self.changed = asyncio.Event()
        self._first_in_line = asyncio.Lock()

    def charge(self, seconds: float, share: float) -> None:
        now = time.monotonic()
        rested_at = max(self.rested_at, now - CREDIT_SECONDS) + seconds / share
        if rested_at > now and not self.admission.has_others(self):
            rested_at = min(rested_at, now + STARTING_SECONDS)  # it has kept nobody waiting
        self.rested_at = min(rested_at, now + LONGEST_REST_SECONDS)

    def rest(self) -> float:
        """The seconds that it must still leave to the others."""
        left = self.rested_at - time.monotonic()
        return left if left > 0 and self.admission.has_others(self) else 0

    def delay(self) -> float:
        """The seconds before it is worth asking again whether a request may start; 0 if it may."""
        if self.starting:
            now = time.monotonic()
            self.starting = [ticket for ticket in self.starting if ticket.is_starting(now)]
            most = STARTING_BESIDE_OTHERS if self.admission.has_others(self) else STARTING_ALONE
            if len(self.starting) >= most:
                return STARTING_SECONDS / 4
        return STARTING_SECONDS if self.unread > UNREAD_BYTES else self.rest()

    async def wait(self) -> None:
        self.waiting += 1
        try:
            async with self.admission.queueing(), self._first_in_line:
                while seconds := self.delay():
                    self.changed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(max(seconds, 0.001)):
                            await self.changed.wait()
        finally:
            self.waiting -= 1


class Ticket:
    """One request's place in its lane, and what it has used."""

    def __init__(self, lane: Lane, token_id: str, weight: int) -> None:
        self.lane, self.token_id = lane, token_id
        self.users = 1  # the request, and any work of its that is still going on
        self.threads = 0
        self.started_at = self._seconds = self._uncharged = 0.0
        self._weight = weight
        self.tidying: asyncio.Task[None] | None = None  # see `tidy_up`
        self.holding = Holding(lane.share)
        if not lane.open:
            lane.open_since = time.monotonic()
        lane.open += weight

    def part(self) -> "Ticket":
        """A ticket for work that this request waits for, with its own time and memory."""
        part = Ticket(self.lane, self.token_id, 0)
        part.holding.within = self.holding
        return part

    async def start(self) -> None:
        lane = self.lane
        if lane.waiting or lane.delay():
            await lane.wait()
        self.started_at = time.monotonic()
        lane.starting.append(self)

    def is_starting(self, now: float) -> bool:
        return self.users > 0 and now - self.started_at < (1 if self.threads else STARTING_SECONDS)

    def charge(self, seconds: float) -> None:
        """Short steps are added up, and the lane hears of them together."""
        if self.users:
            self._uncharged += seconds
            if self._uncharged >= SHORT_SECONDS:
                self._charge_lane()

    def _charge_lane(self) -> None:
        seconds, self._uncharged = self._uncharged, 0
        self._seconds += seconds
        self.lane.charge(seconds, HEAVY_SHARE if self._seconds > HEAVY_SECONDS else LIGHT_SHARE)

    def take(self, size: int) -> bool:
        return not self.users or self.lane.admission.memory.take(self.holding, size)

    async def wait_for_room(self, size: int, *, patient: bool) -> None:
        admission = self.lane.admission
        self.users += 1  # room that came after the request had ended would never be given back
        try:
            async with nullcontext() if patient else admission.queueing():
                await admission.memory.wait(self.holding, size)
        finally:
            self.release()

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._charge_lane()
            self.lane.open -= self._weight
            self._weight = 0
            if self.lane.waiting:
                self.lane.changed.set()
            if self.tidying:
                self.tidying.add_done_callback(lambda _: self._give_memory_back())
            else:
                self._give_memory_back()

    def _give_memory_back(self) -> None:
        if self.holding.overdraws:  # once its frames are gone
            asyncio.get_running_loop().call_soon(self._end_overdraft)
        elif self.holding.counted:
            self.lane.admission.memory.give_back(self.holding)

    def _end_overdraft(self) -> None:
        began = time.thread_time()
        gc.collect()  # any cycles that it left
        if trim := getattr(_LIBC, "malloc_trim", None):  # glibc keeps what each thread has freed
            trim(0)
        self.lane.charge(time.thread_time() - began, HEAVY_SHARE)
        self.lane.admission.memory.give_back(self.holding)
