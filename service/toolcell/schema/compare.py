"""Whether a manifest's schemas agree with those that the code's annotations give.

A manifest may be stricter about arguments than the code, never looser: the code would get values
that it was not written for. A result only has to be possible, since each one is checked anyway.
"""

from collections.abc import Callable
from operator import ge, le
from typing import Any, Final

from toolcell.schema import cpu_limit
from toolcell.schema.explain import brief
from toolcell.schema.tree import Schema, Subschema, TooIntricate, alternatives, members_of, types_of

_BOUNDS: Final[dict[str, tuple[str, Callable[[Any, Any], bool]]]] = {
    "minimum": ("number", ge),
    "maximum": ("number", le),
    "exclusiveMinimum": ("number", ge),
    "exclusiveMaximum": ("number", le),
    "minLength": ("string", ge),
    "maxLength": ("string", le),
    "minItems": ("array", ge),
    "maxItems": ("array", le),
}
_MAX_STEPS: Final = 50_000


def disagreement(stated: dict[str, Any], coded: dict[str, Any], what: str) -> str | None:
    """The first way in which they differ. `what` is "parameters" or "result"."""
    found: str | None = cpu_limit.in_limited_process(
        "manifest against the code", _disagreement, stated, coded, what
    )
    return found


def _disagreement(stated: dict[str, Any], coded: dict[str, Any], what: str) -> str | None:
    comparison = _Comparison(strict=what == "parameters")
    try:
        return comparison.compare(Schema(stated).start(), Schema(coded).start(), what)
    except (TooIntricate, RecursionError):
        return f"{what}: the two schemas are too intricate to compare"


class _Comparison:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._found: dict[tuple[Subschema, Subschema], str | None] = {}
        self._steps = 0

    def compare(self, stated: Subschema, coded: Subschema, path: str) -> str | None:
        if not coded.keywords:
            return None
        if (stated, coded) not in self._found:
            self._found[stated, coded] = None  # a recursive schema agrees until shown otherwise
            faults = [self._option(each, coded, path) for each in alternatives(stated)]
            if self._strict or all(faults):
                self._found[stated, coded] = next(filter(None, faults), None)
        return self._found[stated, coded]

    def _option(self, stated: Subschema, coded: Subschema, path: str) -> str | None:
        if self._strict and (members := members_of(stated)) is not None:
            if members == members_of(coded):
                return None
            strays = [each for each in members if not coded.fits(each)]
            return f"{path}: the code does not take {brief(strays[0])}" if strays else None
        kinds = sorted(types_of(stated), key=lambda kind: (kind == "integer", kind))
        faults = [self._of_type(kind, stated, coded, path) for kind in kinds]
        return next(filter(None, faults), None) if self._strict or all(faults) else None

    def _of_type(self, kind: str, stated: Subschema, coded: Subschema, path: str) -> str | None:
        options = list(alternatives(coded))
        self._steps += len(options) + len(stated.keywords.get("properties", ()))
        if self._steps > _MAX_STEPS:
            raise TooIntricate
        faults = [self._within(kind, stated, o, path) for o in options if kind in types_of(o)]
        if not faults:
            theirs = types_of(coded)
            named = " or ".join(sorted(theirs - {"integer"} if "number" in theirs else theirs))
            return f"{path}: the manifest has {kind}, and the code has {named}"
        return faults[0] if all(faults) else None

    def _within(self, kind: str, stated: Subschema, coded: Subschema, path: str) -> str | None:
        if self._strict and (limit := _missing_limit(kind, stated, coded)):
            return f"{path}: the code has {limit}, and the manifest allows more"
        if kind == "object":
            return self._fields(stated, coded, path)
        if kind != "array" or "prefixItems" in stated.keywords | coded.keywords:
            return None
        return self.compare(stated.child("items"), coded.child("items"), f"{path}[]")

    def _fields(self, stated: Subschema, coded: Subschema, path: str) -> str | None:
        ours, theirs = stated.children("properties"), coded.children("properties")
        required = stated.keywords.get("required", ())
        for name in ours if self._strict else required:
            if name not in theirs and _is_closed(coded):
                return f"{path}: the manifest has {name!r}, and the code does not"
        for name in coded.keywords.get("required", ()):
            if name not in ours and (self._strict or _is_closed(stated)):
                return f"{path}: the code has {name!r}, and the manifest does not"
            if self._strict and name not in required:
                return f"{path}: the code requires {name!r}, and the manifest does not"
        others = coded.child("additionalProperties")
        pairs = {name: (ours[name], theirs.get(name, others)) for name in ours}
        if self._strict and not _is_closed(stated):
            pairs["*"] = stated.child("additionalProperties"), others
        faults = (self.compare(*pair, f"{path}.{name}") for name, pair in pairs.items())
        return next(filter(None, faults), None)


def _is_closed(part: Subschema) -> bool:
    keywords = part.keywords
    return keywords.get("additionalProperties") is False and "patternProperties" not in keywords


def _missing_limit(kind: str, stated: Subschema, coded: Subschema) -> str | None:
    ours, theirs = stated.keywords, coded.keywords
    if members_of(coded) is not None:
        return "a fixed list of values"
    if kind == "string" and "pattern" in theirs and "pattern" not in ours:
        return f"the pattern {brief(theirs['pattern'])}"
    for keyword, (bounded, at_least_as_tight) in _BOUNDS.items():
        if keyword in theirs and bounded == kind.replace("integer", "number"):
            limit = theirs[keyword]
            same_side = [
                ours[k] for k, rule in _BOUNDS.items() if k in ours and rule == _BOUNDS[keyword]
            ]
            # An inclusive limit does not stand for an exclusive one of the same size.
            touches = keyword.startswith("exclusive") and keyword not in ours and limit in same_side
            if touches or not any(at_least_as_tight(own, limit) for own in same_side):
                return f"{keyword} {limit}"
    return None
