"""Unified diffs of versions, whose text may have been written to make `difflib` run for hours."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import Any, Final

import msgspec

from toolcell import jsontext
from toolcell.provenance.files import File
from toolcell.tools.version import Version

_STEPS: Final = 3_000_000  # for one diff: under a second
_LARGEST_INDENTED: Final = 200_000  # indenting can make deep JSON a hundred times larger


def version_diff(
    old: Version | None, new: Version, read: Callable[[Version], dict[str, str]]
) -> str:
    """Empty only where two versions would run alike. `read` gives a version's texts by path."""
    before, after = read(old) if old else {}, read(new)
    earlier = {file.path: file for file in old.files} if old else {}
    for file in (each for each in new.files if each.path in earlier):
        # Such as a final newline, or a byte that is shown as an escape.
        if _lines(before[file.path]) == _lines(after[file.path]):
            before[file.path], after[file.path] = placeholder(earlier[file.path]), placeholder(file)
    # Apart from the files, so that none can take its place.
    terms = unified_diff(_terms_text(old) if old else {}, _terms_text(new))
    return unified_diff(before, after) + terms


def placeholder(file: File) -> str:
    """Stands for contents that cannot be shown."""
    return f"({file.size} bytes, {file.digest})\n"


def terms_of(version: Version) -> dict[str, Any]:
    """All that decides how a version runs, besides the contents of its files."""
    terms: dict[str, Any] = msgspec.to_builtins(version.contract)
    return terms | {
        "requirements": list(version.build.requirements),
        "runner": version.runner,
        "labels": sorted(version.labels),
    }


def _terms_text(version: Version) -> dict[str, str]:
    compact = jsontext.dumps(terms_of(version))
    indent = 2 if len(compact) < _LARGEST_INDENTED else 0
    return {"The contract": msgspec.json.format(compact, indent=indent).decode()}


def unified_diff(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Takes texts by path. It is always right; past a budget of work it is no longer minimal."""
    lines, steps = [], _STEPS
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path):
            matcher = _Matcher(_lines(old.get(path, "")), _lines(new.get(path, "")), steps)
            lines += [f"--- a/{path}", f"+++ b/{path}", *matcher.hunks()]
            steps = matcher.steps
    return "".join(f"{line}\n" for line in lines)


class _Matcher(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str], steps: int) -> None:
        super().__init__(None, old, new)
        self._old, self._new, self.steps = old, new, steps
        # difflib compares a line with each of its equals, unless those are over 1% of the text.
        counts, most = Counter(new), max(len(new) // 100 + 1, 200 * (len(new) < 200))
        costs = (1 + (counts[line] if counts[line] <= most else 0) for line in old)
        self._cost_up_to = [0, *accumulate(costs)]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        cost = self._cost_up_to[-1 if ahi is None else ahi] - self._cost_up_to[alo]
        if cost > self.steps:
            return Match(alo, blo, 0)
        self.steps -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)

    def hunks(self) -> Iterator[str]:
        for group in self.get_grouped_opcodes():
            first, last = group[0], group[-1]
            yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
            for change, old_from, old_to, new_from, new_to in group:
                sign = " " if change == "equal" else "-"
                yield from (sign + line for line in self._old[old_from:old_to])
                if change != "equal":
                    yield from ("+" + line for line in self._new[new_from:new_to])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _lines(text: str) -> list[str]:
    # Not `splitlines`, which would also break at characters that Python reads as part of a line.
    return text.removesuffix("\n").split("\n") if text else []
