"""The queue in front of a pool: bounded, and fair between callers."""

import asyncio
from collections import Counter, deque

from toolcell import policy
from toolcell.errors import ToolcellError


class FairQueue:
    """Who may run now. A free place goes to the waiting caller who holds the fewest."""

    def __init__(self, limit: int, settings: policy.Pool) -> None:
        self._limit = limit
        # Running jobs are never interrupted, so a quarter of the places stay out of one's reach.
        self._share = limit - limit // 4
        self._settings = settings
        self._held: Counter[str] = Counter()
        self._queues: dict[str, deque[asyncio.Future[bool]]] = {}
        self.busy = 0

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    async def take(self, caller: str) -> None:
        if self.busy < self._limit and self._held[caller] < self._share:
            self._grant(caller)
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

    def give_back(self, caller: str) -> None:
        self.busy -= 1
        self._held[caller] -= 1
        if not self._held[caller]:
            del self._held[caller]
        if self._queues:
            neediest = min(self._queues, key=self._held.__getitem__)
            if self._held[neediest] < self._share:
                self._grant(neediest)
                self._answer(neediest, self._queues[neediest][0], True)

    def _grant(self, caller: str) -> None:
        self.busy += 1
        self._held[caller] += 1

    def _answer(self, caller: str, turn: asyncio.Future[bool], granted: bool) -> None:
        if turn.done():
            return
        turn.set_result(granted)
        queue = self._queues.pop(caller)
        queue.remove(turn)
        if queue:
            self._queues[caller] = queue  # now last among equals

    def _make_room(self, caller: str) -> None:
        """Turn away the newest job of whoever fills most of the queue."""
        greediest = max(self._queues, key=lambda name: len(self._queues[name]), default=caller)
        if len(self._queues.get(greediest, ())) <= len(self._queues.get(caller, ())) + 1:
            raise _overloaded()
        self._answer(greediest, self._queues[greediest][-1], False)


def _overloaded() -> ToolcellError:
    return ToolcellError("overloaded", "Too many calls are waiting to run. Try again shortly.")
