"""A JSON Schema as a tree of subschemas. Only this module follows `$ref` and unions.

Its validators fetch nothing, and match patterns in linear time.
"""

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from datetime import time as time_of_day
from typing import Any, Final
from urllib.parse import quote, unquote

import jsonschema_rs

from toolcell import jsontext

_PLAIN_BYTES: Final = 8 << 10
_URI: Final = "urn:toolcell:schema"
# Where keywords keep subschemas, for the value itself, and for its items or entries.
ON_THE_VALUE: Final = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
ON_ONE_ITEM: Final = ("properties", "additionalProperties", "prefixItems", "items")
ON_ANY_ITEM: Final = ("patternProperties", "propertyNames", "contains")
WITH_SUBSCHEMAS: Final = (*ON_THE_VALUE, *ON_ONE_ITEM, *ON_ANY_ITEM, "$defs", "definitions")
BY_NAME: Final = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_KINDS: Final = {
    str: "string",
    int: "integer",
    float: "number",
    jsontext.Number: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _parses(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return check


# Python's datetimes and times may have no offset, and its durations may have fractions.
_FORMATS: Final = {
    "date-time": _parses(datetime.fromisoformat),
    "time": _parses(time_of_day.fromisoformat),
    "duration": lambda text: text.lstrip("+-").startswith("P"),
    "regex": lambda text: True,
}
_LINEAR: Final = jsonschema_rs.RegexOptions(size_limit=2 << 20, dfa_size_limit=1 << 20)


def is_plain(text: bytes) -> bool:
    """Whether this schema is small and has no pattern, and so is quick to build a validator for."""
    return len(text) <= _PLAIN_BYTES and b'"pattern' not in text


class TooIntricate(Exception):
    """Looking into the parts of this schema is taking too long."""


class Schema:
    """A whole schema. Its parts get validators of their own only when a value does not fit."""

    def __init__(self, document: Any, *, formats: bool = False, rounded: bool = False) -> None:
        """`rounded` promises that no value will hold a `jsontext.Number`."""
        if isinstance(document, dict):  # always read as draft 2020-12
            document = {k: v for k, v in document.items() if k not in ("$schema", "$id")}
        self.document = document
        self._formats, self._rounded = formats, rounded
        self._parts: dict[str, Subschema] = {}
        self._registry: jsonschema_rs.Registry | None = None
        self._deadline = math.inf

    def start(self, seconds: float = math.inf) -> "Subschema":
        """The root. Looking into its parts raises TooIntricate once these seconds are over."""
        self._deadline = time.monotonic() + seconds
        return self.part("", self.document)

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TooIntricate

    def part(self, pointer: str, keywords: Any) -> "Subschema":
        if pointer not in self._parts:
            self._parts[pointer] = Subschema(self, pointer, keywords)
        return self._parts[pointer]

    def checker(self, document: Any, registry: Any = None) -> Callable[[Any], bool]:
        # Only `is_valid` is used: it remembers recursive references, and listing errors does not.
        is_valid = jsonschema_rs.Draft202012Validator(
            document,
            formats=_FORMATS,
            validate_formats=self._formats,
            pattern_options=_LINEAR,
            registry=registry,
            offline=True,
        ).is_valid
        # It takes a `jsontext.Number` for a value of no type at all.
        return is_valid if self._rounded else lambda value: is_valid(jsontext.rounded(value))

    def part_checker(self, pointer: str) -> Callable[[Any], bool]:
        if self._registry is None:
            documents = [(_URI, self.document)]
            self._registry = jsonschema_rs.Registry(documents, draft=jsonschema_rs.Draft202012)
        return self.checker({"$ref": f"{_URI}#{quote(pointer)}"}, self._registry)


class Subschema:
    """One part of a schema. `true` and `false` are parts with no keywords."""

    def __init__(self, schema: Schema, pointer: str, keywords: Any) -> None:
        self.schema = schema
        self.pointer = pointer
        self.keywords: dict[str, Any] = keywords if isinstance(keywords, dict) else {}
        self._children: dict[str, dict[Any, Subschema]] = {}
        self._fits: Callable[[Any], bool] | None = None

    def fits(self, value: Any) -> bool:
        self.schema.check_time()
        if self._fits is None:
            self._fits = self.schema.part_checker(self.pointer)
        return self._fits(value)

    def children(self, keyword: str) -> dict[Any, "Subschema"]:
        """The subschemas under a keyword, by name or position; a single one is under None."""
        self.schema.check_time()
        if keyword not in self._children:
            held, base = self.keywords.get(keyword), f"{self.pointer}/{keyword}"
            found: dict[Any, Subschema] = {}
            if held is not None and keyword == "$ref":
                found[None] = self._target(held)
            elif isinstance(held, list) or (held is not None and keyword in BY_NAME):
                for key, child in enumerate(held) if isinstance(held, list) else held.items():
                    step = str(key).replace("~", "~0").replace("/", "~1")
                    found[key] = self.schema.part(f"{base}/{step}", child)
            elif held is not None:
                found[None] = self.schema.part(base, held)
            self._children[keyword] = found
        return self._children[keyword]

    def under(self, *keywords: str) -> Iterator["Subschema"]:
        for keyword in keywords:
            if keyword in self.keywords:
                yield from self.children(keyword).values()

    def child(self, keyword: str) -> "Subschema":
        """The one subschema under a keyword. With none there, anything fits."""
        return next(self.under(keyword), _ANYTHING)

    def _target(self, reference: str) -> "Subschema":
        pointer = unquote(reference.removeprefix("#"))
        if not reference.startswith("#") or pointer[:1] not in ("", "/"):
            raise ValueError(f"$ref {reference[:100]!r} must point into the schema, as #/$defs/X")
        target = self.schema.document
        try:
            for step in pointer.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"$ref {reference[:100]!r} points at nothing") from None
        return self.schema.part(pointer, target)


_ANYTHING: Final = Schema({}).start()


def parameters_of(schema: dict[str, Any]) -> dict[str, Subschema]:
    return Schema(schema).start().children("properties")


def alternatives(*parts: Subschema) -> Iterator[Subschema]:
    """The plain subschemas of which a value must fit one, each once, references followed."""
    waiting, seen = list(reversed(parts)), set()
    while waiting:
        if (part := waiting.pop()) not in seen:
            seen.add(part)
            inner = list(part.under("$ref", "anyOf", "oneOf")) or list(part.under("allOf"))[:1]
            if not inner or "type" in part.keywords:
                yield part
            else:
                waiting += reversed(inner)


def members_of(part: Subschema) -> list[Any] | None:
    """Every value that it admits, where it lists them."""
    return [part.keywords["const"]] if "const" in part.keywords else part.keywords.get("enum")


def stated_types(part: Subschema) -> list[str]:
    stated = part.keywords.get("type", [])
    return [stated] if isinstance(stated, str) else stated


def types_of(part: Subschema) -> set[str]:
    """The JSON types that any of its alternatives admits."""
    types: set[str] = set()
    for option in alternatives(part):
        if (members := members_of(option)) is not None:
            types.update(map(kind_of, members))
        else:
            types.update(stated_types(option) or _KINDS.values())
    return types | {"integer"} if "number" in types else types


def takes_only_integers(part: Subschema) -> bool:
    """Alone or in a list, and perhaps null."""
    lists = [each for each in alternatives(part) if "array" in stated_types(each)]
    if any("prefixItems" in each.keywords for each in lists):
        return False
    types = types_of(part) - {"array"} if lists else types_of(part)
    return types.union(*(types_of(each.child("items")) for each in lists)) <= {"integer", "null"}


def kind_of(value: Any) -> str:
    """Its JSON type."""
    return _KINDS[type(value)]
