"""A call with made-up arguments, to find what a tool imports and compiles only once it runs.

Its process is thrown away. Only names and patterns reach a snapshot, so no state of a library does.
"""

import json
import os
import signal
import sys
import time
import warnings
from contextlib import suppress
from types import FrameType
from typing import Any

from toolcell_jail import layout
from toolcell_jail.guest import jobs, loading
from toolcell_jail.guest.channel import JobChannel

MAX_SECONDS = 2.0
TICK = 0.05
OWN_TICKS = 6  # of all that a snapshot could not do ahead: the tool's work, and its waiting
MAX_NATIVE_CPU = 0.5  # seconds in one stretch of native code, where no handler can run
MAX_PATTERNS_SIZE = 128 << 10
_PREPARING = ("_find_and_load", "_compile")  # functions of `importlib` and the engines
_ENGINES = ("re", "regex")  # modules that cache the patterns which they compile

_settings: list[object] = []  # as they were before a snapshot loaded the tool


class _Enough(BaseException):
    pass


class _ImportLog:
    """Keeps the order in which imports began. Another order could break a circular import."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names[name] = None


def note_settings() -> None:
    _settings[:] = _present_settings()


def _present_settings() -> list[object]:
    return [dict(os.environ), [each for each in sys.path if each != layout.TOOL]]


def rehearse(head: dict[str, Any], body: bytes, channel: JobChannel) -> bytes:
    """What it found, as JSON. A call that fails has still shown something."""
    log = _ImportLog()
    known, settings = set(_cached_patterns()), _settings or _present_settings()
    sys.meta_path.insert(0, log)
    with suppress(BaseException):
        try:
            _stop_if_slow()
            if not jobs.has_tool():
                code = jobs.code_of(head, body[: head["code_size"]], channel)
                jobs.keep_loaded(jobs.load(head, code), exit_functions=0)
                channel.ask({})  # the service lets it open new files only until now
            jobs.work(head, body, channel, None)
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
    modules = [n for n in list(log.names) if n in sys.modules and not loading.is_tool_module(n)]
    # An import may depend on them. Libraries make harmless changes too, so only a tool with
    # helpers, whose changes are the hardest to see in its source, loses its modules for one.
    if head["plan"]["helpers"] and _present_settings() != settings:
        modules = []
    patterns, room = [], MAX_PATTERNS_SIZE
    for engine, pattern, flags in [each for each in _cached_patterns() if each not in known]:
        is_bytes = isinstance(pattern, bytes)
        text = pattern.decode("latin-1") if is_bytes else pattern
        found = json.dumps([engine, text, flags, is_bytes])
        if len(found) <= room:
            patterns.append(found)
            room -= len(found)
    return json.dumps({"modules": modules, "patterns": patterns}).encode()


def _cached_patterns() -> list[tuple[str, Any, int]]:
    """Each with its engine and flags."""
    found = []
    for engine in _ENGINES:
        with suppress(Exception):  # it is not loaded, or keeps its cache in some other way
            for first, second, flags, *_ in list(sys.modules[engine].compile.__globals__["_cache"]):
                pattern = second if engine == "re" else first  # the other is its type
                found.append((engine, pattern, int(flags)))
    return found


def compile_patterns(patterns: list[str]) -> None:
    """Fill the engines' caches. A pattern that gives a warning is left for the call to compile."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for found in patterns:
            with suppress(Exception):
                engine, text, flags, is_bytes = json.loads(found)
                pattern = text.encode("latin-1") if is_bytes else text
                if engine in _ENGINES:  # the tool could have written this
                    sys.modules[engine].compile(pattern, flags)


def _stop_if_slow() -> None:
    """A real call waits for the rehearsal, so only imports and patterns get more than a moment."""
    deadline, ticks_left = time.monotonic() + MAX_SECONDS, OWN_TICKS

    def check(_: int, frame: FrameType | None) -> None:
        nonlocal ticks_left
        if time.monotonic() > deadline:
            ticks_left = min(ticks_left - 1, 0)
        elif not _is_preparing(frame):
            ticks_left -= 1
        if ticks_left < -OWN_TICKS:  # the tool catches every exception
            os._exit(1)
        set_timers()
        if ticks_left <= 0:
            raise _Enough

    def set_timers() -> None:
        signal.setitimer(signal.ITIMER_REAL, TICK)
        signal.setitimer(signal.ITIMER_PROF, MAX_NATIVE_CPU)  # whose signal ends the process

    signal.signal(signal.SIGALRM, check)
    set_timers()


def _is_preparing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name not in _PREPARING:
        frame = frame.f_back
    return frame is not None
