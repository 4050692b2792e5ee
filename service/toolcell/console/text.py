"""Showing hostile text: none of it is markup, none is invisible, and none is cut unsaid."""

import base64
import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import unquote, unquote_plus

import msgspec
from markupsafe import Markup, escape

from toolcell import jsontext

_BEYOND_ASCII: Final = re.compile(r"[^\t\n -~]")
# Letters and marks that Python calls printable, yet which draw nothing.
_BLANK: Final = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_PICTOGRAPH: Final = "[\u2190-\u2bff\U0001f000-\U0001faff]"
# A Windows line ending, and what styles or joins emoji. One of these cannot hide a message.
_HARMLESS: Final = re.compile(
    f"(\r(?=\n)|(?<={_PICTOGRAPH})(?:\ufe0f?\u200d(?={_PICTOGRAPH})|\ufe0f)|\ufe0f(?=\u20e3))"
)
_JSON_ESCAPES: Final = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_TASTE: Final = 1500
_CHARACTERS_PER_LINE: Final = 80  # what a line costs of an excerpt's room, however short it is


def spelt_out(text: str) -> str:
    """For wherever markup cannot go: each hidden character becomes `⟨U+202E⟩`."""
    return _BEYOND_ASCII.sub(
        lambda found: f"⟨{_code(found[0])}⟩" if _is_hidden(found[0]) else found[0], text
    )


def marked(text: str) -> Markup:
    """Escaped, with a mark that the text itself cannot imitate for each hidden character."""
    return Markup(_BEYOND_ASCII.sub(_mark, str(escape(text))))


def marked_prose(text: str) -> Markup:
    """As `marked`, for text that is neither code nor a target."""
    pieces = _HARMLESS.split(text)
    return Markup().join(each if index % 2 else marked(each) for index, each in enumerate(pieces))


def decoded(name: str, request: dict[str, Any]) -> str | None:
    """A part of a write request as its receiver will read it, if that differs from its bytes."""
    text, kind = request[name], request.get("headers", {}).get("content-type", "")
    readable = text
    if name == "body_base64":
        readable = base64.b64decode(text).decode(errors="replace")
    elif name == "url":
        readable = unquote(text)
    elif name == "body" and "x-www-form-urlencoded" in kind:
        readable = "\n".join(map(unquote_plus, text.split("&")))
    elif name == "body" and "json" in kind:
        # Not parsed, which would drop a repeated key and round a long number.
        readable = _JSON_ESCAPES.sub(_unescaped, text)
    return None if readable == text else readable


def _unescaped(found: re.Match[str]) -> str:
    """Quotes and other ASCII stay escaped, so that a string cannot seem to end early."""
    characters = json.loads(f'"{found[0]}"')
    return "".join(json.dumps(each)[1:-1] if each.isascii() else each for each in characters)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    compact = jsontext.dumps(value)
    # Indenting a large, deep value could make it a hundred times larger.
    return msgspec.json.format(compact, indent=2 if len(compact) < 200_000 else 0).decode()


def as_editable(value: Any) -> str:
    """JSON that reads back as the same value, with hidden characters written as escapes."""

    def escaped(found: re.Match[str]) -> str:
        return json.dumps(found[0])[1:-1] if _is_hidden(found[0]) else found[0]

    return _BEYOND_ASCII.sub(escaped, msgspec.json.format(jsontext.dumps(value), indent=0).decode())


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The start of a value, with what a reader must know about the rest."""

    text: str
    length: int
    kind: str

    @classmethod
    def of(cls, value: Any, room: int = 6000) -> "Excerpt":
        whole = as_text(value)
        if len(whole) > room or whole.count("\n") > room // _CHARACTERS_PER_LINE:
            room = min(room, _TASTE)  # it must be read elsewhere anyway
        lines = whole[:room].split("\n")[: room // _CHARACTERS_PER_LINE + 1]
        kinds = {str: "text", bool: "boolean", list: "list", dict: "object", type(None): "null"}
        return cls("\n".join(lines), len(whole), kinds.get(type(value), "number"))

    @property
    def is_cut(self) -> bool:
        return len(self.text) < self.length

    @property
    def unusual(self) -> list[str]:
        """The characters beyond ASCII, by name: one may be posing as a familiar letter."""
        return [_name(each) for each in dict.fromkeys(_BEYOND_ASCII.findall(self.text))]


def _is_hidden(character: str) -> bool:
    return not character.isprintable() or _BLANK.match(character) is not None


def _mark(found: re.Match[str]) -> str:
    character = found[0]
    if not _is_hidden(character):
        return character
    return f'<mark title="{_name(character)}">{_code(character)}</mark>'


def _code(character: str) -> str:
    return f"U+{ord(character):04X}"


def _name(character: str) -> str:
    return f"{_code(character)} {unicodedata.name(character, '').lower()}".strip()
