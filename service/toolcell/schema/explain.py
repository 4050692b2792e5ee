"""Putting a schema into words, and finding where a value does not fit it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from toolcell import jsontext
from toolcell.schema.tree import (
    Subschema,
    alternatives,
    kind_of,
    members_of,
    stated_types,
    types_of,
)

Path = tuple[str | int, ...]

IN_PYTHON: Final = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "object": "dict",
    "array": "list",
}
_MIDNIGHT: Final = re.compile(r"(\d{4}-\d\d-\d\d)[T ]00:00(?::00(?:\.0+)?)?(?:Z|[+-]\d\d:\d\d)?")
_RULES: Final = {
    "const": "{}",
    "enum": "one of {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "text that matches {}",
    "format": "text in the format {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "no repeated items",
    "minProperties": "at least {} entries",
    "maxProperties": "at most {} entries",
    "dependentRequired": "names that go together: {}",
}


@dataclass(frozen=True, slots=True)
class Mismatch:
    path: Path
    value: Any
    expected: str = "a value that fits the schema"
    unknown: str | None = None  # a name that the object may not have
    missing: str | None = None  # or one that it must
    names: tuple[str, ...] = ()  # in both cases, the valid ones


def brief(value: Any, limit: int = 60) -> str:
    text = jsontext.dumps(value[:limit] if isinstance(value, str) else value).decode()
    return text if len(text) <= limit else text[:limit] + "..."


def annotation(part: Subschema) -> str:
    """The Python annotation that a reader knows it by, such as `list[str] | None`."""
    if reference := part.keywords.get("$ref"):
        return str(reference).rpartition("/")[2]
    if members := members_of(part):
        return " | ".join(map(brief, members))
    if options := list(part.under("anyOf", "oneOf")):
        return " | ".join(map(annotation, options))
    items = f"[{annotation(part.child('items'))}]" if part.keywords.get("items") else ""
    names = (IN_PYTHON[kind] + items * (kind == "array") for kind in stated_types(part))
    return " | ".join(names) or "Any"


def as_meant(part: Subschema, value: Any) -> Any:
    """The value, mended where it does not fit but can mean only one thing.

    A null is dropped where only an absent entry could stand. Midnight becomes its day where a date
    is wanted, since pandas has no other type for a day.
    """
    if isinstance(value, str) and (midnight := _MIDNIGHT.fullmatch(value)):
        is_a_date = any(each.keywords.get("format") == "date" for each in alternatives(part))
        return midnight[1] if is_a_date and not part.fits(value) else value
    if not isinstance(value, dict | list) or part.fits(value):
        return value
    for same in _same_value(part, value):
        value = as_meant(same, value)
    if isinstance(value, list):
        return [
            as_meant(inner, item) if (inner := _for_item(part, index)) else item
            for index, item in enumerate(value)
        ]
    properties, required = part.children("properties"), part.keywords.get("required", ())
    other = part.children("additionalProperties").get(None)
    return {
        key: as_meant(inner, item) if (inner := properties.get(key, other)) else item
        for key, item in value.items()
        if item is not None
        or key in required
        or key not in properties
        or properties[key].fits(None)
    }


def find(part: Subschema, value: Any, path: Path = ()) -> Mismatch:
    """The innermost place where a value that does not fit goes wrong."""
    while True:
        if not _admits(part, value):
            return Mismatch(path, value, _expected(part))
        if isinstance(value, dict) and (mismatch := _bad_name(part, value, path)):
            return mismatch
        for keyword, wording in _RULES.items():
            rule = part.keywords.get(keyword, ...)
            if rule is not ... and not part.schema.checker({keyword: rule})(value):
                return Mismatch(path, value, wording.format(brief(rule, 500)))
        for inner, item, steps in _beneath(part, value):
            if not inner.fits(item):
                part, value, path = inner, item, path + steps
                break
        else:
            return Mismatch(path, value)


def _bad_name(part: Subschema, value: dict[str, Any], path: Path) -> Mismatch | None:
    names = part.children("properties")
    closed = part.keywords.get("additionalProperties") is False
    if closed and "patternProperties" not in part.keywords:
        for key in value:
            if key not in names:
                return Mismatch(path, value, unknown=key, names=tuple(names))
    for key in part.keywords.get("required", ()):
        if key not in value:
            return Mismatch(path, value, missing=key, names=tuple(names))
    for rule in part.under("propertyNames"):
        for key in value:
            if not rule.fits(key):
                return Mismatch(path, key, f"keys that are {find(rule, key).expected}")
    return None


def _beneath(part: Subschema, value: Any) -> Iterator[tuple[Subschema, Any, Path]]:
    for same in _same_value(part, value):
        yield same, value, ()
    if isinstance(value, list):
        for index, item in enumerate(value):
            if inner := _for_item(part, index):
                yield inner, item, (index,)
    elif isinstance(value, dict):
        properties = part.children("properties")
        patterned = "patternProperties" in part.keywords
        other = None if patterned else part.children("additionalProperties").get(None)
        for key, item in value.items():
            if inner := properties.get(key, other):
                yield inner, item, (key,)


def _for_item(part: Subschema, index: int) -> Subschema | None:
    return part.children("prefixItems").get(index) or part.children("items").get(None)


def _same_value(part: Subschema, value: Any) -> Iterator[Subschema]:
    """The subschemas for the value itself; of a union, the member that it was meant as."""
    yield from part.under("$ref", "allOf")
    for keyword in ("anyOf", "oneOf"):
        members = [member for member in part.under(keyword) if _admits(member, value)]
        if len(members) == 1:
            yield members[0]
        elif members:
            yield max(members, key=lambda member: (member.fits(value), _likeness(member, value)))


def _likeness(part: Subschema, value: Any) -> int:
    if not isinstance(value, dict):
        return 0
    score = -sum(key not in value for key in part.keywords.get("required", ()))
    for key, inner in part.children("properties").items():
        if key in value:
            score += 1
            if value[key] is not None and not inner.keywords.keys().isdisjoint(("const", "enum")):
                score += 100 if inner.fits(value[key]) else -100  # a tag outweighs the names
    inner_parts = part.under("$ref", "allOf", "anyOf", "oneOf")
    return score + max((_likeness(inner, value) for inner in inner_parts), default=0)


def _admits(part: Subschema, value: Any) -> bool:
    """Whether the value is of a JSON type that the subschema allows."""
    whole = isinstance(value, float) and value.is_integer()
    return ("integer" if whole else kind_of(value)) in types_of(part)


def _expected(part: Subschema) -> str:
    words: list[str] = []
    for option in alternatives(part):
        members = members_of(option)
        words += stated_types(option) if members is None else [f"one of {brief(members, 500)}"]
    return " or ".join(dict.fromkeys(words))
