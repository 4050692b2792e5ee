"""The memory that requests may hold, by estimates made before it is allocated.

One legal request can be larger than a caller's whole share. So each caller may also overdraw with
one request at a time, which never waits again. That also rules out a deadlock between requests
that each hold some memory and need more.
"""

import asyncio
import gc
import threading
import time
from dataclasses import dataclass
from typing import Final

import msgspec

from toolcell.policy import KB, MB

UNCOUNTED: Final = 64 * KB  # for each request
GUARANTEED: Final = 4 * MB  # for each caller, however much the others hold
SHARE: Final = 96 * MB  # for each caller
TOTAL: Final = 384 * MB  # of all shares
OVERDRAFTS: Final = 2  # at once, so that one caller can never hold them all
WITH_REFERENCES: Final = 640 * MB  # for one request, since a short one can name many large values

_THRESHOLDS: Final = gc.get_threshold()

COPIES: Final = 6  # of a large body or result, on its way through the service and into the record


@dataclass(eq=False, slots=True)
class Share:
    held: int = 0
    overdrawn: bool = False
    overdrew_at: float = 0


class Holding(msgspec.Struct, eq=False):
    """What one request holds."""

    share: Share
    size: int = 0
    counted: int = 0  # in its caller's share
    overdraws: bool = False
    within: "Holding | None" = None  # for a part of a request, such as an inner call
    lender: "Holding | None" = None  # the one whose overdraft it uses
    lends: bool = False


class MemoryBudget:
    def __init__(self) -> None:
        self._total = 0
        self._overdrafts = 0
        self._waiting: dict[asyncio.Future[None], tuple[Holding, int]] = {}
        self._lock = threading.Lock()  # threads take, too

    def take(self, holding: Holding, size: int) -> bool:
        if holding.size + size > UNCOUNTED and not holding.overdraws:
            with self._lock:
                if not (self._count(holding, size) or self._overdraw(holding)):
                    return False
        holding.size += size
        return True

    async def wait(self, holding: Holding, size: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting[granted] = holding, size
        try:
            await granted
        finally:
            del self._waiting[granted]

    def give_back(self, holding: Holding) -> None:
        if not (holding.overdraws or holding.counted):
            return
        with self._lock:
            if holding.lender:
                holding.lender.lends = False
            elif holding.overdraws:
                self._count_overdraft(-1)
                holding.share.overdrawn = False
            holding.overdraws, holding.lender = False, None
            holding.share.held -= holding.counted
            self._total -= holding.counted
            holding.counted = 0
        in_turn = sorted(self._waiting.items(), key=lambda each: each[1][0].share.overdrew_at)
        for granted, wanted in in_turn:
            if not granted.done() and self.take(*wanted):
                granted.set_result(None)

    def _count(self, holding: Holding, size: int) -> bool:
        held = holding.share.held + size
        if held > SHARE or (held > GUARANTEED and self._total + size > TOTAL):
            return False
        holding.counted += size
        holding.share.held += size
        self._total += size
        return True

    def _count_overdraft(self, change: int) -> None:
        """A full collection would walk its millions of objects. One runs as it ends instead."""
        self._overdrafts += change
        young, middle, old = _THRESHOLDS
        gc.set_threshold(young, middle, 1 << 30 if self._overdrafts else old)

    def _overdraw(self, holding: Holding) -> bool:
        whole = holding.within
        while whole and not whole.overdraws:
            whole = whole.within
        if whole:  # it waits for this part, so its overdraft would never come free
            if not whole.lends:
                holding.lender, holding.overdraws, whole.lends = whole, True, True
            return holding.overdraws
        if holding.share.overdrawn or self._overdrafts == OVERDRAFTS:
            return False
        self._count_overdraft(1)
        holding.overdraws = holding.share.overdrawn = True
        holding.share.overdrew_at = time.monotonic()
        return True
