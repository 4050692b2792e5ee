"""A bounded pool of cells or workers, shared fairly between callers."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Final, Generic, NamedTuple, Protocol, TypeVar

from toolcell import policy
from toolcell.errors import ToolcellError
from toolcell.runners.fair_queue import FairQueue, Loans, workspace_of
from toolcell.runners.sizing import CORES, size_of
from toolcell.runners.usage import NO_KIN, Kin, UsageWatch, Watched

# With every core at work, a member will often come free much sooner than a new one could start.
PATIENCE_SECONDS: Final = 0.05
REMEMBERED: Final = 64  # programs, for each member


class Member(Watched, Protocol):
    @property
    def reusable(self) -> bool:
        """Whether it can take another job. Asked when it is given back and when it is taken."""

    async def close(self) -> None: ...


KindT = TypeVar("KindT", bound=Hashable)
MemberT = TypeVar("MemberT", bound=Member)


class Stats(NamedTuple):
    cells: int
    busy: int
    waiting: int


@dataclass(eq=False, slots=True)
class _Want(Generic[KindT, MemberT]):
    """A job whose turn has come. It takes the first member of its kind, new or given back."""

    kind: KindT
    caller: str
    answer: asyncio.Future[MemberT]
    may_grow: bool = False


class Pool(Generic[KindT, MemberT]):
    """Grows on demand up to `limit` members (0: see `sizing`) and shrinks when idle.

    A job that has lent its place to an inner call keeps its member, which then does not count.
    """

    def __init__(
        self, start: Callable[[KindT], Awaitable[MemberT]], limit: int, settings: policy.PoolSection
    ) -> None:
        self._start = start
        size = size_of(limit, settings)
        self._limit = size.places
        self._idle_seconds = settings.idle_seconds
        self._queue = FairQueue(size.places, settings, size.working)
        self._watch = UsageWatch(size, self._queue, self._keep_idle)
        self._idle: dict[MemberT, tuple[KindT, float]] = {}  # longest idle first
        self._lent: dict[MemberT, tuple[KindT, str]] = {}
        # Each member's last caller of each (workspace, program) that it has run, latest last.
        self._served: dict[MemberT, dict[tuple[str, str], str]] = {}
        self._borrowers: dict[MemberT, Loans] = {}
        self._starting: dict[asyncio.Future[MemberT], KindT] = {}
        self._wants: list[_Want[KindT, MemberT]] = []  # oldest first
        self._closing: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def stats(self) -> Stats:
        return Stats(len(self._idle) + len(self._lent), self._queue.busy, self._queue.waiting)

    @property
    def is_catching_up(self) -> bool:
        """Whether it is starting more members than there are cores."""
        return len(self._starting) > CORES

    async def acquire(
        self, kind: KindT, caller: str, loans: Loans = (), program: str = "", kin: Kin = NO_KIN
    ) -> MemberT:
        """Wait for a member of this kind, or raise `overloaded`. Always `release` it.

        A member that has run this `Program.key` is preferred, since it may still have it loaded.
        """
        work = workspace_of(caller), program
        borrowed: Loans = ()
        if not loans:
            await self._queue.take(caller)
        elif await self._queue.take_or_borrow(caller, loans):
            borrowed = loans
            self._limit += 1
        try:
            if self._closed:
                raise _shutting_down()
            member = self._lend_idle(kind, caller, work) or await self._wait_for(kind, caller)
        except BaseException:
            self._leave_place(caller, borrowed)
            raise
        if borrowed:
            self._borrowers[member] = borrowed
        self._watch.begin(member, caller, has_place=not borrowed, kin=kin)
        served = self._served.setdefault(member, {})
        if served.pop(work, None) is None and len(served) == REMEMBERED:
            del served[next(iter(served))]
        served[work] = caller
        return member

    def release(self, member: MemberT) -> None:
        kind, caller = self._lent.pop(member)
        borrowed = self._borrowers.pop(member, ())
        self._watch.end(member)
        self._offer(member, kind, kept=self._is_kept_for(caller))
        self._leave_place(caller, borrowed)

    async def close(self) -> None:
        """Close every member, busy ones too. A member may be told to close twice."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        while self._wants:
            self._wants.pop().answer.set_exception(_shutting_down())
        for member in (*self._idle, *self._lent):
            self._discard(member)
        for starting in self._starting:
            starting.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*self._closing)

    def _leave_place(self, caller: str, borrowed: Loans) -> None:
        if borrowed:
            self._limit -= 1
            self._queue.repay(caller, borrowed)
        else:
            self._queue.give_back(caller)

    def _lend_idle(self, kind: KindT, caller: str, work: tuple[str, str]) -> MemberT | None:
        while member := self._best_idle(kind, caller, work):
            if member.reusable:
                del self._idle[member]
                self._lent[member] = kind, caller
                return member
            self._discard(member)
        return None

    def _best_idle(self, kind: KindT, caller: str, work: tuple[str, str]) -> MemberT | None:
        """One whose last job was the same, or else one that has run the program, or else any.

        Among equals the most recently used wins: its caches are warm, and the rest get to expire.
        """
        best, best_rank = None, -1
        for member, (its_kind, _) in reversed(self._idle.items()):
            if its_kind == kind:
                served = self._served.get(member, {})
                rank = (work in served) + (served.get(work) == caller)
                if rank == 2 and next(reversed(served)) == work:
                    return member
                if rank > best_rank:
                    best, best_rank = member, rank
        return best

    async def _wait_for(self, kind: KindT, caller: str) -> MemberT:
        loop = asyncio.get_running_loop()
        want: _Want[KindT, MemberT] = _Want(kind, caller, loop.create_future())
        self._wants.append(want)
        at_work = [*self._starting.values(), *(k for k, _ in self._lent.values())].count(kind)
        at_work -= self._queue.busy - self._queue.working
        timer = loop.call_later(PATIENCE_SECONDS, self._grow_for, want)
        if at_work <= CORES:
            self._grow_for(want)
        try:
            return await asyncio.shield(want.answer)
        except asyncio.CancelledError:
            if not want.answer.done():
                self._wants.remove(want)
            elif not want.answer.exception():
                del self._lent[want.answer.result()]
                self._offer(want.answer.result(), kind)
            raise
        finally:
            timer.cancel()

    def _grow_for(self, want: _Want[KindT, MemberT]) -> None:
        want.may_grow = True
        self._grow()

    def _grow(self) -> None:
        under_way = Counter(self._starting.values())
        for want in self._wants:
            if under_way[want.kind]:
                under_way[want.kind] -= 1
            elif want.may_grow and len(self._lent) + len(self._starting) < self._limit:
                if len(self._lent) + len(self._starting) + len(self._idle) >= self._limit:
                    self._discard(next(iter(self._idle)))
                starting = asyncio.ensure_future(self._start(want.kind))
                self._starting[starting] = want.kind
                starting.add_done_callback(self._started)

    def _started(self, starting: asyncio.Future[MemberT]) -> None:
        kind = self._starting.pop(starting)
        if starting.cancelled():
            return
        if (error := starting.exception()) is None:
            self._offer(starting.result(), kind, new=True)
            return
        if want := self._first_want(kind):
            want.answer.set_exception(error)
        self._grow()

    def _is_kept_for(self, caller: str) -> bool:
        """A light caller's member is not passed to heavy ones, who can have their own started."""
        return (
            bool(self._wants)
            and len(self._lent) + len(self._idle) + len(self._wants) < self._limit
            and self._queue.places_of(caller) == 1
            and all(self._queue.places_of(want.caller) > 1 for want in self._wants)
        )

    def _offer(self, member: MemberT, kind: KindT, new: bool = False, kept: bool = False) -> None:
        # A new member is lent even if it is dead already, or the pool might start them for ever.
        if self._closed or not (new or member.reusable):
            self._discard(member)
        elif self._wants and not kept and (want := self._first_want(kind)):
            self._lent[member] = kind, want.caller
            want.answer.set_result(member)
        else:
            self._idle[member] = kind, time.monotonic()
            if self._timer is None:
                self._shrink()
        if self._wants:
            self._grow()

    def _first_want(self, kind: KindT) -> _Want[KindT, MemberT] | None:
        want = next((want for want in self._wants if want.kind == kind), None)
        if want:
            self._wants.remove(want)
        return want

    def _shrink(self) -> None:
        self._timer = None
        for member, (_, since) in list(self._idle.items()):
            left = since + self._idle_seconds - time.monotonic()
            if left > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._shrink)
                return
            self._discard(member)

    def _keep_idle(self, most: int) -> None:
        while len(self._idle) > most:
            self._discard(next(iter(self._idle)))

    def _discard(self, member: MemberT) -> None:
        self._idle.pop(member, None)
        self._served.pop(member, None)
        closing = asyncio.create_task(member.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)


def _shutting_down() -> ToolcellError:
    return ToolcellError("jail_unavailable", "The service is shutting down.")
