"""Showing and serving files, which are hostile: nothing in one may run or be fetched.

A picture appears only in an `img`, where a browser allows even an SVG no script and no request.
Anything else becomes escaped text. Opened by its own address, a file is saved and not shown.
"""

import csv
import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import Final

from starlette.responses import Response, StreamingResponse

from toolcell.console.request import PageRequest
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB
from toolcell.provenance.files import File, as_download

_MOST_PREVIEWS: Final = 12  # on one page
_START_BYTES: Final = 4 * KB
_LARGEST_PICTURE: Final = 20 * MB
_ROWS: Final = 12
_COLUMNS: Final = 10
_PICTURES: Final = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
_DELIMITERS: Final = {".csv": ",", ".tsv": "\t"}
_INERT: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox"
}


@dataclass(slots=True)
class Preview:
    is_picture: bool = False
    text: str = ""  # whatever its name claims, since a name can lie
    rows: list[list[str]] = field(default_factory=list)
    is_cut: bool = False
    problem: str = ""


async def previews_of(request: PageRequest, files: Iterable[File]) -> dict[str, Preview]:
    """Of the first few, by id."""
    found = {}
    for file in islice(files, _MOST_PREVIEWS):
        try:
            start = b""
            async for data in request.service.files.contents(file):
                start = data
                break
            found[file.id] = preview_of(file.path, file.size, start)
        except ToolcellError as error:
            found[file.id] = Preview(problem=error.message)
    return found


async def download(request: PageRequest, file: File) -> Response:
    await request.service.files.check(file)  # while a refusal can still be sent
    headers = _headers(file.path) | {"Content-Length": str(file.size)}
    return StreamingResponse(request.service.files.contents(file), 200, headers)


def download_bytes(path: str, contents: bytes) -> Response:
    return Response(contents, 200, _headers(path))


def preview_of(path: str, size: int, start: bytes) -> Preview:
    start = start[:_START_BYTES]
    preview = Preview(is_picture=_suffix(path) in _PICTURES and size <= _LARGEST_PICTURE)
    if b"\0" in start:
        return preview
    preview.text = start.decode("utf-8-sig", errors="replace")
    preview.is_cut = len(start) < size
    if delimiter := _DELIMITERS.get(_suffix(path)):
        with suppress(csv.Error):
            rows = list(csv.reader(io.StringIO(preview.text, newline=""), delimiter=delimiter))
            if 1 < max(map(len, rows), default=0) <= _COLUMNS:
                preview.rows = rows[:_ROWS]
                preview.is_cut |= len(rows) > _ROWS
    return preview


def _headers(path: str) -> dict[str, str]:
    kind = _PICTURES.get(_suffix(path), "application/octet-stream")
    return as_download(path) | _INERT | {"Content-Type": kind}


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()
