"""Imported into a snapshot for tools with connections, so that no call pays for these steps."""

import importlib
import sys
from contextlib import suppress

from toolcell_jail.guest import http

# What each library imports only as it makes its first request.
_ON_FIRST_REQUEST = {
    "toolcell_jail.guest.http": ("toolcell_jail.guest.http.server", "encodings.idna"),
    "requests": ("netrc",),
    "httpx": ("httpcore", "anyio._backends._asyncio", "importlib.readers", "importlib.util"),
    "httpx2": ("httpcore2", "anyio._backends._asyncio"),
}

for library, modules in _ON_FIRST_REQUEST.items():
    for module in modules if library in sys.modules else ():
        with suppress(ImportError):  # the library will say so itself
            importlib.import_module(module)
http.install()
