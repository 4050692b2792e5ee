"""How much work a schema can make of a value, told from the schema alone."""

import re
from typing import Final

from toolcell.schema.tree import ON_ANY_ITEM, ON_ONE_ITEM, ON_THE_VALUE, Subschema

MAX_CHAIN: Final = 120  # subschemas within subschemas, references followed
MAX_BRANCHES: Final = 500  # subschemas that apply to one value at once
LIGHT: Final = 8  # a weight at which checking a value costs about as much as parsing it

# The worst case of each slow keyword, against that of a type check.
_WEIGHTS: Final = {"uniqueItems": 1000, "multipleOf": 2000}
_MOST_STATES: Final = 100_000  # in a pattern that is small enough to be accepted
_REPEAT: Final = re.compile(r"\{([\d,\s]++)\}")
_ONE_CHARACTER: Final = re.compile(r"[\w\].]")

Chain = tuple[Subschema, ...]


def check_branches(parts: list[Subschema]) -> None:
    """Raises ValueError if references loop or multiply without ever entering the value."""
    counts: dict[Subschema, int] = {}

    def count(part: Subschema, above: Chain) -> int:
        if part in above:
            raise ValueError("a $ref leads back to itself without entering the value")
        if part not in counts:
            _check_depth(len(above))
            inner = part.under("$ref", *ON_THE_VALUE)
            counts[part] = 1 + sum(count(child, (*above, part)) for child in inner)
        if counts[part] > MAX_BRANCHES:
            raise ValueError(f"its unions multiply past the limit of {MAX_BRANCHES} branches")
        return counts[part]

    for part in parts:
        count(part, ())


def weight_of(root: Subschema) -> int:
    """About the most checks that one byte of a value can cost. Raises ValueError if too deep."""
    known: dict[Subschema, tuple[int, int]] = {}
    recursive = set()

    def measure(part: Subschema, above: Chain) -> tuple[int, int]:
        if part in above:
            recursive.add(part)
            return 0, 1
        if part not in known:
            _check_depth(len(above))
            here = (*above, part)
            every = [measure(p, here) for p in part.under("$ref", *ON_THE_VALUE, *ON_ANY_ITEM)]
            one = [measure(p, here) for p in part.under(*ON_ONE_ITEM)]
            depth = 1 + max((depth for depth, _ in every + one), default=0)
            _check_depth(depth)
            inner = sum(n for _, n in every) + max((n for _, n in one), default=0)
            known[part] = depth, _own_weight(part) + bool(every) + inner or 1
        return known[part]

    weight = measure(root, ())[1]
    # The validator remembers most answers for a recursive reference, but not among many of them.
    return weight * 1000 if recursive and weight > LIGHT else weight


def _own_weight(part: Subschema) -> int:
    keywords = part.keywords
    patterns = [keywords.get("pattern", ""), *keywords.get("patternProperties", ())]
    # Even an empty object may be searched for each of these names.
    names = len(keywords.get("properties", ())) // 16 + len(keywords.get("dependentRequired", ()))
    slow = sum(_WEIGHTS.get(keyword, 0) for keyword in keywords)
    return slow + names + len(keywords.get("enum", ())) + sum(map(_states_in, patterns))


def _states_in(pattern: str) -> int:
    """No fewer than it has with its counted repeats written out. Each may see every byte."""
    if re.search(r"\(\?[a-wyzA-Z]*+x", pattern):  # comments could hide a count
        return _MOST_STATES
    states = len(pattern)
    for repeat in _REPEAT.finditer(pattern):
        count = max((int(n[:9]) for n in re.findall(r"[1-9]\d*+", repeat[1])), default=1)
        single = repeat.start() and _ONE_CHARACTER.match(pattern, repeat.start() - 1)
        states = min(states + count if single else states * count, _MOST_STATES)
    return 2 * states


def _check_depth(depth: int) -> None:
    if depth > MAX_CHAIN:
        raise ValueError(f"it is nested deeper than the limit of {MAX_CHAIN} subschemas")
