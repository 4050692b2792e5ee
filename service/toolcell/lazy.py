"""Importing large libraries only when they are first needed, without holding up other calls."""

import asyncio
import importlib
import threading
from typing import Final

# Two threads that enter one package by different modules can deadlock on Python's import locks,
# and then both imports fail. The MCP SDK's server and client are such a pair.
_ONE_AT_A_TIME: Final = threading.Lock()


async def import_in_thread(*modules: str) -> None:
    def load() -> None:
        with _ONE_AT_A_TIME:
            for name in modules:
                importlib.import_module(name)

    await asyncio.to_thread(load)
