"""Noticing code that waits to see what its planned writes did, which it never will.

`while issues := unlabelled(): label(issues)` would plan the same writes until the limit, and a loop
that polls for a job would use up the timeout. Either has tripped over a stand-in.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Final

from toolcell.errors import ToolcellError
from toolcell.gate.types import Step

_ROUNDS: Final = 8


class Circling:
    """Watches one pass. `planned` is its list of the writes that it has only planned."""

    def __init__(self, planned: list[Step]) -> None:
        self._planned = planned
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()  # of each read, since anything was new
        self._looked_at = 0  # how many of the steps
        self._before_repeats = 0  # how many there were at the first repeat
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
                self._before_repeats = len(self._planned)
            self._repeats[read] += 1
        self._seen |= latest
        if self._repeats[read] >= _ROUNDS:
            self._cut = self._cut or self._before_repeats
            message = "The code keeps making the same read, as if waiting to see its writes."
            raise ToolcellError("execution_failed", message)
