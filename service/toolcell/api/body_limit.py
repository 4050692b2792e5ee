"""A bound on the request bodies that one token has in the service's memory at once."""

from collections import Counter
from typing import Final

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcell.errors import ToolcellError
from toolcell.policy import MB

LARGEST_BODIES: Final = 4
_SMALL_DIGITS: Final = 5  # a body under 100 KB is not counted


class BodyLimit:
    def __init__(self, app: ASGIApp, request_mb: int) -> None:
        self._app = app
        self._limit_mb = LARGEST_BODIES * request_mb
        self._held: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for name, value in scope["headers"]:
            large = name == b"content-length" and len(value) > _SMALL_DIGITS
            if (large or name == b"transfer-encoding") and scope["path"] != "/files":  # streamed
                return await self._counting(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _counting(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = "".join(Headers(scope=scope).get("authorization", "").split()[1:])
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if more := len(message.get("body", b"")):
                if self._held[token] + more > self._limit_mb * MB:
                    cause = f"This token's open requests hold the limit of {self._limit_mb} MB."
                    raise ToolcellError("overloaded", cause)
                self._held[token] += more
                size += more
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._held -= Counter({token: size})
