"""Finding the few values that are unlike the many. It directs the eye, and proves nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from statistics import quantiles
from typing import Final

from toolcell.console.plan.wording import outlines, wording_of, words_of

_USUAL: Final = 0.8  # the share of values that must keep to a pattern for there to be one
_RARE: Final = 0.05
_NUMBER: Final = re.compile(r'"?(-?\d{1,30}(?:\.\d{1,30})?(?:e[+-]?\d\d?)?)"?', re.ASCII)
_SLACK: Final = 20  # characters by which texts may differ in length without remark


def rare(traits: Sequence[Hashable]) -> list[int]:
    """The places of those that few others share, if nearly all the rest have much company."""
    counts, few = Counter(traits), max(1, len(traits) * _RARE)
    found = [place for place, each in enumerate(traits) if counts[each] <= few]
    return found if len(traits) - len(found) >= _USUAL * len(traits) else []


def outliers(texts: Sequence[str]) -> dict[int, str]:
    """By place, each with how it differs."""
    found: dict[int, str] = {}
    if len(set(texts)) > 1:
        for how, places in _checks(texts):
            found = dict.fromkeys(places, how) | found
        # One odd text spoils the wording of all, so the blanks are those of the others.
        rest = [place for place in range(len(texts)) if place not in found]
        for blank in wording_of([texts[place] for place in rest]).blanks if rest else ():
            for how, places in _checks(blank):
                found = {rest[place]: how for place in places} | found
    return found


def as_numbers(texts: Sequence[str]) -> list[float]:
    """Empty unless each is one."""
    found = [_NUMBER.fullmatch(text) for text in texts]
    return [float(each[1]) for each in found if each] if all(found) else []


def _checks(texts: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    yield "has unusual characters", rare([_alphabets(text) for text in texts])
    yield "has a rare value", rare(texts)
    outlined = outlines(texts, _USUAL)
    yield "is worded differently", rare([words_of(each) for each in outlined])
    yield "has another type", rare([bool(_NUMBER.fullmatch(text)) for text in texts])
    yield "is far from the rest", _far_out(as_numbers(texts), 0)
    yield "has an unusual length", _far_out([len(text) for text in texts], _SLACK)
    yield "has another form", rare(outlined)


def _alphabets(text: str) -> frozenset[str]:
    """Such as LATIN or CYRILLIC, for what is beyond printable ASCII."""
    beyond = (each for each in set(text) if not (" " <= each <= "~" or each == "\n"))
    return frozenset(unicodedata.name(each, "").partition(" ")[0] for each in beyond)


def _far_out(numbers: Sequence[float], slack: int) -> list[int]:
    """Beyond Tukey's outer fences."""
    if len(numbers) * (1 - _USUAL) < 0.99:
        return []
    low, _, high = quantiles(numbers, method="inclusive")
    reach = 3 * (high - low) + slack
    found = [place for place, each in enumerate(numbers) if not low - reach <= each <= high + reach]
    return found if len(numbers) - len(found) >= _USUAL * len(numbers) else []
