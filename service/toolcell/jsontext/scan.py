"""Measuring a JSON text before it is parsed, and finding where it can be cut into pieces.

The text is read a window at a time, with whole-buffer operations. A Python loop over its bytes
would cost more than the parse, and one operation on all of them would hold up every other thread.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

import msgspec

from toolcell_jail.protocol import MAX_JSON_VALUES

MAX_DEPTH: Final = 100
MAX_VALUES: Final = MAX_JSON_VALUES
WINDOW = 64 << 10

check_syntax: Final = msgspec.json.Decoder(msgspec.Raw).decode
_NOT_MARKS: Final = bytes(set(range(256)) - set(b'[]{}",:.'))
_BRACES_AS_BRACKETS: Final = bytes.maketrans(b"{}", b"[]")


class Cut(NamedTuple):
    """The end of a piece: a comma outside any string, or the end of the text."""

    at: int
    open_brackets: bytes  # outermost first
    floats: int  # about how many the piece has


class Shape(NamedTuple):
    values: int  # as counted towards MAX_VALUES
    cuts: list[Cut]


def memory_to_parse(text: bytes) -> int:
    """An upper estimate for the objects in a JSON text, beyond the copies of the text itself."""
    if len(text) <= WINDOW:
        return _memory_of(text)
    return sum(_memory_of(window) for window, _, _ in _windows(text))


def _memory_of(text: bytes) -> int:
    return 120 * text.count(b",") + 200 * text.count(b"{") + 80 * text.count(b"[")


def is_small(text: bytes) -> bool:
    """Whether it is sure to be within the limits, and quick to parse."""
    size = len(text)
    return size <= MAX_DEPTH or (
        size <= WINDOW and text.count(b"[") + text.count(b"{") <= MAX_DEPTH
    )


def shape_of(text: bytes) -> Shape:
    """Raises ValueError past a limit. Brackets that do not match are left for the parser."""
    values = floats = 0
    still_open, cuts = b"", []
    for window, in_string, comma_at in _windows(text):
        pieces = window.translate(None, _NOT_MARKS).replace(b'""', b"").split(b'"')
        marks = b"".join(pieces[in_string::2])
        brackets, dots = marks.translate(None, b",:."), marks.count(b".")
        opened = brackets.count(b"[") + brackets.count(b"{")
        floats += dots
        values += len(marks) - len(brackets) - dots + 2 * opened
        still_open = _left_open(still_open + brackets)
        if still_open.strip(b"[{"):
            return Shape(values, [Cut(len(text), b"", 0)])
        if values > MAX_VALUES:
            raise ValueError(
                f"JSON has more than the limit of {MAX_VALUES:,} keys and values, where an array "
                "or object counts as three. Large data goes as a file"
            )
        if comma_at and still_open:
            cuts.append(Cut(comma_at, still_open, floats))
            floats = 0
    return Shape(values, [*cuts, Cut(len(text), b"", floats)])


def _windows(text: bytes) -> Iterator[tuple[bytes, bool, int]]:
    """Each window, whether it starts inside a string, and the place of the comma that ends it.

    Escaped quotes are blanked. A window that lies wholly inside a string is left out.
    """
    start, in_string = 0, False
    while start < len(text):
        end = start + WINDOW
        if in_string and _stays_in_string(text, start, end):
            start = end
            continue
        window = text[start:end]
        if b"\\" in window:
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            end += window.endswith(b"\\") and text[end : end + 1] in b'\\"'
        ends_in_string = in_string ^ (window.count(b'"') % 2 == 1)
        if end < len(text) and (comma := _last_comma(window, ends_in_string)) > 0:
            yield window[:comma], in_string, start + comma
            start, in_string = start + comma, False
        else:
            yield window, in_string, 0
            start, in_string = end, ends_in_string


def _stays_in_string(text: bytes, start: int, end: int) -> bool:
    if text.find(b'"', start, end) < 0 and text[end - 1 : end] != b"\\":
        return True
    try:
        return bool(check_syntax(b'"%s"' % text[start:end]))
    except msgspec.DecodeError:
        return False


def _last_comma(window: bytes, ends_in_string: bool) -> int:
    """Outside any string. In valid JSON there is one beside at least every other string."""
    end = window.rfind(b'"') if ends_in_string else len(window)
    for _ in range(2 * MAX_DEPTH):
        if end < 0:
            break
        closing_quote = window.rfind(b'"', 0, end)
        if (comma := window.rfind(b",", closing_quote + 1, end)) >= 0 or closing_quote < 0:
            return comma
        end = window.rfind(b'"', 0, closing_quote)
    return -1


def _left_open(brackets: bytes) -> bytes:
    """Those that have no partner. Raises ValueError if the brackets nest too deep."""
    left = brackets
    for _ in range(MAX_DEPTH + 1):
        if (fewer := left.replace(b"[]", b"").replace(b"{}", b"")) == left:
            break
        left = fewer
    nest = brackets.translate(_BRACES_AS_BRACKETS) + b"]" * len(left)
    for _ in range(MAX_DEPTH):
        if b"[]" not in (nest := nest.replace(b"[]", b"")):
            return left
    raise ValueError(f"JSON is nested deeper than the limit of {MAX_DEPTH} levels")
