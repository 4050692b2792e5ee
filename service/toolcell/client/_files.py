"""Uploading, listing, downloading and deleting files."""

import hashlib
import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

from msgspec import convert

from ._errors import NoReply
from ._models import (
    File,
    Flow,
    Session,
)
from ._requester import route
from ._requests import Requests

OnBytes = Callable[[int], object]

_CHUNK: Final = 1 << 20


class FileOperations(Requests):
    async def upload(
        self,
        source: str | os.PathLike[str] | bytes | BinaryIO,
        name: str | None = None,
        *,
        flow: Flow = "static",
        session: Session | str | None = None,
        on_bytes: OnBytes | None = None,
    ) -> File:
        """Stream a path, bytes or an open file. The name's extension reaches the tool.

        It also goes into the folder that runs work in: the caller's, or a host's `session`'s.
        """
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as opened:
                name = name or Path(source).name
                return await self.upload(
                    opened, name, flow=flow, session=session, on_bytes=on_bytes
                )
        if not name:
            raise ValueError("Bytes and open files need a name, such as 'sales.csv'.")
        stream = io.BytesIO(source) if isinstance(source, bytes) else source

        def read() -> bytes:
            chunk = stream.read(_CHUNK)
            if on_bytes:
                on_bytes(len(chunk))
            return chunk

        answer = await self._requester.ask(
            "POST",
            "/files",
            params={"name": name, "flow": flow, "session": _session_id(session)},
            size=_size_left(stream),
            content=self._requester.wire.body(read),
        )
        return convert(answer["file"] | {"warnings": answer.get("warnings", [])}, File)

    async def file(self, file_id: str) -> File:
        return convert((await self.request("GET", route("/files/{}", file_id)))["file"], File)

    async def files(self, *, limit: int | None = None) -> list[File]:
        """The uploads and output files that this token may delete, oldest first."""
        return convert(await self.items("/files", limit=limit), list[File])

    async def folder(self, session: Session | str | None = None) -> list[File]:
        """The files that a run finds, by path: the caller's, or a host's `session`'s."""
        answer = await self.request("GET", "/folder", params={"session": _session_id(session)})
        return convert(answer["items"], list[File])

    async def delete_file(self, file: File | str) -> File:
        """Drop a file's contents. Its provenance and lineage stay."""
        path = route("/files/{}", file if isinstance(file, str) else file.id)
        return convert((await self.request("DELETE", path))["file"], File)

    async def download(
        self,
        file: File | str,
        to: str | os.PathLike[str] | BinaryIO,
        *,
        on_bytes: OnBytes | None = None,
    ) -> File:
        """Stream to a path or an open file. The path is written only once the digest matches."""
        if isinstance(file, str):
            file = await self.file(file)
        if isinstance(to, str | os.PathLike):
            with _replacing(Path(to)) as opened:
                return await self.download(file, opened, on_bytes=on_bytes)
        digest = hashlib.sha256()

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            to.write(chunk)
            if on_bytes:
                on_bytes(len(chunk))

        await self._requester.download(route("/files/{}/content", file.id), write)
        if f"sha256:{digest.hexdigest()}" != file.digest:
            raise NoReply.of("no_reply", f"What arrived does not match the digest of {file.id}.")
        return file


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
        with path.open("wb") as opened:
            yield opened
        return
    partial = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as opened:
            yield opened
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _session_id(session: Session | str | None) -> str | None:
    return session.id if isinstance(session, Session) else session


def _size_left(stream: BinaryIO) -> int | None:
    """Stated up front, so that the service refuses too large a file without reading it."""
    if not stream.seekable():
        return None
    start = stream.tell()
    end = stream.seek(0, os.SEEK_END)
    stream.seek(start)
    return end - start
