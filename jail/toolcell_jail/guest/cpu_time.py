"""CPU clocks that start from zero in each call. The kernel's run on through a rewind."""

import os
import resource
import time
from _thread import get_ident
from typing import Any

from toolcell_jail.guest import native

# Taken now, since a tool may put other functions in their places.
_ORIGINALS = {"times": os.times, **vars(resource), **vars(time)}
_real_limit = native.copy_of(resource.setrlimit)
_real_usage = native.copy_of(resource.getrusage)
_real_clock = native.copy_of(time.clock_gettime_ns)
_real_times = native.copy_of(os.times)

_earlier: Any = (0.0, 0.0)  # begins with the user and system seconds of earlier calls
_first_thread = 0  # which spent them all, since a process that starts another is not rewound


def restart_in_copies() -> None:
    """In a snapshot. Fork hooks run after a rewind too, and in a call's own children."""
    os.register_at_fork(after_in_child=_restart)
    _redirect_clock("clock_gettime")
    _redirect_clock("process_time", time.CLOCK_PROCESS_CPUTIME_ID)
    _redirect_clock("thread_time", time.CLOCK_THREAD_CPUTIME_ID)
    native.redirect(_ORIGINALS["getrusage"], _usage)
    native.redirect(_ORIGINALS["setrlimit"], _set_limit)
    native.redirect(_ORIGINALS["times"], lambda: _without_earlier(_real_times()))


def _restart() -> None:
    global _earlier, _first_thread
    _earlier, _first_thread = _real_usage(resource.RUSAGE_SELF), get_ident()


def _redirect_clock(name: str, *clock: int) -> None:
    native.redirect(_ORIGINALS[name], lambda *given: _read(*clock, *given) / 1e9)
    native.redirect(_ORIGINALS[f"{name}_ns"], lambda *given: _read(*clock, *given))


def _read(clock: int) -> int:
    reading: int = _real_clock(clock)
    if _has_earlier(clock, time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID):
        return max(0, reading - int((_earlier[0] + _earlier[1]) * 1e9))
    return reading


def _usage(who: int) -> Any:
    usage = _real_usage(who)
    has_earlier = _has_earlier(who, resource.RUSAGE_SELF, resource.RUSAGE_THREAD)
    return _without_earlier(usage) if has_earlier else usage


def _set_limit(which: int, limits: Any) -> None:
    """The kernel holds a limit against its own clock."""
    if which == resource.RLIMIT_CPU:
        spent = round(_earlier[0] + _earlier[1])
        limits = [each if each == resource.RLIM_INFINITY else each + spent for each in limits]
    _real_limit(which, limits)


def _has_earlier(asked: int, of_process: int, of_thread: int) -> bool:
    return asked == of_process or (asked == of_thread and get_ident() == _first_thread)


def _without_earlier(usage: Any) -> Any:
    user, system, *rest = usage
    return type(usage)((max(0.0, user - _earlier[0]), max(0.0, system - _earlier[1]), *rest))
