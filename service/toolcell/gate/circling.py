"""Noticing code that waits to see what its planned writes did, which it never will.

`while issues := unlabelled(): label(issues)` would plan the same writes until the limit, and a loop
that polls for a job would use up the timeout. Either has tripped over a stand-in.
"""

import time
from collections import Counter
from collections.abc import Hashable
from typing import Final

from toolcell.errors import ToolcellError
from toolcell.gate.types import Step

_ROUNDS: Final = 8
# A loop that only repeats a read may be looking up one rate for many rows, and will soon go on.
_PATIENT_ROUNDS: Final = 200
_PATIENT_SECONDS: Final = 5


class Circling:
    """Watches one pass. `planned` is its list of the writes that it has only planned."""

    def __init__(self, planned: list[Step]) -> None:
        self._planned = planned
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()  # of each read, since anything was new
        self._looked_at = 0  # how many of the steps
        self._before_repeats = 0  # how many there were at the first repeat
        self._repeating_since = 0.0
        self._cut: int | None = None

    @property
    def worth_asking(self) -> list[Step]:
        """The steps from before it began to go round, if it did."""
        return self._planned[: self._cut]

    def note_read(self, request_and_response: Hashable) -> None:
        """Raises if it has gone round too often."""
        read = hash(request_and_response)
        latest = {read, *(hash(step.digest) for step in self._planned[self._looked_at :])}
        self._looked_at = len(self._planned)
        if not latest <= self._seen:
            self._repeats.clear()
        if read in self._seen and self._planned:
            if not self._repeats:
                self._before_repeats, self._repeating_since = len(self._planned), time.monotonic()
            self._repeats[read] += 1
        self._seen |= latest
        if self._repeats[read] >= _ROUNDS and not self._may_go_on(self._repeats[read]):
            self._cut = self._cut or self._before_repeats
            message = (
                "The code keeps making the same read, as if waiting to see its writes. If it is "
                "not waiting, make that read once, before the loop."
            )
            raise ToolcellError("execution_failed", message)

    def _may_go_on(self, rounds: int) -> bool:
        repeats_writes = len(self._planned) > self._before_repeats
        is_quick = time.monotonic() - self._repeating_since < _PATIENT_SECONDS
        return not repeats_writes and is_quick and rounds < _PATIENT_ROUNDS
