"""`asyncio.timeout` for one job after another, without a new timer for each."""

import asyncio
import math
from contextvars import Context
from types import TracebackType
from typing import Any, Self


class TimeLimit:
    """`with limit.until(deadline):` raises TimeoutError if its block is still waiting by then."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadline = self._timer_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[Any] | None = None
        self._passed = False

    def until(self, deadline: float) -> Self:
        """The deadline is in the event loop's time."""
        self._deadline = deadline
        if deadline < self._timer_at:
            self._set_timer()
        return self

    def after(self, seconds: float) -> Self:
        return self.until(self._loop.time() + seconds)

    def lift(self) -> None:
        self._deadline = math.inf

    def __enter__(self) -> None:
        self._task = task = asyncio.current_task(self._loop)
        assert task is not None
        self._earlier_cancels = task.cancelling()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        task, self._task, self._deadline = self._task, None, math.inf
        if self._passed and task:
            self._passed = False
            if task.uncancel() <= self._earlier_cancels and kind is asyncio.CancelledError:
                raise TimeoutError from error

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = self._deadline
        # In a context of its own, or it would keep its first job's request in memory.
        self._timer = self._loop.call_at(self._deadline, self._on_timer, context=Context())

    def _on_timer(self) -> None:
        due, self._timer_at = self._timer_at, math.inf
        if self._task and self._deadline <= due:
            self._passed = True
            self._task.cancel()
        elif self._deadline < math.inf:  # it was set for an earlier job
            self._set_timer()
