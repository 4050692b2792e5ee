"""What becomes of a request when the tool's HTTP library times out, or tries again.

A read is cut short. A write never is, since its outcome would then be unknown: it goes on, and a
retry gets its response without being sent.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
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
_TRANSIENT: Final = (408, 409, 429)  # libraries retry these, and every 5xx
_MOST_RETRIES: Final = 1000
_KEPT_FOR_RETRIES: Final = 2 * MB  # of the latest responses


async def read_while_wanted(sending: Awaitable[Response]) -> Response:
    try:
        return await current_waiter.get().while_patient(sending)
    except TimeoutError:
        raise NoResponse("it did not answer in time", sent=True, timed_out=True) from None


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
            if earlier and (marked or self._invites_retry(earlier)):
                response = self._replay(key, what)
                self._warnings.pop(unseen, None)
                self._warnings[f"{what} counts once. Its retries got the same response."] = None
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

    def _invites_retry(self, earlier: _Attempt) -> bool:
        if earlier.waiter.gone or earlier.status >= 500 or earlier.status in _TRANSIENT:
            return True
        # A later write may have put any other refusal right, as by making a missing parent.
        return earlier.status >= 400 and earlier.successes == self._successes


def _size(response: Response) -> int:
    return len(response.body) + sum(len(name) + len(value) for name, value in response.headers)
