"""A call with made-up arguments, to find what a tool imports and compiles only once it runs.

Its process is thrown away. Only names and patterns reach a snapshot, so no state of a library does.
"""

import json
import re
import signal
import sys
import time
import warnings
from contextlib import suppress
from typing import Any

from toolcell_jail.guest import jobs, loading
from toolcell_jail.guest.channel import JobChannel

MAX_CPU = 2.0  # seconds
TICK = 0.05
MAX_IDLE_TICKS = 3  # in a row, after which the tool is taken to be waiting
IDLE_CPU = 0.001  # in one tick
MAX_MODULES = 2000
MAX_PATTERNS_SIZE = 128 << 10


class _Enough(BaseException):
    pass


class _ImportLog:
    """Keeps the order in which imports began. Another order could break a circular import."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names[name] = None


def rehearse(head: dict[str, Any], body: bytes, channel: JobChannel) -> bytes:
    """What it found, as JSON. A call that fails has still shown something."""
    log, cache = _ImportLog(), vars(re)["_cache"]
    known = set(cache)
    sys.meta_path.insert(0, log)
    with suppress(BaseException):
        try:
            _stop_if_slow()
            jobs.work(head, body, channel, None)
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
    modules = [n for n in list(log.names) if n in sys.modules and not loading.is_tool_module(n)]
    patterns, room = [], MAX_PATTERNS_SIZE
    for kind, pattern, flags in [key for key in list(cache) if key not in known]:
        text = pattern.decode("latin-1") if kind is bytes else pattern
        found = json.dumps([text, flags, kind is bytes])
        if len(found) <= room:
            patterns.append(found)
            room -= len(found)
    return json.dumps({"modules": modules[:MAX_MODULES], "patterns": patterns}).encode()


def compile_patterns(patterns: list[str]) -> None:
    """Fill the cache of `re`. A pattern that gives a warning is left for the call to compile."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for found in patterns:
            with suppress(Exception):
                text, flags, is_bytes = json.loads(found)
                re.compile(text.encode("latin-1") if is_bytes else text, flags)


def _stop_if_slow() -> None:
    """A real call waits for the rehearsal, so that ends early if the tool waits or works long."""
    began = last = time.process_time()
    idle_ticks = 0

    def check(*_: object) -> None:
        nonlocal last, idle_ticks
        now = time.process_time()
        last, idle_ticks = now, idle_ticks + 1 if now - last < IDLE_CPU else 0
        signal.setitimer(signal.ITIMER_REAL, TICK)
        if idle_ticks >= MAX_IDLE_TICKS or now - began > MAX_CPU:
            raise _Enough

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, TICK)
