"""Requests that async code waits for. One thread sends them all, and one reads their responses."""

from _thread import allocate_lock, start_new_thread
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from toolcell_jail import protocol
from toolcell_jail.guest.channel import JobChannel, Response

if TYPE_CHECKING:
    from asyncio import Future

    Answer = Future[Response | None]

MakeBody = Callable[[], bytes | None]


class AsyncRequests:
    def __init__(self, channel: JobChannel) -> None:
        self._channel = channel
        self._queue: deque[tuple[int, protocol.Head, MakeBody, Answer]] = deque()
        self._open: dict[int, Answer] = {}
        self._error: BaseException | None = None  # that has ended one of the threads
        self._started = allocate_lock()
        self._bell = allocate_lock()  # released to wake the sender

    def ask(self, head: protocol.Head, make_body: MakeBody, answer: "Answer") -> None:
        """The body is made once the request's turn has come, unless `answer` is cancelled by then.

        With no body nothing is sent, and the answer is None.
        """
        self._queue.append((self._channel.new_id(), head, make_body, answer))
        if self._started.acquire(blocking=False):
            try:
                start_new_thread(self._keep_doing, (self._read,))
                start_new_thread(self._keep_doing, (self._send,))
            except RuntimeError as error:
                self._error = error
        if self._error:
            raise self._error
        self._wake_sender()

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
            for answer in (*(each[-1] for each in self._queue.copy()), *self._open.values()):
                _settle(answer, error)

    def _send(self) -> None:
        self._bell.acquire()
        while self._queue and len(self._open) < protocol.MAX_OPEN_REQUESTS and not self._error:
            request_id, head, make_body, answer = self._queue[0]
            self._open[request_id] = answer  # first, since any thread may read the response
            self._queue.popleft()
            if not answer.cancelled() and (body := make_body()):
                self._channel.post(head, body, request_id)
            else:
                _settle(self._open.pop(request_id), None)

    def _read(self) -> None:
        for request_id, response in self._channel.wait_for_any(self._open).items():
            _settle(self._open.pop(request_id), response)
        if self._queue:
            self._wake_sender()


def _settle(answer: "Answer", outcome: Response | BaseException | None) -> None:
    def on_its_loop() -> None:
        if answer.done():
            return
        if isinstance(outcome, BaseException):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)

    with suppress(RuntimeError):  # its loop has closed
        answer.get_loop().call_soon_threadsafe(on_its_loop)
