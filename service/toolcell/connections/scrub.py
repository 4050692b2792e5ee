"""Taking a credential out of a response that echoes it, as APIs do in errors and debug routes."""

import base64
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from toolcell.connections.transport import Response

REDACTED: Final = b"[redacted]"

_SHORTEST_FRAGMENT: Final = 8  # a shorter piece of base64 would match by chance
_WORD: Final = re.compile(r"([A-Za-z0-9]+)")
# A cookie is a credential too. The rest describe a message that the tool does not get.
_WITHHELD: Final = (
    *(b"set-cookie", b"set-cookie2", b"authorization", b"authentication-info"),
    *(b"connection", b"keep-alive", b"content-encoding", b"transfer-encoding"),
)


def scrubbed(response: Response, secrets: tuple[str, ...]) -> Response:
    body = scrub(response.body, secrets)
    headers = [
        (name, scrub(value, secrets))
        for name, value in response.headers
        if name.lower() not in _WITHHELD
        and not any(secret.lower().encode() in name.lower() for secret in secrets)
        and not (response.body and name.lower() == b"content-length")
    ]
    if response.body:
        headers.append((b"content-length", b"%d" % len(body)))
    return Response(response.status, headers, body)


def scrub(data: bytes, secrets: tuple[str, ...]) -> bytes:
    for telltale, pattern in _patterns(secrets):
        if telltale in data:  # far quicker than the pattern, which is seldom even compiled
            data = re.sub(pattern, REDACTED, data)
    return data


@lru_cache(maxsize=256)
def _patterns(secrets: tuple[str, ...]) -> list[tuple[bytes, bytes]]:
    """A pattern for each spelling, with some bytes that all its matches contain."""
    patterns: dict[bytes, bytes] = {}
    for secret in secrets:
        for text in (secret, *_in_base64(secret.encode())):
            telltale = max(_WORD.findall(text), key=len, default="")
            patterns[_however_escaped(text)] = telltale.encode()
        patterns |= {re.escape(each): each for each in _transcribed(secret)}
    return [(telltale, pattern) for pattern, telltale in patterns.items()]


def _in_base64(secret: bytes) -> Iterator[str]:
    """The part of a longer text's base64 that the secret alone decides, at each alignment."""
    for offset, skipped in enumerate((0, 2, 3)):
        whole = (offset + len(secret)) * 8 // 6
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            fragment = encode(bytes(offset) + secret)[skipped:whole]
            if len(fragment) >= _SHORTEST_FRAGMENT:
                yield fragment.decode()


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
    unicode = "".join(rf"\\{{1,4}}u{unit}" for unit in units)
    itself = "[ +]" if character == " " else re.escape(character)
    return rf"(?i:{percent}|{unicode}|&#?\w{{2,8}};|\\{{0,7}}{itself})"
