"""`as_completed` that gives its futures in the order that earlier passes saw them finish."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from toolcell_jail.guest import patching
from toolcell_jail.guest.repeatable import places
from toolcell_jail.guest.repeatable.clock import ORDER, Readings

# For the future whose turn it is, while others are ready and no request is open. The list may have
# changed since the earlier pass.
_PATIENCE_SECONDS = 5


class _Requests:
    """The job's. A write that was planned at once may now really take long."""

    sent = answered = 0


REQUESTS = _Requests()


class _Order:
    """Of one use. A future is known by its place among those that the code passed."""

    def __init__(self, readings: Readings, futures: list[Any]) -> None:
        self._readings, self._place = readings, ORDER + places.short(places.next_turn(ORDER))
        seen = dict.fromkeys(at for at in readings.take(self._place) if 0 <= at < len(futures))
        self._unseen = {future: at for at, future in enumerate(futures) if at not in seen}
        self.expected = deque(futures[at] for at in seen)
        self.ready: OrderedDict[Any, None] = OrderedDict()  # finished, and not yet given

    def take(self) -> Any:
        """The next to give, or None if that has not finished."""
        if self.expected and self.expected[0] in self.ready:
            del self.ready[future := self.expected.popleft()]
            return future
        if self.expected or not self.ready:
            return None
        if (future := self.ready.popitem(last=False)[0]) in self._unseen:
            self._readings.note(self._place, self._unseen.pop(future))
        return future


class _OfTasks:
    """As asyncio's own: `for` gives an awaitable of each result, and `async for` each future."""

    def __init__(self, readings: Readings, fs: Iterable[Any], timeout: float | None) -> None:
        import asyncio

        futures = list(map(asyncio.ensure_future, dict.fromkeys(fs)))
        self._order, self._left = _Order(readings, futures), len(futures)
        self._changed, self._is_late = asyncio.Event(), False
        for future in futures:
            future.add_done_callback(self._on_done)
        if futures and timeout is not None:
            futures[0].get_loop().call_later(timeout, self._on_timeout)

    def _on_done(self, future: Any) -> None:
        if not self._is_late:
            self._order.ready[future] = None
            self._changed.set()

    def _on_timeout(self) -> None:
        self._is_late = True
        self._order.expected = deque(filter(self._order.ready.__contains__, self._order.expected))
        self._changed.set()

    def __iter__(self) -> "_OfTasks":
        return self

    __aiter__ = __iter__

    def __next__(self) -> Any:
        self._count(StopIteration)
        return self._next_result()

    def __anext__(self) -> Any:
        self._count(StopAsyncIteration)
        return self._next_future()

    def _count(self, end: type[Exception]) -> None:
        if not self._left:
            raise end
        self._left -= 1

    async def _next_result(self) -> Any:
        return (await self._next_future()).result()

    async def _next_future(self) -> Any:
        import asyncio

        while (future := self._order.take()) is None:
            if self._is_late:
                raise TimeoutError
            self._changed.clear()
            answered = REQUESTS.answered
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS if self._order.ready else None):
                    await self._changed.wait()
            except TimeoutError:
                if REQUESTS.sent == answered:
                    self._order.expected.clear()
        return future


def install(readings: Readings) -> None:
    def patch_threads(module: Any) -> None:
        own = module.as_completed
        real = FunctionType(own.__code__, own.__globals__)

        def is_coming(future: Any) -> bool:
            while True:
                answered = REQUESTS.answered
                if module.wait([future], _PATIENCE_SECONDS).done:
                    return True
                if REQUESTS.sent == answered:
                    return False

        def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
            fs = list(dict.fromkeys(fs))
            order, finishing = _Order(readings, fs), real(fs, timeout)
            del fs  # or every result would stay in memory
            try:
                for future in finishing:
                    order.ready[future] = None
                    yield from iter(order.take, None)
                    if order.ready and not is_coming(order.expected[0]):
                        order.expected.clear()
                        yield from iter(order.take, None)
            except TimeoutError:
                order.expected.clear()
                yield from iter(order.take, None)
                raise

        _redirect(own, as_completed)

    def patch_tasks(module: Any) -> None:
        _redirect(module.as_completed, lambda fs, *, timeout=None: _OfTasks(readings, fs, timeout))

    patching.apply({"concurrent.futures._base": patch_threads, "asyncio.tasks": patch_tasks})


def _redirect(function: Any, to: Callable[..., Any]) -> None:
    """In place, since a tool in a snapshot has already imported it by name."""

    def forward(*arguments: Any, _to: Any, **named: Any) -> Any:
        return _to(*arguments, **named)

    function.__code__, function.__kwdefaults__ = forward.__code__, {"_to": to}
    function.__defaults__ = None
