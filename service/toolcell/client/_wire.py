"""The only code that differs between the two clients: how to wait.

All else is written once, as coroutines. Over a `BlockingWire` they never suspend, so `finish` can
run one to its end with no event loop.
"""

import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Protocol, TypeVar, cast

import httpx2

T = TypeVar("T")
Sink = Callable[[bytes], object]


class Wire(Protocol):
    http: Any

    async def send(self, request: httpx2.Request, stream: bool) -> httpx2.Response: ...

    async def pour(self, response: httpx2.Response, sink: Sink) -> None:
        """Hand the body to `sink` as it arrives, and hang up whatever happens."""

    def body(self, read: Callable[[], bytes]) -> Iterator[bytes] | AsyncIterator[bytes]: ...

    async def sleep(self, seconds: float) -> None: ...


class BlockingWire:
    def __init__(self, **options: Any) -> None:
        self.http = httpx2.Client(**options)

    async def send(self, request: httpx2.Request, stream: bool) -> httpx2.Response:
        return self.http.send(request, stream=stream)

    async def pour(self, response: httpx2.Response, sink: Sink) -> None:
        try:
            for chunk in response.iter_bytes():
                sink(chunk)
        finally:
            response.close()

    def body(self, read: Callable[[], bytes]) -> Iterator[bytes]:
        return iter(read, b"")

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncWire:
    def __init__(self, **options: Any) -> None:
        self.http = httpx2.AsyncClient(**options)

    async def send(self, request: httpx2.Request, stream: bool) -> httpx2.Response:
        return await self.http.send(request, stream=stream)

    async def pour(self, response: httpx2.Response, sink: Sink) -> None:
        try:
            async for chunk in response.aiter_bytes():
                sink(chunk)
        finally:
            await response.aclose()

    async def body(self, read: Callable[[], bytes]) -> AsyncIterator[bytes]:
        while chunk := read():
            yield chunk

    async def sleep(self, seconds: float) -> None:
        import asyncio  # not at the top: the blocking client starts faster without it

        await asyncio.sleep(seconds)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    coroutine.close()
    raise RuntimeError("A coroutine of the blocking client tried to suspend.")
