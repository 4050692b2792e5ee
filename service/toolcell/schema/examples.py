"""Making up a small value that fits a schema, for a tool that came with no example.

Text for a `pattern` is not made up: the tool's author gives it, with `Field(examples=[...])`.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.schema import cost, cpu_limit
from toolcell.schema.tree import (
    Schema,
    Subschema,
    TooIntricate,
    alternatives,
    is_plain,
    members_of,
    types_of,
)

_MAX_SIZE: Final = 20_000  # values and characters, all together
_MAX_DEPTH: Final = 12
_QUICK_WEIGHT: Final = 400  # a heavier schema is tried in a limited process
_PREFERRED: Final = ("string", "integer", "number", "boolean", "array", "object", "null")
_BY_FORMAT: Final = {
    "decimal": "1",
    "date": "2024-01-31",
    "date-time": "2024-01-31T12:00:00Z",
    "time": "12:00:00",
    "duration": "PT1H",
    "email": "name@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def sample_arguments(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The required arguments, the same every time. None where no fitting ones were found.

    It may block, as a costly check does: see `cpu_limit`.
    """
    if is_plain(jsontext.dumps(schema)) and cost.weight_of(Schema(schema).start()) <= _QUICK_WEIGHT:
        return _sample(schema)
    with suppress(ToolcellError):  # it took too long
        found: dict[str, Any] | None = cpu_limit.in_limited_process("schema", _sample, schema)
        return found
    return None


def _sample(schema: dict[str, Any]) -> dict[str, Any] | None:
    with suppress(TooIntricate, RecursionError, LookupError):
        arguments: dict[str, Any] = _Sampler().value(Schema(schema, formats=True).start())
        return arguments
    return None


class _Sampler:
    def __init__(self) -> None:
        self._left = _MAX_SIZE

    def value(self, part: Subschema, depth: int = 0, nth: int = 0) -> Any:
        """`nth` tells the members of one array apart. Raises LookupError if nothing fits."""
        for candidate in self._candidates(part, depth, nth):
            if part.fits(candidate):
                return candidate
        raise LookupError

    def _candidates(self, part: Subschema, depth: int, nth: int) -> Iterator[Any]:
        yield from part.keywords.get("examples", [])[nth:]
        if part.keywords.get("default") is not None:
            yield part.keywords["default"]
        for option in alternatives(part) if depth < _MAX_DEPTH else ():
            self._spend(1)
            if (members := members_of(option)) is not None:
                yield from members[nth:] + members[:1]
                continue
            for kind in filter(types_of(option).__contains__, _PREFERRED):
                with suppress(LookupError, OverflowError):
                    yield from self._of_type(kind, option, depth + 1, nth)

    def _of_type(self, kind: str, part: Subschema, depth: int, nth: int) -> Iterator[Any]:
        keywords = part.keywords
        match kind:
            case "string":
                yield from self._texts(keywords, nth)
            case "integer" | "number":
                yield from _numbers(keywords, nth)
            case "array":
                items = [self.value(each, depth) for each in part.under("prefixItems")]
                count = self._spend(max(int(keywords.get("minItems", 0)) - len(items), 0))
                each = part.child("items")
                if not count and not items and depth < 4 and each.keywords:
                    with suppress(LookupError):
                        yield [self.value(each, depth)]
                yield items + [
                    self.value(each, depth, n) if each.keywords else n for n in range(count)
                ]
            case "object":
                fields = part.children("properties")
                found = {
                    name: self.value(fields[name], depth, nth)
                    for name in keywords.get("required", ())
                }
                for number in range(self._spend(int(keywords.get("minProperties", 0)))):
                    for other in part.under("additionalProperties"):
                        found[f"key{number}"] = self.value(other, depth) if other.keywords else 1
                yield found
            case _:
                yield nth % 2 == 0 if kind == "boolean" else None

    def _texts(self, keywords: dict[str, Any], nth: int) -> Iterator[str]:
        shortest = self._spend(int(keywords.get("minLength", 0)))
        if known := _BY_FORMAT.get(re.sub(r"^uuid\d$", "uuid", keywords.get("format", ""))):
            yield known
        if keywords.get("contentEncoding") == "base64":
            yield "ZXhhbXBsZQ=="
        text = f"{nth or ''}example".ljust(shortest, "a")
        yield text[: int(keywords.get("maxLength", len(text)))]

    def _spend(self, size: int) -> int:
        self._left -= size
        if self._left < 0:
            raise TooIntricate
        return size


def _numbers(keywords: dict[str, Any], nth: int) -> Iterator[float]:
    low = keywords.get("minimum", keywords.get("exclusiveMinimum"))
    high = keywords.get("maximum", keywords.get("exclusiveMaximum"))
    step = keywords.get("multipleOf", 1)
    yield step * (1 + nth)
    if low is not None:
        yield from (step * (math.ceil(low / step) + nth + extra) for extra in (0, 1))
    if high is not None:
        yield from (step * (math.floor(high / step) - nth - extra) for extra in (0, 1))
    if low is not None and high is not None:
        yield (low + high) / 2
