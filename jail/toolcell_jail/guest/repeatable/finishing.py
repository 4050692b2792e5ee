"""`as_completed` that gives its futures in the order that earlier passes saw them finish."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from toolcell_jail.guest import patching
from toolcell_jail.guest.repeatable import places
from toolcell_jail.guest.repeatable.clock import ORDER, Readings


class _Order:
    """Of one use. A future is known by its place among those that the code passed."""

    def __init__(self, readings: Readings, futures: list[Any]) -> None:
        self._readings, self._place = readings, ORDER + places.short(places.next_turn(ORDER))
        seen = dict.fromkeys(at for at in readings.take(self._place) if 0 <= at < len(futures))
        self.earlier = deque(futures[at] for at in seen)
        self.others = {future: at for at, future in enumerate(futures) if at not in seen}

    def note(self, future: Any) -> Any:
        self._readings.note(self._place, self.others.pop(future))
        return future


class _OfTasks:
    """As asyncio's own: `for` gives an awaitable of each result, and `async for` each future."""

    def __init__(self, readings: Readings, fs: Iterable[Any], timeout: float | None) -> None:
        import asyncio

        futures = list(map(asyncio.ensure_future, dict.fromkeys(fs)))
        self._order, self._left = _Order(readings, futures), len(futures)
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._done: asyncio.Queue[Any] = asyncio.Queue()
        for future in self._order.others:
            future.add_done_callback(self._done.put_nowait)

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

        async with asyncio.timeout_at(self._deadline):
            if not self._order.earlier:
                return self._order.note(await self._done.get())
            await asyncio.wait([future := self._order.earlier.popleft()])
            return future


def install(readings: Readings) -> None:
    def patch_threads(module: Any) -> None:
        own = module.as_completed
        real = FunctionType(own.__code__, own.__globals__)

        def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
            order = _Order(readings, list(dict.fromkeys(fs)))
            while order.earlier:
                yield from real([order.earlier.popleft()], timeout)
            yield from map(order.note, real(list(order.others), timeout))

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
