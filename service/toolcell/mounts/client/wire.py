"""What the two transports share: bounds on what a server may send, and its secrets."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any, Final

from toolcell.admission import memory_to_parse
from toolcell.errors import ToolcellError
from toolcell.mounts.access import Access
from toolcell.policy import KB, MB

_PER_SECOND: Final = 1000  # small messages that no call waits for
_BURST_SECONDS: Final = 3
_BYTES_PER_MESSAGE: Final = 2 * KB
_GROWTH: Final = 10  # how many times the limit a message may take up once it is parsed
_ESCAPES: Final = re.compile(rb"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w")


class Wire(ABC):
    """Carries one session."""

    seconds_to_start: int
    has_session_id = False

    def __init__(self, access: Access, limit: int) -> None:
        self.access, self.limit = access, limit
        self.redactor = access.redactor()
        self.trouble = ""  # what last went wrong, as a clause that holds none of the server's words
        self._paid_until = 0.0

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """The SDK's pair of streams."""

    def last_words(self) -> str:
        """What the server printed before it failed."""
        return ""

    async def pace(self, messages: float = 0, size: int = 0) -> None:
        """Read a flood slowly, so that it holds up its own server and nothing else."""
        now, cost = time.monotonic(), (messages + size / _BYTES_PER_MESSAGE) / _PER_SECOND
        self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + cost
        owed = self._paid_until - now
        await asyncio.sleep(owed if owed > 0.02 else 0)

    def weight(self, data: bytes) -> int:
        """What counts against the limit: its size, or more if it is dense with small values."""
        return max(len(data), memory_to_parse(data) // _GROWTH)

    def too_large(self) -> ToolcellError:
        self.trouble = f"it sent more than the limit of {self.limit // MB} MB at once"
        message = f"The server's result is larger than the limit of {self.limit // MB} MB."
        return ToolcellError("resource_limit", message, {"limit": "body_mb"})


def mended(lines: bytes) -> bytes:
    """Without bad UTF-8, or the half characters that JavaScript leaves when it cuts a string.

    The SDK would refuse the whole message for one of them.
    """
    if b"\\ud" in lines or b"\\uD" in lines:
        lines = _ESCAPES.sub(lambda found: found[1] or rb"\ufffd", lines)
    return lines if lines.isascii() else lines.decode(errors="replace").encode()
