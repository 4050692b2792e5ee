"""Identifiers and the clock."""

import os
import time
from typing import Final

DAY_MS: Final = 86_400_000
_DRAWN_AT_ONCE: Final = 64

_drawn: Final[list[str]] = []  # ahead of need, which spares most calls a syscall
os.register_at_fork(after_in_child=_drawn.clear)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id(prefix: str) -> str:
    """Sorts by time, so indexes grow at one end; 80 random bits keep it unguessable."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{_random_hex()}"


def _random_hex() -> str:
    while True:
        try:
            return _drawn.pop()
        except IndexError:
            _drawn.extend(os.urandom(10 * _DRAWN_AT_ONCE).hex(" ", 10).split())


def is_older(an_id: str, than: str) -> bool:
    """Whatever their prefixes."""
    return an_id.partition("_")[2] < than.partition("_")[2]


def first_id_at(prefix: str, at_ms: int) -> str:
    """A bound that sorts before every id made at or after this time."""
    return f"{prefix}_{at_ms * 1000:014x}"
