"""The files in the body of a write request."""

import base64
from contextlib import suppress
from email import policy
from email.parser import BytesParser
from typing import Any, Final, NamedTuple

_MOST_PARTS: Final = 200


class Upload(NamedTuple):
    path: str
    contents: bytes

    @property
    def size(self) -> int:
        return len(self.contents)


def uploads_of(outgoing: dict[str, Any] | None) -> list[Upload]:
    """The named parts of a multipart body, or else a body that is not text."""
    if not outgoing or "url" not in outgoing:
        return []
    is_binary, kind = "body_base64" in outgoing, outgoing["headers"].get("content-type", "")
    body = base64.b64decode(outgoing["body_base64"]) if is_binary else outgoing["body"].encode()
    if kind.startswith("multipart/") and body.lower().count(b"content-") <= 2 * _MOST_PARTS:
        head = f"Content-Type: {kind}\r\n\r\n".encode()
        # The parser names no errors for hostile input. The body itself is shown anyway.
        with suppress(Exception):
            parts = BytesParser(policy=policy.HTTP).parsebytes(head + body).walk()
            found = [(part.get_filename(), part.get_payload(decode=True)) for part in parts]
            named = [Upload(name, data) for name, data in found if name and type(data) is bytes]
            if named:
                return named
    name = outgoing["url"].partition("?")[0].rpartition("/")[2]
    return [Upload(name or "body", body)] if is_binary else []
