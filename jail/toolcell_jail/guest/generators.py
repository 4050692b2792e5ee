"""The generators of random numbers that libraries seed from the system as they are imported.

Such as sympy's and Faker's. Every copy of a snapshot would otherwise draw the same numbers.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

in_snapshot: dict[str, Any] = {}  # by `next_name`
_made: dict[str, int] = {}  # by module


def next_name() -> str:
    """For a generator that is being seeded: the same wherever and whenever its module is loaded."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    _made[module] = _made.get(module, 0) + 1
    return f"{module} {_made[module]}"


@contextmanager
def noting() -> Iterator[None]:
    random: Any = importlib.import_module("random")
    seed, unseeded = random.Random.seed, {}

    def note_and_seed(self: Any, a: Any = None, version: int = 2) -> None:
        unseeded[id(self)] = (next_name(), self) if a is None else None
        seed(self, a, version)

    random.Random.seed = note_and_seed
    try:
        yield
    finally:
        random.Random.seed = seed
    in_snapshot.update(filter(None, unseeded.values()))
