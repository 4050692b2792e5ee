"""JSON as the service reads and writes it: exact numbers, no NaN, and bounded nesting."""

import gc
import hashlib
import math
from decimal import Decimal
from typing import Any, Final

import msgspec

from toolcell_jail.protocol import MAX_JSON_VALUES

MAX_DEPTH: Final = 100
MAX_VALUES: Final = MAX_JSON_VALUES


class Number(float):
    """A number that its float would write differently, such as 19.90 or 12345678901234567.89.

    It acts as that float, and `dumps` writes it as it came, so a `Decimal` gets every digit.
    """

    __slots__ = ("text",)
    text: str

    def shortest(self) -> float | str:
        """The plain float, if that has the same value."""
        plain = float(self)
        return plain if Decimal(self.text) == Decimal(repr(plain)) else self.text

    @property
    def __pydantic_serializer__(self) -> Any:
        """pydantic cannot write a long number, so a view shows its text and not a rounded one."""
        from pydantic_core import SchemaSerializer, core_schema

        form = core_schema.plain_serializer_function_ser_schema(Number.shortest, when_used="json")
        return SchemaSerializer(core_schema.float_schema(serialization=form))


def _read_number(text: str) -> float:
    plain = float(text)
    if dumps(plain).decode() == text or repr(plain) == text:
        return plain
    if math.isinf(plain) or len(text.lower().partition("e")[2]) > 10:
        raise ValueError("Number out of range")
    number = Number(plain)
    number.text = text
    return number


def _as_it_came(value: Any) -> msgspec.Raw:
    if not isinstance(value, Number):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return msgspec.Raw(value.text)


def _by_value(value: Any) -> Any:
    raw = _as_it_came(value)
    return raw if isinstance(shortest := value.shortest(), str) else shortest


_decode = msgspec.json.Decoder(float_hook=_read_number).decode
_decode_rounded = msgspec.json.Decoder().decode
dumps = msgspec.json.Encoder(enc_hook=_as_it_came).encode
canonical = msgspec.json.Encoder(enc_hook=_by_value, order="sorted").encode

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_COUNTED = bytes(set(range(256)) - set(b",:[{"))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def loads(text: bytes, *, exact: bool = True) -> Any:
    """Parse untrusted JSON. Raises ValueError with the cause.

    Without `exact` there is no `Number`. That is faster, and loses nothing of what Python wrote.
    """
    if len(text) > MAX_DEPTH:
        _check_shape(text)
    gc.disable()  # parsing makes no garbage, and looking for some would take ten times as long
    try:
        return _decode(text) if exact else _decode_rounded(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    finally:
        gc.enable()


def loads_stored(text: bytes | str) -> Any:
    """Parse JSON that the service itself wrote."""
    return _decode(text)


def rounded(value: Any) -> Any:
    """The value with a plain float for each `Number`, for a library that takes no other."""
    try:
        msgspec.json.encode(value)  # the quickest way to look for one
    except TypeError:
        return _decode_rounded(dumps(value))
    return value


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _check_shape(text: bytes) -> None:
    # Whole-buffer operations only: a Python loop over 5 MB would cost more than the parse.
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    too_deep = b"[" * (MAX_DEPTH + 1) in brackets
    may_be_too_many = not too_deep and len(text) > MAX_VALUES and _count(text) > MAX_VALUES
    if may_be_too_many and _count_exactly(text) > MAX_VALUES:
        raise ValueError(
            f"JSON has more than the limit of {MAX_VALUES:,} keys and values, where an array or "
            "object counts as three. Large data goes as a file"
        )
    if too_deep or _too_deep(brackets):
        raise ValueError(f"JSON is nested deeper than the limit of {MAX_DEPTH} levels")


def _count(text: bytes) -> int:
    """What counts towards MAX_VALUES, and too much if strings hold such marks."""
    marks = text.translate(_BRACES_AS_BRACKETS, _NOT_COUNTED)
    return len(marks) + marks.count(b"[")


def _count_exactly(text: bytes) -> int:
    """Leaves out the strings, a piece at a time so that memory stays flat."""
    count = quotes = 0
    for start in range(0, len(text), 1 << 20):
        parts = text[start : start + (1 << 20)].split(b'"')
        count += _count(b"".join(parts[quotes % 2 :: 2]))
        quotes += len(parts) - 1
    return count


def _too_deep(brackets: bytes) -> bool:
    for _ in range(MAX_DEPTH):
        if b"[]" not in brackets:
            return False
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets
