"""A clock that repeats the readings of earlier passes, and then runs on from the last of them.

The first pass sees the real time. `monotonic` and `perf_counter` repeat only for the tool's own
code: libraries' timeouts rest on them, so those see a steady clock that starts alike.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, datetime
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest import native
from toolcell_jail.guest.repeatable import places

_MOST_AT_ONE_PLACE = 2000  # a loop that only waits would use up all the rest
_MOST_OF_LIBRARIES = protocol.MAX_CLOCK_READINGS * 3 // 4
_COUNTER = "counter "  # before the places of `monotonic` and `perf_counter`, one clock on Linux
ORDER = "order "  # before places whose readings are no times; see `finishing`


class Readings:
    """In nanoseconds, by place."""

    def __init__(self, earlier: dict[str, list[int]]) -> None:
        self._unused = {place: deque(each) for place, each in earlier.items()}
        self._counts = {place: len(each) for place, each in earlier.items()}
        self._total = sum(self._counts.values())
        self._new: deque[tuple[str, int]] = deque()
        self._real = {"": native.copy_of(time.time_ns), _COUNTER: native.copy_of(time.monotonic_ns)}
        self._ahead = dict.fromkeys(self._real, 0)
        of_times = [each for each in earlier if not each.startswith(ORDER)]
        for clock, real in self._real.items():
            places_of_it = (each for each in of_times if each.startswith(_COUNTER) == bool(clock))
            if firsts := [earlier[place][0] for place in places_of_it]:
                self._ahead[clock] = min(firsts) - real()
        self._steady_ahead, self._steady_least = self._ahead[_COUNTER], -(2**63)
        self.skips_sleep = False

    def real_time(self) -> float:
        return float(self._real[""]() / 1e9)

    def read(self, clock: str = "") -> int:
        real: int = self._real[clock]()
        if clock and not places.is_own_code():
            return max(real + self._steady_ahead, self._steady_least)
        place = clock + places.here()
        try:
            reading = self._unused[place].popleft()
        except LookupError:
            self.note(place, reading := real + self._ahead[clock])
        else:
            self._ahead[clock] = reading - real
        return reading

    def skip(self, seconds: float) -> None:
        for clock in self._ahead:
            self._ahead[clock] += int(seconds * 1e9)

    def pause_for_libraries(self, seconds: float) -> None:
        """Their clock stands still for so much longer, and so do their timeouts. 0 ends that."""
        real = self._real[_COUNTER]()
        self._steady_least = max(real + self._steady_ahead, self._steady_least)
        if seconds:
            self._steady_ahead -= int(seconds * 1e9)
        else:
            self._steady_ahead = self._steady_least - real

    def has_new(self) -> bool:
        return bool(self._new)

    def take_new(self) -> dict[str, list[int]]:
        taken: dict[str, list[int]] = {}
        while True:
            try:
                place, reading = self._new.popleft()
            except IndexError:
                return taken
            taken.setdefault(place, []).append(reading)

    def take(self, place: str) -> Iterable[int]:
        """All that earlier passes noted there."""
        return self._unused.pop(place, ())

    def note(self, place: str, reading: int) -> None:
        count = self._counts.get(place, 0)
        if count < _MOST_AT_ONE_PLACE and (
            self._total < _MOST_OF_LIBRARIES
            or (self._total < protocol.MAX_CLOCK_READINGS and places.is_own_code())
        ):
            self._counts[place], self._total = count + 1, self._total + 1
            self._new.append((place, reading))


def install(earlier: dict[str, list[int]]) -> Readings:
    readings = Readings(earlier)
    read, real_sleep = readings.read, native.copy_of(time.sleep)

    def seconds() -> float:
        return read() / 1e9

    def sleep(length: float, /) -> None:
        """SDKs pause between writes, which is wasted on one that never left."""
        if readings.skips_sleep and 0 < length < 1e9:
            readings.skips_sleep = False
            readings.skip(length)
        else:
            real_sleep(length)

    native.redirect(time.time, seconds)
    native.redirect(time.time_ns, lambda: read())
    for counter in ("monotonic", "perf_counter"):
        native.redirect(getattr(time, counter), lambda: read(_COUNTER) / 1e9)
        native.redirect(getattr(time, f"{counter}_ns"), lambda: read(_COUNTER))
    native.redirect(time.sleep, sleep)
    for builtin in (time.gmtime, time.localtime, time.ctime):
        _default_to(builtin, 0, seconds)
    _default_to(time.asctime, 0, time.localtime)
    _default_to(time.strftime, 1, time.localtime)
    _patch_datetime(seconds)
    return readings


def _default_to(builtin: Any, position: int, now: Callable[[], Any]) -> None:
    """For a function whose last argument is a time, which may be left out."""
    real = native.copy_of(builtin)

    def with_time(*given: Any) -> Any:
        left_out = len(given) >= position and given[position:] in ((), (None,))
        return real(*given[:position], now()) if left_out else real(*given)

    native.redirect(builtin, with_time)


def _patch_datetime(seconds: Callable[[], float]) -> None:
    from_timestamp = vars(datetime)["fromtimestamp"]  # not that of a subclass, which may call `now`

    def now(cls: Any, tz: Any = None) -> Any:
        return from_timestamp(cls, seconds(), tz)

    def utcnow(cls: Any) -> Any:
        return now(cls)  # a cell's time zone is UTC

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(seconds())

    native.set_class_method(datetime, now)
    native.set_class_method(datetime, utcnow)
    native.set_class_method(date, today)
