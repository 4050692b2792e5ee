"""Source and diffs as numbered lines.

Python's own tokenizer picks the colours, so code cannot be dressed up as a comment or a string by
a disagreement between two parsers. It runs none of the source.
"""

import io
import keyword
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Final, Literal

from markupsafe import Markup

from toolcell.console.text import marked

LINES_PER_PART: Final = 1500
# These bound the time that a hostile file can take.
_LONGEST_COLOURED_LINE: Final = 2000
_MOST_COLOURED: Final = 150_000
_STYLES: Final = {
    "COMMENT": "comment",
    "STRING": "string",
    "FSTRING_START": "string",
    "FSTRING_MIDDLE": "string",
    "FSTRING_END": "string",
    "NUMBER": "number",
}
_F_STRING: Final = re.compile(r"r?fr?['\"]", re.IGNORECASE)
_HUNK: Final = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")

Kind = Literal["same", "added", "removed", "file", "gap"]
Span = tuple[int, int, str]  # from, to, style


@dataclass(frozen=True, slots=True)
class Line:
    html: Markup
    number: int | None
    old_number: int | None = None
    kind: Kind = "same"


@dataclass(frozen=True, slots=True)
class Listing:
    lines: list[Line]
    part: int
    parts: int


def source_listing(path: str, text: str, part: int) -> Listing:
    # A lone CR ends a line for Python. It stays in the text, where it is marked.
    lines = text.replace("\r\n", "\n").replace("\r", "\r\n").removesuffix("\n").split("\n")
    shown, part, parts = window(len(lines), LINES_PER_PART, part)
    spans = _spans(lines[: shown.stop]) if path.endswith(".py") else {}
    return Listing([Line(_paint(lines[i], spans.get(i, [])), i + 1) for i in shown], part, parts)


def diff_listing(unified: str, part: int) -> Listing:
    rows = list(_diff_rows(unified))
    shown, part, parts = window(len(rows), LINES_PER_PART, part)
    lines = [
        Line(marked(text.replace("\r", "\r\n").removesuffix("\n")), new, old, kind)
        for kind, text, old, new in rows[shown.start : shown.stop]
    ]
    return Listing(lines, part, parts)


def window(count: int, size: int, part: int) -> tuple[range, int, int]:
    """The items in the nearest part that exists, its number, and how many parts there are."""
    parts = max(1, -(-count // size))
    part = min(max(part, 1), parts)
    return range((part - 1) * size, min(part * size, count)), part, parts


def _spans(lines: list[str]) -> dict[int, list[Span]]:
    """What to colour, by line. Colour stops where the source stops being Python."""
    spans: dict[int, list[Span]] = defaultdict(list)
    usual = takewhile(lambda line: len(line) <= _LONGEST_COLOURED_LINE, lines)
    source, previous = io.StringIO("\n".join(usual)[:_MOST_COLOURED]), ""
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(source.readline):
            if token.type == tokenize.ERRORTOKEN:
                break
            if style := _style(token, previous):
                (first, start), (last, end) = token.start, token.end
                for row in range(first, last + 1):
                    to = end if row == last else len(lines[row - 1])
                    spans[row - 1].append((start if row == first else 0, to, style))
            previous = token.string
    return spans


def _style(token: tokenize.TokenInfo, previous: str) -> str | None:
    if token.type == tokenize.NAME:
        if keyword.iskeyword(token.string):
            return "keyword"
        return "definition" if previous in ("def", "class") else None
    if token.type == tokenize.STRING and _F_STRING.match(token.string):
        return None  # before Python 3.12 it is one token, with code inside
    return _STYLES.get(tokenize.tok_name[token.type])


def _paint(line: str, spans: list[Span]) -> Markup:
    pieces, at = [], 0
    for start, end, style in spans:
        start = max(start, at)
        pieces += [marked(line[at:start]), f'<i class="{style}">{marked(line[start:end])}</i>']
        at = max(start, end)
    return Markup("".join([*pieces, marked(line[at:])]))


def _diff_rows(unified: str) -> Iterator[tuple[Kind, str, int | None, int | None]]:
    """Goes by each hunk's line counts, since a line of source can look like a header."""
    old = new = old_left = new_left = 0
    for line in unified.split("\n"):
        if old_left or new_left:
            in_old, in_new = line[:1] != "+", line[:1] != "-"
            kind: Kind = "same" if in_old and in_new else "added" if in_new else "removed"
            yield kind, line[1:], old if in_old else None, new if in_new else None
            old, old_left = old + in_old, old_left - in_old
            new, new_left = new + in_new, new_left - in_new
        elif line.startswith("+++ b/"):
            yield "file", line.removeprefix("+++ b/"), None, None
        elif hunk := _HUNK.fullmatch(line):
            old, old_left, new, new_left = (int(each or 1) for each in hunk.groups())
            if max(old, new) > 1:
                yield "gap", "⋯", None, None
