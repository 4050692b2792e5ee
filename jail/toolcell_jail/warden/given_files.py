"""The files that a call is given: its inputs, the tool's own, and a run's folder.

Each starts as an empty placeholder of the right size. Its contents enter the cell only when the
service sends them, and so counts the file as read. No route can reach them earlier.

The tool may move or replace a placeholder, so the warden knows each one by its inode.
"""

import contextlib
import errno
import os
import stat

from toolcell_jail import layout
from toolcell_jail.outputs import is_link_to
from toolcell_jail.protocol import FETCH, Channel, write_all
from toolcell_jail.warden import kernel
from toolcell_jail.warden.allowed_paths import IN_SCRATCH
from toolcell_jail.warden.errors import over_limit
from toolcell_jail.warden.scratch import INODE_COST, PAGE_SIZE

_IN_FOLDER = f"{layout.FOLDER}/"
# Of a tool's files: a call must find them as its snapshot did. zipfile refuses any before 1980.
TOOL_TIME_NS = 946_684_800 * 10**9  # 2000-01-01


class GivenFiles:
    def __init__(self, service: Channel) -> None:
        self._service = service
        self.placed: dict[str, os.stat_result] = {}
        self.links: dict[str, str] = {}  # in the working directory, to the tool's files
        self.has_folders = False
        self.folder_listed = False
        self._parents = {layout.FOLDER}
        self.arriving: dict[str, list[int]] = {}  # path -> threads that wait; in order of arrival
        self._unread: set[str] = set()
        self._maybe_changed: set[str] = set()
        self._digests: dict[str, str] = {}  # of the files that were fetched
        self._writer: int | None = None

    def make_placeholders(self, sizes: dict[str, int], folder_times: list[int]) -> None:
        times = iter(folder_times)
        for path, size in sizes.items():
            _, top, relative = path.split("/", 2)
            self._make_parent(path, relative)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            os.ftruncate(fd, size)
            if path.startswith(_IN_FOLDER):
                os.utime(fd, ns=(next(times) * 1_000_000,) * 2)
            elif f"/{top}" == layout.TOOL:
                os.utime(fd, ns=(TOOL_TIME_NS,) * 2)
            self.placed[path] = os.fstat(fd)
            os.close(fd)
            self._unread.add(path)
            if f"/{top}" == layout.TOOL:  # so that a relative path finds it too
                link = f"{layout.WORK}/{relative}"
                self._make_parent(link, relative)
                os.symlink(path, link)
                self.links[link] = path

    def unread(self, path: str) -> list[str]:
        """The file, if its contents are yet to be fetched."""
        return [path] if path in self._unread and self._is_in_place(path) else []

    def will_change(self, path: str, empties: bool = False) -> list[str]:
        """Note that a file may change. Returns it if its contents must be fetched first."""
        if path in self.placed:
            self._maybe_changed.add(path)
        if empties and path not in self.arriving and self.unread(path) and os.access(path, os.W_OK):
            self._unread.remove(path)
            with open(self._open_placeholder(path), "wb") as file, contextlib.suppress(OSError):
                file.truncate()  # or a thread that is killed first would leave a file of zeros
        return self.unread(path)

    def will_move(self, path: str) -> list[str]:
        """The same, for all that is at or beneath a path."""
        moved = (each for each in self.placed if f"{each}/".startswith(f"{path}/"))
        return [unread for each in moved for unread in self.will_change(each)]

    def behind_links(self, path: str) -> list[str]:
        """The unfetched files that the links at or beneath a path lead to."""
        links = (link for link in self.links if f"{link}/".startswith(f"{path}/"))
        return [unread for link in links for unread in self.unread(self.links[link])]

    def is_own(self, path: str) -> bool:
        """Whether a path is in the scratch space, and is no mere placeholder."""
        return path.startswith(IN_SCRATCH) and not self.unread(path)

    def will_read(self, path: str) -> list[str]:
        if f"{path}/".startswith(_IN_FOLDER) and os.path.isdir(path):
            self.folder_listed = True
        return self.unread(path)

    def removed_from(self, folder: str) -> list[int]:
        """By their places, since thousands of names would not fit in a frame."""
        given = (path for path in self.placed if path.startswith(f"{folder}/"))
        return [place for place, path in enumerate(given) if not _is_file(path)]

    def is_as_given(self, path: str) -> bool:
        if path in self.links:
            return is_link_to(path, self.links[path])
        if not (path in self.placed and self._is_in_place(path)):
            return False
        if path in self._unread or path not in self._maybe_changed:
            return True
        # Without a digest it was overwritten unread, and a match would tell what it had held.
        same_size = os.lstat(path).st_size == self.placed[path].st_size
        return same_size and path in self._digests and _digest(path) == self._digests[path]

    def space(self) -> int:
        """What these files take up, which does not count as scratch space."""
        fetched = (self.placed[path].st_size for path in (*self._digests, *self.arriving))
        inodes = len(self.placed) + len(self._parents) - 1
        return sum(size + -size % PAGE_SIZE for size in fetched) + inodes * INODE_COST

    def fetch(self, paths: list[str], tid: int) -> None:
        """Ask the service for files, and keep the thread waiting until they are here."""
        for path in paths:
            if path not in self.arriving:
                self._service.send(FETCH, {"path": path})
                self.arriving[path] = []
        self.arriving[next(reversed(self.arriving))].append(tid)

    def receive(self, chunk: bytes, digest: str) -> None:
        """An empty chunk ends a file, and comes with its digest."""
        path = next(iter(self.arriving))
        if chunk:
            if self._writer is None:
                self._writer = self._open_placeholder(path)
            self._write(self._writer, chunk)
            return
        if self._writer is not None:
            with contextlib.suppress(OSError):  # it may be /dev/null
                os.utime(self._writer, ns=(self.placed[path].st_mtime_ns,) * 2)
        self.close()
        self._unread.remove(path)
        self._digests[path] = digest
        for tid in self.arriving.pop(path):
            kernel.resume(tid)

    def close(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def _is_in_place(self, path: str) -> bool:
        try:
            return os.path.samestat(os.lstat(path), self.placed[path])
        except OSError:
            return False

    def _open_placeholder(self, path: str) -> int:
        """Never opens what the tool has put in its place, such as a link to the warden's stream."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            found = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            stack.callback(os.close, found)
            status, same_file = os.fstat(found), f"/proc/self/fd/{found}"
            if os.path.samestat(status, self.placed[path]):
                if not status.st_mode & stat.S_IWUSR:
                    os.chmod(same_file, status.st_mode | stat.S_IWUSR)
                    stack.callback(os.chmod, same_file, status.st_mode)
                return os.open(same_file, os.O_WRONLY)
        return os.open(os.devnull, os.O_WRONLY)

    def _make_parent(self, path: str, relative: str) -> None:
        if "/" in relative and (parent := os.path.dirname(path)) not in self._parents:
            self.has_folders = True
            self._parents.add(parent)
            os.makedirs(parent, exist_ok=True)

    def _write(self, fd: int, chunk: bytes) -> None:
        try:
            write_all(fd, chunk)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            room = os.fstatvfs(fd)
            size_mb = room.f_blocks * room.f_frsize >> 20
            raise over_limit("file_mb", f"{size_mb} MB of files read by one call") from error


def _is_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _digest(path: str) -> str:
    import hashlib  # not at the top, where the zygote would inherit it

    with open(path, "rb", buffering=0) as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
