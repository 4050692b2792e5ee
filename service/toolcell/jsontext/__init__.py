"""JSON as the service reads and writes it: exact numbers, no NaN, and bounded nesting."""

import gc
import hashlib
import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, Final

import msgspec

from toolcell.jsontext import pieces, scan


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
_encoder = msgspec.json.Encoder(enc_hook=_as_it_came)
dumps, dumps_lines = _encoder.encode, _encoder.encode_lines
canonical = msgspec.json.Encoder(enc_hook=_by_value, order="sorted").encode

_ENDS_IN_A_HALF: Final = re.compile(rb"(?i)\\ud[89ab]\w\w[^\\]+$")  # msgspec looks for the rest
_SPACE: Final = b" \t\r\n"
_BYTES_FOR_EACH_FLOAT: Final = 100  # with fewer, looking at each float costs more than the parse


def loads(text: bytes, *, exact: bool = True) -> Any:
    """Parse untrusted JSON. Raises ValueError with the cause.

    Without `exact` there is no `Number`. That is faster, and loses nothing of what Python wrote.
    """
    try:
        if scan.is_small(text):
            return _decode(text) if exact else _decode_rounded(text)
        return _parse_large(text, scan.shape_of(text), exact)
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error) and _ENDS_IN_A_HALF.search(text[-12:]):
            raise ValueError("it ends with half of a surrogate pair") from error
        raise ValueError(str(error)) from error


def loads_stored(text: bytes | str, *, exact: bool = True) -> Any:
    """Parse JSON that the service itself wrote."""
    if len(text) > 8 * scan.WINDOW and isinstance(text, bytes):
        with suppress(ValueError):  # what the service wraps round a value may pass a limit
            return loads(text, exact=exact)
    return _decode(text) if exact else _decode_rounded(text)


def _parse_large(text: bytes, shape: scan.Shape, exact: bool) -> Any:
    def decode(piece: bytes, floats: int) -> Any:
        gc.disable()  # parsing makes no garbage, and looking for some would take ten times as long
        try:
            return _decode_exactly(piece, floats) if exact else _decode_rounded(piece)
        finally:
            gc.enable()

    try:
        return pieces.parse(text, shape.cuts, decode)
    except msgspec.DecodeError:
        scan.check_syntax(text)  # which names the place in the whole text, and not in a piece
        raise


def _decode_exactly(text: bytes, floats: int) -> Any:
    """Most floats are written as `dumps` would write them, which one comparison shows for all."""
    if len(text) < floats * _BYTES_FOR_EACH_FLOAT:
        with suppress(msgspec.ValidationError):  # out of range
            value = _decode_rounded(text)
            if dumps(value).translate(None, _SPACE) == text.translate(None, _SPACE):
                return value
    return _decode(text)


def dumps_large(value: Any) -> bytes:
    """As `dumps`, for a thread: it lets the others run meanwhile."""
    return b"".join(pieces.write(value, dumps))


def rounded(value: Any) -> Any:
    """The value with a plain float for each `Number`, for a library that takes no other."""
    try:
        msgspec.msgpack.encode(value)  # the quickest way to look for one
    except (TypeError, OverflowError):
        return loads_stored(dumps(value), exact=False)
    return value


def as_floats(value: Any) -> Any:
    """As `rounded`, but raises ValueError if that would change the value of a number."""
    plain = rounded(value)
    if plain is not value and canonical(plain) != canonical(value):
        raise ValueError("more digits than a float holds")
    return plain


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()
