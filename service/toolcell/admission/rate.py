"""The optional limit on calls, submits and uploads for each token."""

import time

from toolcell.errors import ToolcellError


class RateLimit:
    """Counts in windows of a minute, so memory is bounded by the tokens seen in one."""

    def __init__(self, calls_per_minute: int) -> None:
        self._limit = calls_per_minute
        self._window_ends = 0.0
        self._counts: dict[str, int] = {}

    def count(self, token_id: str) -> None:
        if not self._limit:
            return
        if (now := time.monotonic()) >= self._window_ends:
            self._window_ends, self._counts = now + 60, {}
        count = self._counts[token_id] = self._counts.get(token_id, 0) + 1
        if count > self._limit:
            raise ToolcellError(
                "overloaded",
                f"This token has passed its limit of {self._limit} calls a minute, "
                "which counts submits and uploads too.",
                {"retry_after": int(self._window_ends - now) + 1},
            )
