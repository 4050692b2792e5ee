"""The queue in front of a pool: bounded, and fair between workspaces, then between callers."""

import asyncio
import math
import time
from collections import Counter, deque
from typing import Final

from toolcell import admission, policy
from toolcell.errors import ToolcellError

_STUCK_SECONDS: Final = 2  # as behind a full pool of workers, which must not hold up the cells
_WAKING_SECONDS: Final = 0.1  # until a cell reports that an answer has woken its job


class Loan:
    """The place of a job that makes inner calls. One of them at a time may run in it.

    So they get on however full the pool is, and never wait in the queue or take another's turn.
    """

    asleep = 0  # how many of its inner calls wait for something outside the service
    _open = 0
    _moved_at = -math.inf

    def count_open(self, change: int) -> None:
        self._open += change
        self._moved_at = time.monotonic()

    @property
    def is_at_work(self) -> bool:
        """Whether the job only waits for the service's own work, which more jobs would slow."""
        seconds = _STUCK_SECONDS if self._open else _WAKING_SECONDS
        return not self.asleep and time.monotonic() - self._moved_at < seconds


Loans = tuple[Loan, ...]  # of the jobs that wait for an inner call, outermost first


class FairQueue:
    """Who may run now. A caller is named WORKSPACE/ACTOR.

    A running job is never interrupted. So the last quarter of the places go only to callers who
    hold none, and the last eighth only to workspaces that hold none. The same goes for the
    `working` places, which are fewer, and which a job does not need while it is asleep.
    """

    def __init__(self, limit: int, settings: policy.PoolSection, working: int = 0) -> None:
        self._limit, self._working_limit = limit, working or limit
        self._settings = settings
        self._held: dict[str, int] = {}  # by caller, and by workspace
        self._queues: dict[str, deque[asyncio.Future[bool]]] = {}
        self._lent: dict[str, list[Loans]] = {}  # by caller, oldest first
        self._freed = asyncio.Event()
        self._asleep: dict[str, int] = {}  # by caller
        self.busy = self.working = 0
        self.short_of_memory = False  # then only callers who hold no place get one

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    def places_of(self, caller: str) -> int:
        return self._held.get(caller, 0)

    async def take(self, caller: str) -> None:
        if self._has_room_for(caller):
            self._count(caller, 1)
            return
        if self.waiting >= self._settings.queue:
            self._make_room(caller)
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queues.setdefault(caller, deque()).append(turn)
        timer = loop.call_later(self._settings.queue_seconds, self._answer, caller, turn, False)
        try:
            granted = await asyncio.shield(turn)
        except asyncio.CancelledError:
            self._answer(caller, turn, False)
            if turn.result():
                self.give_back(caller)
            raise
        finally:
            timer.cancel()
        if not granted:
            raise _overloaded()

    async def take_or_borrow(self, caller: str, loans: Loans) -> bool:
        """For an inner call: its parent's place (True), or one that the caller could take now."""
        while not self._may_borrow(caller, loans):
            if self._has_room_for(caller):
                self._count(caller, 1)
                return False
            self._freed.clear()
            await self._freed.wait()
        self._lent.setdefault(caller, []).append(loans)
        return True

    def repay(self, caller: str, loans: Loans) -> None:
        self._lent[caller].remove(loans)
        if not self._lent[caller]:
            del self._lent[caller]
        self._freed.set()

    def give_back(self, caller: str) -> None:
        self._count(caller, -1)
        self.let_in()

    def count_asleep(self, caller: str, change: int) -> None:
        self.working -= change
        if count := self._asleep.pop(caller, 0) + change:
            self._asleep[caller] = count

    def let_in(self) -> None:
        """Start the jobs for which there is now room."""
        self._freed.set()
        while self._queues and (able := list(filter(self._has_room_for, self._queues))):
            neediest = min(able, key=self._places_held)
            self._count(neediest, 1)
            self._answer(neediest, self._queues[neediest][0], True)

    def _may_borrow(self, caller: str, loans: Loans) -> bool:
        """Below the first level, a caller's loans form one chain, whose end can always go on.

        Otherwise each of its places could hold a member at every depth.
        """
        if admission.overdraws():  # the jobs that it would wait for may need that memory to end
            return True
        lent = self._lent.get(caller, [])
        deepest = next((each for each in reversed(lent) if len(each) > 1), ())
        return loans not in lent and (len(loans) == 1 or loans[: len(deepest)] == deepest)

    def _places_held(self, caller: str) -> tuple[int, int]:
        return self.places_of(workspace_of(caller)), self.places_of(caller)

    def _has_room_for(self, caller: str) -> bool:
        if not self.busy:
            return True
        if caller in self._held:
            return (
                self.busy < _for_one_caller(self._limit)
                and self.working < _for_one_caller(self._working_limit)
                and not self.short_of_memory
            )
        places, working = self._limit, self._working_limit
        if workspace_of(caller) in self._held:
            places, working = _for_one_workspace(places), _for_one_workspace(working)
        return self.busy < places and (self.working < working or self._fair_working() < working)

    def _fair_working(self) -> int:
        """Jobs that wake up can pass their caller's share. Those do not count against others."""
        by_workspace = Counter[str]()
        for holder, held in self._held.items():
            if holder != (workspace := workspace_of(holder)):
                working = held - self._asleep.get(holder, 0)
                by_workspace[workspace] += min(working, _for_one_caller(self._working_limit))
        most = _for_one_workspace(self._working_limit)
        return sum(min(working, most) for working in by_workspace.values())

    def _count(self, caller: str, change: int) -> None:
        self.busy += change
        self.working += change
        for holder in (caller, workspace_of(caller)):
            if count := self._held.pop(holder, 0) + change:
                self._held[holder] = count

    def _answer(self, caller: str, turn: asyncio.Future[bool], granted: bool) -> None:
        if turn.done():
            return
        turn.set_result(granted)
        queue = self._queues.pop(caller)
        queue.remove(turn)
        if queue:
            self._queues[caller] = queue  # now last among equals

    def _make_room(self, caller: str) -> None:
        """Turn away the newest job of the greediest caller in the greediest workspace."""
        queued = Counter({caller: 1, workspace_of(caller): 1})  # with the new job
        for name, queue in self._queues.items():
            queued.update({name: len(queue), workspace_of(name): len(queue)})
        greediest = max((caller, *self._queues), key=lambda n: (queued[workspace_of(n)], queued[n]))
        if greediest == caller:
            raise _overloaded()
        self._answer(greediest, self._queues[greediest][-1], False)


def _for_one_caller(places: int) -> int:
    return places - places // 4


def _for_one_workspace(places: int) -> int:
    return places - places // 8


def workspace_of(caller: str) -> str:
    return caller.partition("/")[0] + "/"


def _overloaded() -> ToolcellError:
    return ToolcellError("overloaded", "Too many calls are waiting to run. Try again shortly.")
