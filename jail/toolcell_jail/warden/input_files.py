"""A call's tool files and inputs.

Each starts as a placeholder of the right size that nobody may open. Only after the service has
sent its contents, and so counted it as read, does it become readable, by whatever route.
"""

import errno
import os

from toolcell_jail import layout
from toolcell_jail.protocol import FETCH, Channel, write_all
from toolcell_jail.warden import kernel
from toolcell_jail.warden.errors import over_limit


class LazyFiles:
    def __init__(self, service: Channel) -> None:
        self._service = service
        self.unread: set[str] = set()
        self.arriving: dict[str, list[int]] = {}  # path -> threads that wait; in order of arrival
        self.laid_out: list[str] = []
        self.has_folders = False
        self._writer: int | None = None

    def lay_out(self, sizes: dict[str, int]) -> None:
        for path, size in sizes.items():
            _, top, relative = path.split("/", 2)
            self._make_parent(path, relative)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0)
            os.ftruncate(fd, size)
            os.close(fd)
            self.laid_out.append(path)
            self.unread.add(path)
            if f"/{top}" == layout.TOOL:  # so that a relative path finds it too
                link = f"{layout.WORK}/{relative}"
                self._make_parent(link, relative)
                os.symlink(path, link)
                self.laid_out.append(link)

    def fetch(self, path: str, tid: int) -> None:
        """Ask the service for a file, and keep the thread waiting until it is here."""
        if path not in self.arriving:
            self._service.send(FETCH, {"path": path})
        self.arriving.setdefault(path, []).append(tid)

    def receive(self, chunk: bytes) -> None:
        path = next(iter(self.arriving))
        if self._writer is None:
            os.chmod(path, 0o200)
            self._writer = os.open(path, os.O_WRONLY | os.O_TRUNC)
        if chunk:
            self._write(self._writer, chunk)
            return
        self.close()
        os.chmod(path, 0o444)
        self.unread.remove(path)
        for tid in self.arriving.pop(path):
            kernel.resume(tid)

    def _make_parent(self, path: str, relative: str) -> None:
        if "/" in relative:
            self.has_folders = True
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def _write(self, fd: int, chunk: bytes) -> None:
        try:
            write_all(fd, chunk)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            room = os.fstatvfs(fd)
            size_mb = room.f_blocks * room.f_frsize >> 20
            raise over_limit("file_mb", f"{size_mb} MB of files read by one call") from error

    def close(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None
