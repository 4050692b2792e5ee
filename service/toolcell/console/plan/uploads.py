"""The files that a write holds itself: in the body of its request, or as datasets."""

import base64
from contextlib import suppress
from typing import Any, Final, NamedTuple

from toolcell.connections.fields import multipart_parts
from toolcell.gate.views import ApprovalView, StepView

_MOST_PARTS: Final = 200


class SentFile(NamedTuple):
    path: str
    contents: bytes

    @property
    def size(self) -> int:
        return len(self.contents)


def uploads_of(write: ApprovalView | StepView) -> list[SentFile]:
    datasets = (each for argument in write.arguments or () for each in argument.unstored_files)
    return _in_body(write.outgoing) + [
        SentFile(each.path, _decoded(each.content_base64)) for each in datasets
    ]


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:  # a tool forged it, and no other tool can read it either
        return text.encode()


def _in_body(outgoing: dict[str, Any] | None) -> list[SentFile]:
    """The named parts of a multipart body, or else a body that is not text."""
    if not outgoing or "url" not in outgoing:
        return []
    is_binary, kind = "body_base64" in outgoing, outgoing["headers"].get("content-type", "")
    body = base64.b64decode(outgoing["body_base64"]) if is_binary else outgoing["body"].encode()
    if kind.startswith("multipart/") and body.lower().count(b"content-") <= 2 * _MOST_PARTS:
        with suppress(ValueError):  # the body is shown as it is sent in any case
            if named := [
                SentFile(part.filename.decode(errors="replace"), part.data)
                for part in multipart_parts(kind, body)
                if part.filename
            ]:
                return named
    name = outgoing["url"].partition("?")[0].rpartition("/")[2]
    return [SentFile(name or "body", body)] if is_binary else []
