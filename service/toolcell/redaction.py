"""Taking secrets out of text that echoes them: an API's response, or the output of a tool.

This stops slips, such as an error that quotes a URL. It cannot stop code that means to leak one.
"""

import base64
import json
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Final

_SHORTEST_FRAGMENT: Final = 8  # a shorter piece of base64 would match by chance
_MOST_GROWTH: Final = 30  # no spelling of a secret is more than this many times as long
_WORD: Final = re.compile(r"([A-Za-z0-9]+)")


class Redactor:
    """Replaces each secret with `mark`, be it plain, escaped, or in base64, hex or UTF-16.

    `suspects` pairs names with values that may be secrets or just ordinary words. Such a value is
    replaced only where it follows its name.
    """

    def __init__(
        self, secrets: Iterable[str], mark: str, suspects: Sequence[tuple[str, str]] = ()
    ) -> None:
        self._secrets = tuple(sorted(secrets, key=len, reverse=True))  # one may contain another
        self._patterns = _patterns(self._secrets)
        self._mark = mark.encode()
        self._suspects = [value for _, value in suspects]
        self._after_name = dict(map(_after_name, suspects))

    def for_errors(self) -> "Redactor":
        """Also replaces the suspects everywhere: losing a word of an error does little harm."""
        return Redactor([*self._secrets, *self._suspects], self._mark.decode())

    def data(self, data: bytes) -> bytes:
        for pattern, telltale in self._patterns.items():
            if telltale in data:  # far quicker than the pattern, which is seldom even compiled
                data = re.sub(pattern, self._mark, data)
        for pattern, telltale in self._after_name.items():
            if telltale in data:
                data = re.sub(pattern, rb"\g<1>" + self._mark, data)
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode(errors="replace")

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._member(key, each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.value(each) for each in value]
        return self.text(value) if isinstance(value, str) else value

    def _member(self, key: str, value: Any) -> Any:
        if value in self._suspects and self.text(pair := f"{key}={value}") != pair:
            return self._mark.decode()
        return self.value(value)

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        longest, held = _MOST_GROWTH * len(self._secrets[0]), b""
        async for chunk in chunks:
            held = self.data(held + chunk)
            yield held[:-longest]  # the rest may be the start of a secret
            held = held[-longest:]
        yield held


@lru_cache(maxsize=256)
def _patterns(secrets: tuple[str, ...]) -> dict[bytes, bytes]:
    """A pattern for each spelling, with some bytes that all its matches contain."""
    patterns = {}
    for secret in secrets:
        for text in (secret, *_in_base64(secret.encode())):
            patterns[_however_escaped(text)] = _telltale(text)
        patterns |= {re.escape(each): each for each in _transcribed(secret)}
    return patterns


def _after_name(suspect: tuple[str, str]) -> tuple[bytes, bytes]:
    """As in `X_DOOR=value` or `"x-door": "value"`, with some bytes that all its matches contain.

    Servers change the case of a header's name, but not of a variable's. So `TENANT=acme-prod`
    leaves the result `{"tenant": "acme-prod"}` alone.
    """
    name, value = suspect
    spelt = re.escape(name)
    if "-" in name or not name.isupper():
        spelt = "(?i:" + "[-_]".join(map(re.escape, re.split("[-_]", name))) + ")"
    before = rf"""({spelt}[\\"' ]{{0,8}}[=:,][\\"' b]{{0,8}}?)"""
    return before.encode() + _however_escaped(value) + rb"(?![A-Za-z0-9])", _telltale(value)


def _telltale(text: str) -> bytes:
    """Its longest run of letters and digits, which no escaping changes."""
    return str(max(_WORD.findall(text), key=len, default="")).encode()


def _in_base64(secret: bytes) -> Iterator[str]:
    """Its own base64, and the part of a longer text's that it alone decides, at each alignment."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        spellings = [encode(secret)]
        for offset, skipped in enumerate((0, 2, 3)):
            whole = (offset + len(secret)) * 8 // 6
            spellings.append(encode(bytes(offset) + secret)[skipped:whole])
        yield from (each.decode() for each in spellings if len(each) >= _SHORTEST_FRAGMENT)


def _transcribed(secret: str) -> Iterator[bytes]:
    raw = secret.encode()
    for digits in ("{:02x}", "{:02X}"):
        for prefix in ("", "%", "\\u00"):
            yield "".join(prefix + digits.format(byte) for byte in raw).encode()
    yield secret.encode("utf-16-le")
    yield secret.encode("utf-16-be")


def _however_escaped(text: str) -> bytes:
    """Encoders leave letters and digits alone, and differ in which of the rest they escape."""
    pieces = _WORD.split(text)
    pieces[::2] = ["".join(map(_escapes, between)) for between in pieces[::2]]
    return "".join(pieces).encode()


def _escapes(character: str) -> str:
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    units = character.encode("utf-16-be").hex(" ", 2).split()
    spellings = {percent, r"&#?\w{2,8};", "".join(rf"\\{{1,4}}u{unit}" for unit in units)}
    if not " " <= character <= "~":  # as in \n or \xe4
        for quoted in (ascii(character), repr(character.encode())[1:], json.dumps(character)):
            spellings.add(quoted[1:-1].replace("\\", r"\\{1,4}"))
    itself = "[ +]" if character == " " else re.escape(character)
    return rf"(?i:{'|'.join(sorted(spellings))}|\\{{0,7}}{itself})"
