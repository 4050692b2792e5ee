"""The wording that many texts share, and the blanks that each fills in its own way."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Final, NamedTuple

_WORD: Final = re.compile(r"(?<!\w)([^\W\d]\w*)")
_TOKEN: Final = re.compile(r"\w+|\W")
_MOST_BLANKS: Final = 6
_MOST_CHARACTERS: Final = 2_000_000  # of all the texts; more would keep the page waiting


class Wording(NamedTuple):
    """Text `i` is exactly `fixed[0] + blanks[0][i] + fixed[1] + … + fixed[-1]`."""

    fixed: list[str]
    blanks: list[Sequence[str]]


def wording_of(texts: Sequence[str]) -> Wording:
    whole = Wording(["", ""], [texts])
    if sum(map(len, texts)) > _MOST_CHARACTERS:
        return whole
    counts = [Counter(_WORD.findall(text)) for text in texts]
    anchors = {word for word, n in counts[0].items() if all(each[word] == n for each in counts)}
    pieces = [_split_at(anchors, text) for text in texts]
    if any(each[1::2] != pieces[0][1::2] for each in pieces):
        return whole
    found = Wording([""], [])
    for column in zip(*pieces, strict=True):
        if len(set(column)) == 1:
            found.fixed[-1] += column[0]
            continue
        tokens = [_TOKEN.findall(each) for each in column]
        start = _shared_start(tokens)
        end = _shared_start([each[len(start) :][::-1] for each in tokens])[::-1]
        found.fixed[-1] += "".join(start)
        found.blanks.append(["".join(each[len(start) : len(each) - len(end)]) for each in tokens])
        found.fixed.append("".join(end))
    return found if len(found.blanks) <= _MOST_BLANKS else whole


def outlines(texts: Sequence[str], share: float) -> list[str]:
    """Each text with `_` for every run of words that less than this share of the texts have.

    Among other addresses there, `ann@example.com` is `_@example.com`.
    """
    if sum(map(len, texts)) > _MOST_CHARACTERS:
        return [""] * len(texts)
    counts = Counter(word for text in texts for word in set(_WORD.findall(text)))
    usual = {word for word, count in counts.items() if count >= share * len(texts)}
    blanked = (re.sub(r"\w+", lambda word: word[0] if word[0] in usual else "_", t) for t in texts)
    return [re.sub(r"\b_(?: _\b)+", "_", text) for text in blanked]


def words_of(outline: str) -> tuple[str, ...]:
    """Each once, in order."""
    return tuple(word for word in dict.fromkeys(_WORD.findall(outline)) if word != "_")


def _split_at(anchors: set[str], text: str) -> list[str]:
    """The anchors are at the odd places, and what lies between them at the even ones."""
    pieces, start = [], 0
    for word in _WORD.finditer(text):
        if word[0] in anchors:
            pieces += [text[start : word.start()], word[0]]
            start = word.end()
    return [*pieces, text[start:]]


def _shared_start(lists: list[list[str]]) -> list[str]:
    alike = takewhile(lambda each: len(set(each)) == 1, zip(*lists, strict=False))
    return [each[0] for each in alike]
