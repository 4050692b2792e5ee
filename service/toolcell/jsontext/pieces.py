"""Parsing and writing large JSON in pieces, so that other threads get their turn between them.

To parse, each piece is made whole with the brackets that are open at its two ends. Cut at its
first comma, `{"a": [1, 2], "b": 3}` becomes these two, where START and END are random strings:

    {"a": [1, END], END: 0}        {START: [0, 2], "b": 3}
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from toolcell.jsontext.scan import Cut

Decode = Callable[[bytes, int], Any]  # takes a text, and about how many floats it has
_MEMBERS_AT_ONCE: Final = 1000
_FEW_MEMBERS: Final = 8


def parse(text: bytes, cuts: Sequence[Cut], decode: Decode) -> Any:
    if len(cuts) == 1:
        return decode(text, cuts[0].floats)
    start_mark, end_mark = secrets.token_hex(), secrets.token_hex()
    opening = {ord("["): b"[", ord("{"): f'{{"{start_mark}":'.encode()}
    closing = {ord("["): f',"{end_mark}"]'.encode(), ord("{"): f',"{end_mark}":0}}'.encode()}
    whole, start, before = None, 0, b""
    unfinished: list[Any] = []  # the containers that the last cut went through, outermost first
    for cut in cuts:
        after = map(closing.__getitem__, reversed(cut.open_brackets))
        piece = decode(b"".join((before, memoryview(text)[start : cut.at], *after)), cut.floats)
        still_unfinished = _take_marked(piece, len(cut.open_brackets), end_mark)
        if not start:
            whole = piece
        for depth, container in enumerate(unfinished):
            if depth < len(still_unfinished) and still_unfinished[depth] is piece:
                still_unfinished[depth] = container
            rest = piece
            if isinstance(rest, list):
                piece = rest.pop(0)
                container.extend(rest)
            else:
                piece = rest.pop(start_mark)
                container.update(rest)
        unfinished, start = still_unfinished, cut.at
        before = b"".join(map(opening.__getitem__, cut.open_brackets)) + b"0"
    return whole


def _take_marked(piece: Any, count: int, mark: str) -> list[Any]:
    """The containers that end with the mark, outermost first. They lose it."""

    def is_marked(value: Any) -> bool:
        return isinstance(value, list | dict) and next(reversed(value), None) == mark

    found, candidates = [], [piece]
    for _ in range(count):
        # It is the last one, unless its key came twice.
        found.append(container := next(filter(is_marked, reversed(candidates))))
        if isinstance(container, list):
            container.pop()
            candidates = container
        else:
            del container[mark]
            candidates = list(container.values())
    return found


def write(value: Any, encode: Callable[[Any], bytes], depth: int = 4) -> Iterator[bytes]:
    """What `encode` gives, in pieces. Down to `depth`, it looks inside short containers too."""
    if not (value and depth and isinstance(value, list | dict)):
        yield encode(value)
        return
    is_dict = isinstance(value, dict)
    members = iter(value.items() if isinstance(value, dict) else value)
    before = b"{" if is_dict else b"["
    if len(value) <= _FEW_MEMBERS:
        for member in members:
            yield before + encode(member[0]) + b":" if is_dict else before
            yield from write(member[1] if is_dict else member, encode, depth - 1)
            before = b","
    while some := list(islice(members, _MEMBERS_AT_ONCE)):
        yield before + encode(dict(some) if is_dict else some)[1:-1]
        before = b","
    yield b"}" if is_dict else b"]"
