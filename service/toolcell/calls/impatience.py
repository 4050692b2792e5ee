"""What becomes of a request when the tool's HTTP library times out, or tries again.

A read is cut short. A write never is, since its outcome would then be unknown: it goes on, and a
retry gets its response without being sent. After a 429 the API has done nothing, so the same write
is then a new one, which needs a step of its own.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Final

from cachetools import LRUCache

from toolcell import jsontext
from toolcell.connections.request import CheckedRequest
from toolcell.connections.transport import NoResponse, Response
from toolcell.errors import ToolcellError
from toolcell.policy import MB
from toolcell.runners.jail.requests import Waiter, current_waiter

# An SDK sends the same value on each attempt at one operation, and a new one for the next.
_OPERATION_IDS: Final = ("idempotency-key", "amz-sdk-invocation-id")
_ATTEMPT: Final = "x-stainless-retry-count"
_MOST_RETRIES: Final = 1000
_KEPT_FOR_RETRIES: Final = 2 * MB  # of the latest responses


async def read_while_wanted(sending: Awaitable[Response]) -> Response:
    try:
        return await current_waiter.get().while_patient(sending)
    except TimeoutError:
        raise NoResponse("it did not answer in time", sent=True, timed_out=True) from None


class WriteLine:
    """Writes leave one at a time. A library must not take that wait for the API's slowness."""

    def __init__(self) -> None:
        self._waiting = 0
        self._since = 0.0  # when the line last moved

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if not self._waiting:
            self._since = time.monotonic()
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def take_held_up(self) -> float:
        """The seconds for which the write that has just ended kept others waiting."""
        since, self._since = self._since, time.monotonic()
        return self._since - since if self._waiting else 0


@dataclass(frozen=True, slots=True)
class _Attempt:
    status: int
    waiter: Waiter
    successes: int  # how many of the tool's writes had succeeded by then


class WriteRetries:
    """Tells a retry from a write that the code really makes twice, within one run of the tool."""

    def __init__(self, warnings: dict[str, None]) -> None:
        self._warnings = warnings
        self._latest: dict[str, _Attempt] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._responses = LRUCache[str, Response](_KEPT_FOR_RETRIES, _size)
        self._successes = self._retries = 0

    async def once(
        self,
        request: CheckedRequest,
        given: dict[str, str],
        write: Callable[[], Awaitable[Response]],
    ) -> Response:
        """`given` are the headers as the tool set them."""
        waiter = current_waiter.get()
        operation = [given[name] for name in _OPERATION_IDS if name in given]
        head = [request.connection, request.method, str(request.url), request.headers, operation]
        key = jsontext.digest(jsontext.dumps(head) + request.body)
        marked = bool(operation) or given.get(_ATTEMPT, "0") != "0"
        what = f"The write {request.route} on {request.connection!r}"
        unseen = f"{what} was not cancelled when the tool stopped waiting for its response."
        async with self._turns[key]:  # a retry waits for the attempt before it
            earlier = self._latest.get(key)
            if earlier and self._is_retry(earlier, marked):
                response = self._replay(key, what)
                self._warnings.pop(unseen, None)
                how = f"failed with {response.status}" if response.status >= 400 else "counts once"
                again = "Its retries got the same response, and were not sent."
                self._warnings[f"{what} {how}. {again}"] = None
            else:
                response = await write()
                self._successes += response.status < 400
                self._responses.pop(key, None)
                with suppress(ValueError):  # larger than the whole cache
                    self._responses[key] = response
            self._latest[key] = _Attempt(response.status, waiter, self._successes)
        if waiter.gone:
            self._warnings[unseen] = None
        return response

    def _replay(self, key: str, what: str) -> Response:
        self._retries += 1
        if self._retries > _MOST_RETRIES:
            message = f"{what} is retried without end. Each retry gets the first response."
            raise ToolcellError("execution_failed", message)
        if (response := self._responses.get(key)) is None:
            message = f"{what} was retried, and its first response was too large to keep for that."
            raise ToolcellError("execution_failed", message)
        return response

    def _is_retry(self, earlier: _Attempt, marked: bool) -> bool:
        if earlier.status == 429:
            return False
        if marked or earlier.waiter.gone or earlier.status >= 500 or earlier.status == 408:
            return True
        # A later write may have put any other refusal right, as by making a missing parent.
        return earlier.status >= 400 and earlier.successes == self._successes


def _size(response: Response) -> int:
    return len(response.body) + sum(len(name) + len(value) for name, value in response.headers)
