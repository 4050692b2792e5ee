"""Carrying a tool's HTTP requests over the control stream, for the service to make.

    library ── socket pair ── server thread ── REQUEST frame ── service ── API

The library does all that it would do on a network. Beneath it, `sockets` gives a connection's host
a made-up address and turns a socket that connects there into one end of a pair. `tls` leaves that
socket unencrypted, and `server` speaks HTTP on the other end.

This is a convenience and no boundary. The service checks each request itself, and any other
destination goes on to a real lookup or socket, where the warden sees it.

REQUEST head: "connection", "method", "path" (what follows the base URL) and "headers"; or
"impatient" (the id of a request whose library has timed out) and "gone" (it closed the socket).
RESPONSE head: "status" and "headers" (pairs), or "error", "timed_out" and "sent".
"""

import functools
import sys
from typing import Any

from toolcell_jail.guest import patching
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.http import sockets, tls
from toolcell_jail.guest.http.carrier import CARRIER


def carry(connections: dict[str, str], channel: JobChannel) -> None:
    """For one job. No thread starts and no socket is made until the tool connects."""
    CARRIER.begin(connections, channel)
    install()


@functools.cache
def install() -> None:
    patching.apply(
        {
            "socket": sockets.patch,
            "ssl": tls.patch,
            "uvloop": _use_standard_loop,
            "aiohttp.connector": _use_standard_resolver,
        }
    )


# These two speed-ups would go round Python's sockets.


def _use_standard_loop(uvloop: Any) -> None:
    import asyncio

    uvloop.Loop = asyncio.SelectorEventLoop


def _use_standard_resolver(connector: Any) -> None:
    connector.DefaultResolver = sys.modules["aiohttp.resolver"].ThreadedResolver
