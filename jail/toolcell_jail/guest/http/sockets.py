"""Python's name lookup and socket class, changed only for a connection's host and port."""

import os
import select
from collections.abc import Callable
from typing import Any

from toolcell_jail.guest import failures
from toolcell_jail.guest.http.carrier import CARRIER

_PORTS = {"http": 80, "https": 443}


def patch(socket: Any) -> None:
    _patch_lookup(socket)
    _patch_connecting(socket)
    for name in ("recv", "recv_into"):
        setattr(socket.socket, name, _receiving(getattr(socket.socket, name)))


def _patch_lookup(socket: Any) -> None:
    look_up, look_up_one = socket._socket.getaddrinfo, socket.gethostbyname

    def getaddrinfo(host: Any, port: Any, family: int = 0, kind: int = 0, *rest: int) -> Any:
        known, number = CARRIER.destinations, _number(port)
        name = known.host_at(host)
        address = known.address_of(name)
        if address is None or (number and (name, number) not in known):
            _refuse_redirect(name, number)
            return look_up(host, port, family, kind, *rest)
        if ":" in address:
            family, place = socket.AF_INET6, (address, number or 0, 0, 0)
        else:
            family, place = socket.AF_INET, (address, number or 0)  # type: ignore[assignment]
        return [(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", place)]

    # Beneath `socket.getaddrinfo`, which a library may have imported by name.
    socket._socket.getaddrinfo = getaddrinfo
    socket.gethostbyname = lambda host: CARRIER.destinations.address_of(host) or look_up_one(host)


def _number(port: Any) -> int | None:
    text = port.decode() if isinstance(port, bytes) else str(port)
    return int(text) or None if text.isdecimal() else _PORTS.get(text)


def _refuse_redirect(host: str, port: int | None) -> None:
    try:
        CARRIER.destinations.refuse_redirect(host, port)
    except ConnectionError as error:
        failures.causes[:] = [str(error)]
        raise


def _patch_connecting(socket: Any) -> None:
    kind, plain = socket.socket, socket._socket.socket
    create = kind.__init__
    # A call may make only so many internet sockets. The first one that a connection displaces is
    # kept, and later ones are copies of it, so paging without keep-alive does not use them up.
    spares: dict[tuple[int, int], int] = {}

    def __init__(
        self: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None
    ) -> None:
        key = (socket.AF_INET if family == -1 else family, max(type, socket.SOCK_STREAM))
        if fileno is None and key in spares and proto in (-1, 0, socket.IPPROTO_TCP):
            create(self, *key, max(proto, 0), os.dup(spares[key]))
        else:
            create(self, family, type, proto, fileno)

    def connecting(on_network: Callable[..., Any], success: int | None) -> Callable[..., Any]:
        def connect(self: Any, address: Any) -> Any:
            key = (self.family, self.type)
            if not isinstance(address, tuple) or len(address) < 2 or key[1] != socket.SOCK_STREAM:
                return on_network(self, address)
            origin = (CARRIER.destinations.host_at(address[0]), address[1])
            if origin not in CARRIER.destinations:
                _refuse_redirect(*origin)
                return on_network(self, (*origin, *address[2:]))  # the violation names the host
            if key not in spares:
                spares[key] = os.dup(self.fileno())
            CARRIER.connect(self.fileno(), origin)
            os.set_blocking(self.fileno(), self.gettimeout() is None)
            if getattr(self, "_sslobj", None):  # it was wrapped in TLS first, so with the real one
                self._sslobj = self.context._wrap_socket(self, False, self.server_hostname)
            return success

        return connect

    def getpeername(self: Any) -> Any:
        if peer := CARRIER.peer_of(self.fileno()):
            return CARRIER.destinations.address_of(peer.origin[0]), peer.origin[1]
        return plain.getpeername(self)

    def getsockname(self: Any) -> Any:
        return ("127.0.0.1", 0) if CARRIER.peer_of(self.fileno()) else plain.getsockname(self)

    def setsockopt(self: Any, level: int, *option: Any) -> None:
        if level != socket.IPPROTO_TCP:  # the warden ignores those, but asking it takes time
            plain.setsockopt(self, level, *option)

    kind.setsockopt = setsockopt
    kind.__init__, kind.getpeername, kind.getsockname = __init__, getpeername, getsockname
    kind.connect, kind.connect_ex = connecting(plain.connect, None), connecting(plain.connect_ex, 0)


def _receiving(receive: Callable[..., Any]) -> Callable[..., Any]:
    def receive_or_explain(self: Any, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                received = receive(self, *arguments, **options)
                break
            except TimeoutError:
                if not _waits_on(self.fileno()):
                    raise
        if not received and (peer := CARRIER.peer_of(self.fileno())) and peer.error:
            raise peer.error  # in place of a bare end of the stream
        return received

    return receive_or_explain


def _waits_on(fd: int) -> bool:
    """Past the socket's time limit the service decides: it ends a read, and finishes a write.

    A request that spent some of that time behind the tool's others gets the time anew.
    """
    if not (CARRIER.server and (peer := CARRIER.peer_of(fd))):
        return False
    if CARRIER.server.has_queued(peer):
        return True
    readable = select.poll()
    readable.register(fd, select.POLLIN)
    return bool(readable.poll(None if CARRIER.server.lose_patience(peer) else 0))
