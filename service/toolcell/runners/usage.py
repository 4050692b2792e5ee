"""Watching what a pool's running jobs use, and holding them all together to the pool's size."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import Context
from typing import Final, NamedTuple, Protocol

import msgspec

from toolcell.errors import ToolcellError
from toolcell.policy import MB
from toolcell.runners.fair_queue import FairQueue, Loan, workspace_of
from toolcell.runners.sizing import MEMBER_BYTES, PLACE_BYTES, Size

EVERY_SECONDS: Final = 0.01


class Usage(NamedTuple):
    memory: int = 0  # bytes, files in memory included
    asleep: bool = False


NO_USAGE: Final = Usage()


class Watched(Protocol):
    def usage(self) -> Usage:
        """Of the job that it runs. It may be a few tens of milliseconds old."""

    def slow_down(self) -> None:
        """Let every other job go first, for the rest of this one."""

    def stop(self, error: ToolcellError) -> None:
        """End the job with this error, if it is of a kind that can be stopped."""


class Kin(NamedTuple):
    loan: Loan | None = None  # a job's own, if it makes inner calls
    lender: Loan | None = None  # that of the job which waits for it

    def count_asleep(self, change: int) -> None:
        if self.lender:
            self.lender.asleep += change


NO_KIN: Final = Kin()


class _Job(msgspec.Struct):
    caller: str
    has_place: bool  # or else it runs in the place of the job that waits for it
    kin: Kin
    looks: int = 0
    memory: int = 0
    asleep: bool = False
    slowed: bool = False
    stopped: bool = False


class UsageWatch:
    def __init__(self, size: Size, queue: FairQueue, keep_idle: Callable[[int], None]) -> None:
        """`keep_idle` is told how many idle members there is still memory for."""
        self._size, self._queue, self._keep_idle = size, queue, keep_idle
        self._jobs: dict[Watched, _Job] = {}  # oldest first
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, member: Watched, caller: str, has_place: bool, kin: Kin) -> None:
        self._jobs[member] = _Job(caller, has_place, kin)
        if self._timer is None:
            self._look_later()

    def end(self, member: Watched) -> None:
        if (job := self._jobs.pop(member)).asleep:
            self._count_asleep(job, -1)

    def _count_asleep(self, job: _Job, change: int) -> None:
        if job.has_place:
            self._queue.count_asleep(job.caller, change)
        job.kin.count_asleep(change)

    def _look_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(EVERY_SECONDS, self._look, context=Context())

    def _look(self) -> None:
        self._timer = None
        if self._jobs:
            self._look_later()
        for member, job in self._jobs.items():
            job.looks += 1
            if job.looks > 1 and not job.stopped:  # most are over by then
                job.memory, asleep = member.usage()
                asleep &= not (job.kin.loan and job.kin.loan.is_at_work)
                if asleep != job.asleep:
                    job.asleep = asleep
                    self._count_asleep(job, 1 if asleep else -1)
        self._slow_the_excess()
        used = sum(MEMBER_BYTES + job.memory for job in self._jobs.values())
        self._queue.short_of_memory = used > self._size.memory * 3 // 4
        while used > self._size.memory and (freed := self._stop_the_largest()):
            used -= freed
        if any(job.memory for job in self._jobs.values()):
            self._keep_idle(max(0, self._size.memory - used) // PLACE_BYTES)
        self._queue.let_in()

    def _slow_the_excess(self) -> None:
        """Jobs that were let in while others slept may all wake up, and would starve the rest."""
        if self._queue.working <= self._size.working:
            return
        working = Counter[str]()
        for member, job in self._jobs.items():
            if job.has_place and not (job.asleep or job.slowed):
                working[job.caller] += 1
                if working[job.caller] > self._size.working:
                    job.slowed = True
                    member.slow_down()

    def _stop_the_largest(self) -> int:
        """Of the greediest caller in the greediest workspace. Returns what that frees."""
        holders = {member: job for member, job in self._jobs.items() if job.memory}
        if len(holders) < 2:  # one alone has only its own limits
            return 0
        held = Counter[str]()
        for job in holders.values():
            held.update({job.caller: job.memory, workspace_of(job.caller): job.memory})

        def greed(member: Watched) -> tuple[int, int, int]:
            job = holders[member]
            return held[workspace_of(job.caller)], held[job.caller], job.memory

        job = holders[member := max(holders, key=greed)]
        message = (
            f"The running calls together passed the limit of {self._size.memory // MB} MB of "
            "memory, and this caller's took the most. Make fewer such calls at once."
        )
        details = {"limit": "pool.memory_mb"}
        member.stop(ToolcellError("resource_limit", message, details, retryable=True))
        freed, job.memory, job.stopped = job.memory, 0, True
        return freed
