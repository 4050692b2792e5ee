"""The file in an upload: the body itself, or the one file of a form, as `curl -F` sends it."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import PureWindowsPath
from typing import Final, NamedTuple

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from toolcell import admission
from toolcell.errors import ToolcellError
from toolcell.policy import KB
from toolcell.store.blobs import CHUNK_SIZE

_LARGEST_WRAPPER: Final = 64 * KB  # all of a form but its file
# Ignoring a field such as `flow=fluid` would let an untrusted file pass as static.
_ONE_FILE: Final = "it must hold one file and no other field; `name` and `flow` go in the URL"


class Upload(NamedTuple):
    name: str  # empty unless a form gave one
    contents: AsyncIterator[bytes]
    least_size: int


async def read_upload(request: Request) -> Upload:
    """Reads only as far as the start of the file."""
    if (coding := request.headers.get("content-encoding", "identity")).lower() != "identity":
        message = f"Send the file as it is, not with the Content-Encoding {coding[:40]!r}."
        raise ToolcellError("invalid_request", message, status=415)
    size = int(request.headers.get("content-length", 0))
    await admission.hold(2 * min(size or CHUNK_SIZE, CHUNK_SIZE))  # the last chunk, and the next
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data":
        return Upload("", request.stream(), size)
    try:
        form = _Form(request.stream(), options[b"boundary"])
    except (KeyError, FormParserError) as error:
        raise _bad_form("its Content-Type has no usable boundary") from error
    while form.file_name is None:
        await form.read_more()
    return Upload(form.file_name, form.contents(), size - _LARGEST_WRAPPER)


class _Form:
    """Parses as it reads. Starlette's own parser would first copy the whole file to disk."""

    def __init__(self, body: AsyncIterator[bytes], boundary: bytes) -> None:
        self.file_name: str | None = None
        self._body = body
        self._header, self._value, self._data = bytearray(), bytearray(), bytearray()
        self._headers: dict[bytes, bytes] = {}
        self._wrapper_size, self._ended = 0, False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": partial(_append, self._header),
                "on_header_value": partial(_append, self._value),
                "on_header_end": lambda: self._headers.update(self._take_header()),
                "on_headers_finished": self._start_file,
                "on_part_data": partial(_append, self._data),
                "on_end": lambda: setattr(self, "_ended", True),
            },
        )

    async def contents(self) -> AsyncIterator[bytes]:
        yield _take(self._data)
        while not self._ended:
            await self.read_more()
            yield _take(self._data)

    async def read_more(self) -> None:
        if (chunk := await anext(self._body, None)) is None:
            raise _bad_form(_ONE_FILE if self._ended else "it ends before its last boundary")
        try:
            await asyncio.to_thread(self._parser.write, chunk)
        except (FormParserError, UnicodeDecodeError) as error:
            raise _bad_form(str(error)) from error
        self._wrapper_size += len(chunk) - len(self._data)
        if self._wrapper_size > _LARGEST_WRAPPER:
            raise _bad_form(f"it has over {_LARGEST_WRAPPER // KB} KB besides its file")

    def _take_header(self) -> dict[bytes, bytes]:
        return {_take(self._header).lower(): _take(self._value)}

    def _start_file(self) -> None:
        _, options = parse_options_header(self._headers.get(b"content-disposition"))
        is_file = b"filename" in options or options.get(b"name") == b"file"
        if self.file_name is not None or not is_file:
            raise _bad_form(_ONE_FILE)
        coding = self._headers.get(b"content-transfer-encoding", b"binary")
        if coding.lower() not in (b"binary", b"8bit", b"7bit"):
            raise _bad_form("its file must be sent as it is, with no Content-Transfer-Encoding")
        # Some clients send a whole path. This class splits at both kinds of slash.
        self.file_name = PureWindowsPath("./" + options.get(b"filename", b"").decode()).name


def _append(buffer: bytearray, data: bytes, start: int, end: int) -> None:
    buffer.extend(data[start:end])


def _take(buffer: bytearray) -> bytes:
    taken = bytes(buffer)
    buffer.clear()
    return taken


def _bad_form(cause: str) -> ToolcellError:
    return ToolcellError("invalid_request", f"The form cannot be used: {cause}.", status=400)
