"""Stopping a request's work when its caller hangs up."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import Request

from toolcell.errors import ToolcellError

T = TypeVar("T")

_STOP_AFTER_SECONDS = 0.25  # a shorter call is left to end, since stopping it costs a cell


async def until_hang_up(request: Request, work: Awaitable[T]) -> T:
    hung_up: asyncio.Future[None] = request.scope["state"]["hung_up"]
    loop = hung_up.get_loop()
    running, stop_at, stopped = asyncio.current_task(loop), loop.time() + _STOP_AFTER_SECONDS, False

    def stop() -> None:
        nonlocal stopped
        stopped = running is not None and running.cancel()

    def on_hang_up(_: object) -> None:
        loop.call_at(stop_at, stop)

    hung_up.add_done_callback(on_hang_up)
    try:
        return await work
    except asyncio.CancelledError:
        if not (stopped and running):
            raise
        running.uncancel()
        raise ToolcellError("cancelled", "The caller hung up.") from None
    finally:
        running = None
        hung_up.remove_done_callback(on_hang_up)
