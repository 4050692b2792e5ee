"""JSON numbers with the digits that were sent, for the types that hold more than a float does."""

import json
from typing import Any

EXACT_INTEGERS = 2.0**53  # from here on, a float skips integers


class Numbers:
    """Parses arguments, and remembers the text of each number that its float would not print."""

    def __init__(self) -> None:
        self._texts: dict[int, tuple[float, str]] = {}  # by id, so each float is held
        self.has_huge = False

    def parse(self, text: str) -> Any:
        self._texts.clear()
        self.has_huge = False
        return json.JSONDecoder(parse_float=self._float).raw_decode(text)[0]

    def text_of(self, number: float) -> str:
        return self._texts[id(number)][1] if id(number) in self._texts else repr(number)

    def _float(self, text: str) -> float:
        number = float(text)
        if repr(number) != text:
            self._texts[id(number)] = number, text
        if abs(number) >= EXACT_INTEGERS:
            self.has_huge = True
        return number


def to_int(number: float) -> int:
    if abs(number) >= EXACT_INTEGERS:
        raise ValueError("write an integer this large with no decimal point or exponent")
    return int(number)


def to_float(number: int) -> float:
    """An integer that no float equals stays as it is, as it would in a plain call."""
    converted = float(number)
    return converted if converted == number else number
