"""Odd text and JSON for fuzzing, and damage to requests that would otherwise be right."""

import json
import os
import random
import re
import traceback
from copy import deepcopy
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))
# A short run keeps to SQLite.
on_databases = [pytest.mark.each_database] if "FUZZ_EXAMPLES" in os.environ else []
MARKUP = "\"' x-evil></title></textarea><x-evil>{{7*7}}"


@dataclass(frozen=True)
class Raw:
    """JSON that `json` would not write, or text that is not JSON at all."""

    text: str


TEXTS = [
    *("", " ", "\0", "a\0b", "a\nb", "\r\nX-Evil: 1", "%", "%00", "_", "\\", "'", '"', "*", ","),
    *(".", "..", "/", "//[", "a/../b", "?", "#", "=", ":", "${", "${A}", "{}", "[]", "[", "null"),
    *("0", "-1", "1.5", "1e999", "nan", "1e-9", "²", "٣", "9" * 9, "9" * 30, "9" * 5000),
    *("é", "İ", "ß", "\u202e", "\u2028", "\ufeff", "\uffff", "\U0001f642", "\ud800", '"\\ud800"'),
    *('"\\u0000"', "x" * 300, "é" * 2100, "[" * 2000, "[" * 90 + "]" * 90, MARKUP),
    *(f"{kind}_{tail}" for kind in ("call", "val", "file", "apr") for tail in ("\0", "0" * 34)),
]
NUMBERS = [0, -1, 1.5, 1 << 31, 1 << 63, 1 << 64, -(10**30), 1e308, 5e-324]
NUMBERS += map(Raw, ("19.90", "1.0", "-0", "1e999", "1e-999", "9" * 400, "9" * 5000, "NaN"))
DEEP = [
    Raw(opening * depth + "0" + closing * depth)
    for opening, closing in (("[", "]"), ('{"a":', "}"))
    for depth in (50, 95, 190, 250, 900, 20_000)
]

# Letter by letter, since `st.text` also draws the project's own constants, URLs among them.
_texts = st.lists(st.characters(), max_size=12).map("".join).filter(lambda text: ":/" not in text)
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_texts, inner, max_size=3),
    max_leaves=5,
)


class Dice(random.Random):
    """One example's choices: what Hypothesis drew, mixed with values known to be awkward."""

    def __init__(self, drawn):
        super().__init__(ascii(drawn))
        _, self._text, self._value = drawn

    def chance(self, share):
        return self.random() < share

    def text(self):
        return self.choice([self._text, MARKUP]) if self.chance(0.3) else self.choice(TEXTS)

    def header(self):
        """As much of an odd text as HTTP allows in a header."""
        return re.sub(rb"[\0-\x1f\x7f]", b"", self.text().encode(errors="surrogatepass")).strip()

    def value(self):
        others = [deepcopy(self._value), None, True, [], {}, [self.text()], {self.text(): 1}]
        others.append("x" * 300_000)
        return self.choice(self.choice([[self.text()], [self.text()], NUMBERS, DEEP, others]))

    def damage(self, container):
        """Drop, replace, lengthen or add one member, at any depth."""
        parent, key = self.choice([*_places(container)] or [(None, None)])
        if parent is None:
            return
        if self.chance(0.15):
            del parent[key]
        elif self.chance(0.15) and isinstance(parent, dict):
            parent[self.text()] = self.value()
        elif self.chance(0.5) and isinstance(parent[key], str):
            parent[key] = self.choice(("", parent[key])) + self.text()
        elif self.chance(0.5) and type(parent[key]) is int:
            parent[key] = self.choice(NUMBERS)
        else:
            parent[key] = self.value()


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def pin(value, **pins):
    """Pass each member that has one of these names, at any depth, through its function."""
    for parent, key in _places(value):
        if key in pins:
            parent[key] = pins[key](parent[key])
    return value


def dumps(value):
    match value:
        case Raw(text):
            return text
        case dict():
            return "{" + ",".join(f"{json.dumps(k)}:{dumps(v)}" for k, v in value.items()) + "}"
        case list():
            return "[" + ",".join(map(dumps, value)) + "]"
    return json.dumps(value)


class Fuzzer:
    """Goes on after a fault, so that one run reports them all, with the log's tracebacks."""

    def __init__(self, server):
        self._log, self._logged = server.log, server.log.stat().st_size
        self._faults, self.examples = {}, 0

    def run(self, title, check, examples=EXAMPLES):
        """Call `check` with the dice of each example. Unless FUZZ_EXAMPLES is set, they repeat."""

        @settings(
            max_examples=examples,
            deadline=None,
            database=None,
            derandomize="FUZZ_EXAMPLES" not in os.environ,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.tuples(st.tuples(st.just(title), st.integers()), _texts, _values))
        def each(drawn):
            self.examples += 1
            try:
                check(Dice(drawn))
            except Exception as error:
                line = traceback.extract_tb(error.__traceback__)[-1].line
                said = "".join(traceback.format_exception_only(error))
                self._faults.setdefault(f"{title}: {line}", ascii(said)[:1500])

        each()

    def check_no_faults(self):
        log = self._log.read_bytes()[self._logged :].decode(errors="replace")
        traces = {each[-700:] for each in re.findall(r'"trace":"(.*)', log)}
        report = [*map("\n".join, self._faults.items()), *traces]
        assert not report and "Traceback" not in log, "\n\n".join(report) or log[-3000:]
