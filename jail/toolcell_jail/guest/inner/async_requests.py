"""Short requests that async code waits for. One thread reads the responses to them all."""

from _thread import allocate_lock, start_new_thread
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from toolcell_jail import protocol
from toolcell_jail.guest.channel import JobChannel, Response

if TYPE_CHECKING:
    from asyncio import Future

MAX_BODY = 2 << 10  # all that may be open then fit in the socket, so sending never blocks a loop


class AsyncRequests:
    def __init__(self, channel: JobChannel) -> None:
        self._channel = channel
        self._lock = allocate_lock()
        self._queue: deque[tuple[protocol.Head, bytes, int, Future[Response]]] = deque()
        self._open: dict[int, Future[Response]] = {}
        start_new_thread(self._serve, ())

    def ask(self, head: protocol.Head, body: bytes, response: "Future[Response]") -> None:
        """A request that still waits for its turn is dropped if `response` is cancelled."""
        self._queue.append((head, body, self._channel.new_id(), response))
        self._send_queued()

    def _send_queued(self) -> None:
        with self._lock:
            while self._queue and len(self._open) < protocol.MAX_OPEN_REQUESTS:
                head, body, request_id, response = self._queue.popleft()
                if not response.cancelled():
                    self._open[request_id] = response  # first, since any thread may read its answer
                    self._channel.post(head, body, request_id)

    def _serve(self) -> None:
        while True:
            for request_id, arrived in self._channel.wait_for_any(self._open).items():
                response = self._open.pop(request_id)
                with suppress(RuntimeError):  # its loop has closed
                    response.get_loop().call_soon_threadsafe(_resolve, response, arrived)
            self._send_queued()


def _resolve(response: "Future[Response]", arrived: Response) -> None:
    if not response.cancelled():
        response.set_result(arrived)
