"""TLS that encrypts nothing, for sockets that never leave the tool's process.

The service makes the real TLS connection, and checks the real certificate. Here `ssl.SSLSocket` and
`ssl.SSLObject` stay as they are, and only the OpenSSL object inside them is replaced.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolcell_jail.guest.http.carrier import CARRIER

_LIBRARIES = "/opt/"


def patch(ssl: Any) -> None:
    context = ssl.SSLContext
    wrap_socket, wrap_bio = context._wrap_socket, context._wrap_bio
    load = context.load_verify_locations

    def _wrap_socket(self: Any, sock: Any, server_side: bool, host: Any, **options: Any) -> Any:
        if peer := CARRIER.peer_of(sock.fileno()):
            return _OverSocket(ssl, self, host or peer.origin[0], sock)
        return wrap_socket(loaded(self), sock, server_side, host, **options)

    def _wrap_bio(self: Any, incoming: Any, outgoing: Any, **options: Any) -> Any:
        host = options["server_hostname"]
        if host and CARRIER.destinations.address_of(host):
            return _OverBuffers(ssl, self, host, incoming, outgoing)
        return wrap_bio(loaded(self), incoming, outgoing, **options)

    # A library's bundle of authorities takes longer to parse than most calls take, so that waits
    # until something needs it.
    def load_verify_locations(
        self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        if str(cafile).startswith(_LIBRARIES) and not capath and not cadata:
            vars(self).setdefault("_bundles", set()).add(cafile)
        else:
            load(self, cafile, capath, cadata)

    def loaded(self: Any) -> Any:
        for bundle in vars(self).pop("_bundles", ()):
            load(self, bundle)
        return self

    def after_loading(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *arguments, **options: method(loaded(self), *arguments, **options)

    context._wrap_socket, context._wrap_bio = _wrap_socket, _wrap_bio
    context.load_verify_locations = load_verify_locations
    context.get_ca_certs = after_loading(context.get_ca_certs)
    context.cert_store_stats = after_loading(context.cert_store_stats)


class _Unencrypted:
    """What `ssl` asks of an `_ssl._SSLSocket`."""

    server_side = session_reused = False
    session = None

    def __init__(self, ssl: Any, context: Any, host: str) -> None:
        self._ssl, self.context, self.server_hostname = ssl, context, host

    def getpeercert(self, binary_form: bool = False) -> Any:
        host = self.server_hostname
        names = (("IP Address" if ":" in host or host[-1].isdigit() else "DNS", host),)
        return b"" if binary_form else {"subjectAltName": names}

    def version(self) -> str:
        return "TLSv1.3"

    def cipher(self) -> tuple[str, str, int]:
        return "NULL", self.version(), 0

    def pending(self) -> int:
        return 0

    def _nothing(self, *_: Any) -> None:
        pass

    do_handshake = shutdown = selected_alpn_protocol = compression = _nothing
    shared_ciphers = get_channel_binding = get_verified_chain = get_unverified_chain = _nothing

    def _want_read(self) -> Any:
        return self._ssl.SSLWantReadError(self._ssl.SSL_ERROR_WANT_READ, "no data yet")


class _OverSocket(_Unencrypted):
    def __init__(self, ssl: Any, context: Any, host: str, sock: Any) -> None:
        import weakref

        super().__init__(ssl, context, host)
        self._sock = weakref.ref(sock)  # which holds this, and must close once it is dropped
        self._plain = ssl.socket

    def read(self, size: int, buffer: Any = None) -> Any:
        with suppress(BlockingIOError):
            if buffer is None:
                return self._plain.recv(self._sock(), size)
            room = memoryview(buffer).nbytes
            return self._plain.recv_into(self._sock(), buffer, size if 0 < size < room else room)
        raise self._want_read()

    def write(self, data: Any) -> Any:
        with suppress(BlockingIOError):
            return self._plain.send(self._sock(), data)
        raise self._ssl.SSLWantWriteError(self._ssl.SSL_ERROR_WANT_WRITE, "no room yet")

    def shutdown(self) -> Any:
        return self._sock()


class _OverBuffers(_Unencrypted):
    def __init__(self, ssl: Any, context: Any, host: str, incoming: Any, outgoing: Any) -> None:
        super().__init__(ssl, context, host)
        self._incoming, self.write = incoming, outgoing.write

    def read(self, size: int, buffer: Any = None) -> Any:
        if not self._incoming.pending and not self._incoming.eof:
            raise self._want_read()
        if buffer is None:
            return self._incoming.read(size)
        room = memoryview(buffer).cast("B")
        data = self._incoming.read(size if 0 < size < len(room) else len(room))
        room[: len(data)] = data
        return len(data)
