"""One thread that serves all of a job's sockets, and passes their requests to the service."""

import _socket
import os
import select
from _thread import allocate_lock, start_new_thread
from collections import deque
from collections.abc import Callable
from typing import Any
from urllib.error import URLError

from toolcell_jail import protocol
from toolcell_jail.guest import failures
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.http.destinations import Destinations, Origin
from toolcell_jail.guest.http.peer import Peer

_AT_ONCE = protocol.MAX_OPEN_REQUESTS - 1  # one place stays free, to give up on the others
_HUNG_UP = select.POLLHUP | select.POLLERR | select.POLLNVAL


class NoResponse(ConnectionResetError, URLError):
    """Also a URLError, since urllib makes one only of what goes wrong before the response."""

    def __init__(self, reason: str) -> None:
        OSError.__init__(self, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.reason)


class HttpServer:
    def __init__(self, destinations: Destinations, channel: JobChannel) -> None:
        self.by_inode: dict[int, Peer] = {}  # of the library's end
        self._destinations, self._channel = destinations, channel
        self._lock = allocate_lock()
        self._peers: dict[int, Peer] = {}  # by the descriptor of this end
        self._queue: deque[Peer] = deque()  # whose requests wait for a place
        self._asked: dict[int, Peer | None] = {}  # None if nobody needs the response
        self._ready: list[tuple[int, int]] = []
        self._bell = os.eventfd(0, os.EFD_CLOEXEC)
        # Or the result would wait for reads that hang.
        channel.before_answer.append(lambda _: self._drop_all())
        start_new_thread(self._serve, ())

    def accept(self, fd: int, origin: Origin) -> None:
        theirs, ours = _socket.socketpair()
        ours.setblocking(False)
        os.dup2(theirs.fileno(), fd, inheritable=False)
        theirs.close()
        peer = Peer(ours, origin, os.fstat(fd).st_ino)
        with self._lock:
            self.by_inode[peer.inode] = self._peers[ours.fileno()] = peer
        self._wake()

    def has_queued(self, peer: Peer) -> bool:
        """Whether its request has waited for a place since this was last asked."""
        with self._lock:
            self._advance(peer)
            has_queued, peer.has_queued = peer.has_queued, peer in self._queue
        self._wake()
        return has_queued

    def lose_patience(self, peer: Peer) -> bool:
        """For a library's thread whose socket timed out. True if something will still come."""
        with self._lock:
            self._advance(peer)
            if peer.request_id is not None and not peer.impatient:
                peer.impatient = True
                self._give_up(peer.request_id, gone=False)
            coming = bool(peer.request or peer.outbox)
        self._wake()
        return coming

    def _wake(self) -> None:
        os.eventfd_write(self._bell, 1)

    def _serve(self) -> None:
        while True:
            with self._lock:
                asked = list(self._asked)
            responses = self._channel.collect(asked, self._wait, self._wake)
            with self._lock:
                ready, self._ready = self._ready, []
                # First, so that the service hears of a timeout before the retry that follows it.
                for fd, events in ready:
                    if events & _HUNG_UP and fd in self._peers:
                        self._drop(self._peers.pop(fd))
                for request_id, response in responses.items():
                    if peer := self._asked.pop(request_id):
                        self._guarded(peer, self._respond, *response)
                        self._advance(peer)
                for fd, _ in ready:
                    if fd in self._peers:
                        self._advance(self._peers[fd])
                self._pass_on()

    def _wait(self, on_channel: bool) -> bool:
        """Wait for any socket. True if the channel is one of those that are ready."""
        poll, channel_fd = select.poll(), self._channel.fileno()
        poll.register(self._bell, select.POLLIN)
        if on_channel:
            poll.register(channel_fd, select.POLLIN)
        with self._lock:
            for fd, peer in self._peers.items():
                poll.register(
                    fd, select.POLLOUT if peer.outbox else select.POLLIN * peer.wants_input
                )
        self._ready = poll.poll()
        ready = dict(self._ready)
        if self._bell in ready:
            os.eventfd_read(self._bell)
        return channel_fd in ready

    def _guarded(self, peer: Peer, step: Callable[..., None], *arguments: Any) -> None:
        """What goes wrong with one socket is raised in the thread that reads it."""
        try:
            step(peer, *arguments)
        except OSError as error:
            peer.fail(error)
        except Exception as error:
            peer.fail(NoResponse(f"The request failed: {error!r}."))

    def _advance(self, peer: Peer) -> None:
        if not peer.request:
            self._guarded(peer, Peer.advance)
            if peer.request:
                self._queue.append(peer)
                self._pass_on()
                peer.has_queued = peer.request_id is None

    def _pass_on(self) -> None:
        while self._queue and len(self._asked) < _AT_ONCE:
            self._guarded(self._queue.popleft(), self._ask)

    def _ask(self, peer: Peer) -> None:
        assert peer.request is not None
        method, target, headers, body = peer.request
        if (located := self._destinations.locate(peer.origin, target)) is None:
            self._destinations.refuse_redirect(*peer.origin)
            family = _socket.AF_INET6 if ":" in peer.origin[0] else _socket.AF_INET
            _socket.socket(family).connect(peer.origin)  # for the warden to see
            raise NoResponse(f"{target} is not beneath the base URL of a connection.")
        head: protocol.Head = {"connection": located[0], "path": located[1]}
        peer.request_id = self._channel.post(head | {"method": method, "headers": headers}, body)
        self._asked[peer.request_id] = peer

    def _respond(self, peer: Peer, head: dict[str, Any], body: bytes) -> None:
        assert peer.request is not None
        if "error" in head:
            raise (TimeoutError if head["timed_out"] else NoResponse)(head["error"])
        failures.causes.clear()
        if 300 <= head["status"] < 400:
            for name, value in head["headers"]:
                if name.lower() == "location":
                    self._destinations.note_redirect(peer.origin, peer.request.target, value)
        peer.respond(head["status"], head["headers"], body)

    def _drop_all(self) -> None:
        with self._lock:
            while self._peers:
                self._drop(self._peers.popitem()[1])

    def _drop(self, peer: Peer) -> None:
        if self.by_inode.get(peer.inode) is peer:
            del self.by_inode[peer.inode]
        peer.sock.close()
        if peer.request_id is not None:
            self._asked[peer.request_id] = None
            self._give_up(peer.request_id, gone=True)
        elif peer in self._queue:
            self._queue.remove(peer)

    def _give_up(self, request_id: int, *, gone: bool) -> None:
        self._asked[self._channel.post({"impatient": request_id, "gone": gone})] = None
