"""Identifiers and the clock."""

import os
import time
from typing import Final

DAY_MS: Final = 86_400_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id(prefix: str) -> str:
    """Sorts by time, so indexes grow at one end; 80 random bits keep it unguessable."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{os.urandom(10).hex()}"


def first_id_at(prefix: str, at_ms: int) -> str:
    """A bound that sorts before every id made at or after this time."""
    return f"{prefix}_{at_ms * 1000:014x}"
