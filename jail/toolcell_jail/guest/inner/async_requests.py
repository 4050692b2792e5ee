"""Requests that async code waits for. One thread sends them all, and one reads their responses."""

from _thread import allocate_lock, start_new_thread
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from toolcell_jail import protocol
from toolcell_jail.guest.channel import JobChannel, Response

if TYPE_CHECKING:
    from asyncio import Future

    Answer = Future[Response]

_MOST_QUEUED_BYTES, _SMALL_BODY = 8 << 20, 8 << 10


class _Queued(NamedTuple):
    id: int
    head: protocol.Head
    body: bytes
    answer: "Answer"
    waits_its_turn: bool


class AsyncRequests:
    def __init__(self, channel: JobChannel) -> None:
        self._channel = channel
        self._queue: deque[_Queued] = deque()
        self._open: dict[int, Answer] = {}
        self._error: BaseException | None = None  # that has ended one of the threads
        self._state = allocate_lock()  # guards the two below
        self._queued_bytes = 0
        self._threads = 0
        self._sending = allocate_lock()
        self._bell = allocate_lock()  # released to wake the sender

    def has_room_for(self, body: bytes) -> bool:
        return len(body) <= _SMALL_BODY or self._queued_bytes <= _MOST_QUEUED_BYTES

    def ask(self, head: protocol.Head, body: bytes, answer: "Answer") -> None:
        """A request that must wait for its turn is dropped if `answer` is cancelled by then."""
        request_id = self._channel.new_id()
        with self._state:
            if self._threads < 2:
                self._start_threads()
            self._queued_bytes += len(body)
        waits = len(self._open) + len(self._queue) >= protocol.MAX_OPEN_REQUESTS
        self._queue.append(_Queued(request_id, head, body, answer, waits))
        if self._error:
            raise self._error
        self._wake_sender()

    def _start_threads(self) -> None:
        """If there is no room for one now, the next request tries again."""
        for step in (self._read, self._send)[self._threads :]:
            start_new_thread(self._keep_doing, (step,))
            self._threads += 1
        self._channel.before_answer.append(self._send_the_rest)

    def _wake_sender(self) -> None:
        if self._bell.locked():
            with suppress(RuntimeError):  # another thread got there first
                self._bell.release()

    def _keep_doing(self, step: Callable[[], None]) -> None:
        try:
            while True:
                step()
        except BaseException as error:
            self._error = error
            for answer in (*(each.answer for each in self._queue.copy()), *self._open.values()):
                _settle(answer, error)

    def _send(self) -> None:
        self._bell.acquire()
        while self._queue and len(self._open) < protocol.MAX_OPEN_REQUESTS and not self._error:
            with self._sending:
                self._send_next()

    def _send_the_rest(self, answer_kind: int) -> None:
        """The code may return without awaiting a call that it has started."""
        with self._sending:
            if answer_kind == protocol.RESULT:
                for _ in range(len(self._queue)):
                    self._send_next()

    def _send_next(self) -> None:
        if not self._queue or self._error:
            return
        request_id, head, body, answer, has_waited = self._queue[0]
        self._open[request_id] = answer  # first, since any thread may read the response
        self._queue.popleft()
        with self._state:
            self._queued_bytes -= len(body)
        if has_waited and answer.cancelled():
            del self._open[request_id]
        else:
            self._channel.post(head, body, request_id)

    def _read(self) -> None:
        for request_id, response in self._channel.wait_for_any(self._open).items():
            _settle(self._open.pop(request_id), response)
        if self._queue:
            self._wake_sender()


def _settle(answer: "Answer", outcome: Response | BaseException) -> None:
    def on_its_loop() -> None:
        if answer.done():
            return
        if isinstance(outcome, BaseException):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)

    with suppress(RuntimeError):  # its loop has closed
        answer.get_loop().call_soon_threadsafe(on_its_loop)
