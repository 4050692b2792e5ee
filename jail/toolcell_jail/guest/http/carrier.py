"""What the patched socket and TLS classes know of the running job."""

from __future__ import annotations

import os
from _thread import allocate_lock

from toolcell_jail.guest.http.destinations import Destinations, Origin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from toolcell_jail.guest.channel import JobChannel
    from toolcell_jail.guest.http.peer import Peer
    from toolcell_jail.guest.http.server import HttpServer


class Carrier:
    destinations = Destinations({})
    server: HttpServer | None = None

    def begin(self, connections: dict[str, str], channel: JobChannel) -> None:
        self.destinations = Destinations(connections)
        self.server = None
        self._channel = channel
        self._pid = os.getpid()
        self._starting = allocate_lock()

    def connect(self, fd: int, origin: Origin) -> None:
        """Turn the descriptor into a socket whose peer is the server."""
        if os.getpid() != self._pid:
            raise OSError("Only the tool's first process can use its connections.")
        with self._starting:
            if self.server is None:
                from toolcell_jail.guest.http.server import HttpServer

                self.server = HttpServer(self.destinations, self._channel)
        self.server.accept(fd, origin)

    def peer_of(self, fd: int) -> Peer | None:
        """None unless the descriptor is one that `connect` was given, or a copy of one."""
        if self.server is None or fd < 0 or os.getpid() != self._pid:
            return None
        return self.server.by_inode.get(os.fstat(fd).st_ino)


CARRIER = Carrier()
