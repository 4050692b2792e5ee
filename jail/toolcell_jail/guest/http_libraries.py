"""Where each HTTP library would open a socket, it asks the carrier first.

Each patch sits at the library's transport, so its sessions, redirects and errors work as ever.
"""

from __future__ import annotations

import io
from functools import partial

from toolcell_jail.guest import patching
from toolcell_jail.guest.http import Carrier, reason_for
from toolcell_jail.guest.http_urllib3 import patch_urllib3

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from toolcell_jail.guest.channel import JobChannel


def carry(connections: dict[str, str], channel: JobChannel) -> None:
    """Patch each HTTP library that is loaded, and any other when the tool imports it."""
    carrier = Carrier(connections, channel)
    patching.apply({name: partial(_patch, name, carrier) for name in PATCHES})


def _patch(name: str, carrier: Carrier, module: Any) -> None:
    PATCHES[name](module, carrier)


def _patch_urllib(urllib_request: Any, carrier: Carrier) -> None:
    from http.client import HTTPMessage
    from urllib.error import URLError
    from urllib.response import addinfourl

    on_socket = urllib_request.AbstractHTTPHandler.do_open

    def do_open(self: Any, http_class: Any, request: Any, **options: Any) -> Any:
        url = request.full_url
        if not carrier.takes(url):
            return on_socket(self, http_class, request, **options)
        try:
            status, headers, body, _ = carrier.send(
                request.get_method(), url, request.header_items(), request.data, request.timeout
            )
        except ConnectionError as error:
            raise URLError(error) from None
        message = HTTPMessage()
        for name, value in headers:
            message[name] = value
        response: Any = addinfourl(io.BytesIO(body), message, url, status)
        response.msg = response.reason = reason_for(status)
        response.getheader, response.getheaders = message.get, message.items
        return response

    urllib_request.AbstractHTTPHandler.do_open = do_open


def _patch_httpx(httpx: Any, carrier: Carrier) -> None:
    def carried(request: Any) -> Any:
        patience = request.extensions.get("timeout", {}).get("read")
        try:
            status, headers, body, _ = carrier.send(
                request.method, str(request.url), request.headers.raw, request.content, patience
            )
        except TimeoutError as error:
            raise httpx.ReadTimeout(str(error), request=request) from None
        except ConnectionError as error:
            raise httpx.ConnectError(str(error), request=request) from None
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        return httpx.Response(status, headers=raw, stream=httpx.ByteStream(body))

    # The real transports load every trusted certificate when made, so they are made only if needed.
    blocking, asynchronous = httpx.HTTPTransport, httpx.AsyncHTTPTransport
    set_up = {each: each.__init__ for each in (blocking, asynchronous)}
    on_socket, on_async_socket = blocking.handle_request, asynchronous.handle_async_request

    def handle_request(self: Any, request: Any) -> Any:
        if not carrier.takes(str(request.url)):
            set_up[blocking](self)
            return on_socket(self, request)
        request.read()
        return carried(request)

    async def handle_async_request(self: Any, request: Any) -> Any:
        import asyncio

        if not carrier.takes(str(request.url)):
            set_up[asynchronous](self)
            return await on_async_socket(self, request)
        await request.aread()
        return await asyncio.to_thread(carried, request)

    async def itself(self: Any, *_: Any) -> Any:
        return self

    async def nothing(*_: Any) -> None:
        pass

    blocking.handle_request = handle_request
    asynchronous.handle_async_request = handle_async_request
    blocking.__init__ = asynchronous.__init__ = lambda *_, **__: None
    blocking.__enter__, asynchronous.__aenter__ = lambda self: self, itself
    blocking.__exit__ = blocking.close = lambda *_: None
    asynchronous.__aexit__ = asynchronous.aclose = nothing


PATCHES: dict[str, Callable[[Any, Carrier], None]] = {
    "urllib3.connectionpool": patch_urllib3,
    "urllib.request": _patch_urllib,
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
}
