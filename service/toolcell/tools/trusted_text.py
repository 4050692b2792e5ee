"""The values that a user named in what they typed.

Nothing here reads meaning. It only finds where a value starts and ends, so that no part of one
passes for another: `bob@example.com` must not admit `ob@example.com` or `bob@example.co`.
"""

# ruff: noqa: RUF001 (the look-alike punctuation is meant)

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

_BRACKETS: Final = {")": "(", "]": "[", "}": "{", ">": "<"}
_QUOTES: Final = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "„": "“", "«": "»", "「": "」"}
_OPENING: Final = "".join([*_BRACKETS.values(), *_QUOTES, "¿¡"])
_CLOSING: Final = "".join([*_BRACKETS, *_QUOTES.values(), ".,;:!?…。"])
_WIDE_SEPARATORS: Final = re.compile("[，、；：！？（）]")  # no space follows them
_LONGEST: Final = 2000

_ENDS: Final = rf"[{re.escape(_CLOSING)}]{{0,8}}(?!\S)"
_QUOTED: Final = "|".join(rf"{a}([^\n]{{1,300}}?){b}" for a, b in _QUOTES.items())
_PIECE: Final = re.compile(rf"[(\[]?(?:{_QUOTED}){_ENDS}|\S+|\n")
_ADDRESS: Final = re.compile(r"[^@,;/]+@[^@,;/]+")
_PLAIN_ADDRESS: Final = re.compile(r"[\w.+'-]+@(?:[\w-]+\.)+[A-Za-z]{2,}", re.ASCII)
_UNSPACED: Final = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"  # Thai, kana, Han, Hangul
_BESIDE_AN_ADDRESS: Final = re.compile(
    rf"[<>،{_UNSPACED}]|(?:^|]\()(?i:to|b?cc|mailto):"
    r"|(?<![!-~])(?:\*\*|。)|(?:\*\*|。)(?![!-~])"  # not within one, as in j**n@example.com
)
_NAME: Final = re.compile(r"[\w'’&-]+( [\w'’&-]+)+")
_EXPONENT: Final = re.compile(r"[+-]?[\d.]+[eE][+-]?\d+")


class TrustedText:
    def __init__(self, text: str) -> None:
        self._tokens: set[str] = set()
        phrases = []  # the words, with a line break wherever a name cannot go on
        for piece in _PIECE.finditer(_WIDE_SEPARATORS.sub("\n", text)):
            if piece.lastindex:  # a quotation is one value, however many words it has
                quoted = piece[piece.lastindex]
                self._tokens |= {quoted, re.sub(r"(?<=\w)[.,]$", "", quoted)}
                phrases.append("\n")
            elif len(piece[0]) <= _LONGEST:
                word = _without_punctuation(piece[0])
                parts = re.split("[,;]", word)
                self._tokens.update(parts if all(map(_ADDRESS.fullmatch, parts)) else [word])
                self._tokens.update(_addresses_within(word))
                phrases += ["\n"] * (not piece[0].startswith(word)) + [word]
                phrases += ["\n"] * (not piece[0].endswith(word))
            else:
                phrases.append("\n")
        self._phrases = f" {' '.join(phrases)} "

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, str) or len(value) > _LONGEST or _is_bare_number(value):
            return False
        return value in self._tokens or (_is_name(value) and f" {value} " in self._phrases)


@lru_cache(maxsize=32)
def trusted_text(text: str) -> TrustedText:
    return TrustedText(text)


def _without_punctuation(word: str) -> str:
    """Less what a sentence puts round it. `wiki/Jaguar_(car)` and `logs/..` keep their ends."""
    word = word.lstrip(_OPENING)
    end = len(word.rstrip(_CLOSING))
    if word[:end].endswith(("/", "\\")) and word.startswith("..", end):
        return word[: end + 2]
    while (closing := word[end : end + 1]) in _BRACKETS:
        if word.count(_BRACKETS[closing], 0, end) <= word.count(closing, 0, end):
            break
        end += 1
    return word[:end]


def _addresses_within(word: str) -> Iterator[str]:
    """As in `Bob<bob@example.com>`, or in a script that puts no space round them."""
    if "@" in word and "/" not in word:
        parts = _BESIDE_AN_ADDRESS.split(word.removesuffix(")"))
        yield from filter(_PLAIN_ADDRESS.fullmatch, parts)


def _is_bare_number(value: str) -> bool:
    """`June 13` must not admit file 13. Dates, amounts and marks like `*` have no letter either."""
    return not any(map(str.isalpha, value)) or bool(_EXPONENT.fullmatch(value))


def _is_name(value: str) -> bool:
    """Such as `Bank of Lisbon`. Any run of words would let a command lose its last clause."""
    words = value.split(" ")
    ends = (words[0][:1], words[-1][:1])
    return bool(_NAME.fullmatch(value)) and all(end.isupper() or end.isdigit() for end in ends)
