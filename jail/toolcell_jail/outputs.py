"""Which of the files that a call left are its outputs, and their names. For cells and workers."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator

from toolcell_jail import layout

MAX_PATH = 1024
MAX_NAMED_IN_WARNING = 5
CACHES = ("__pycache__", ".cache", ".pytest_cache")
OWN_CACHE = f"{layout.FOLDER}/.cache"  # where a run saves work for the next
# Beginnings of paths. Libraries keep their settings in hidden files at home.
PRIVATE = (f"{layout.SHARED_MEMORY}/", *(f"{home}/." for home in layout.HOMES))
# What multiprocessing and OpenMP leave behind.
LEFTOVERS = tuple(f"{layout.SHARED_MEMORY}/{name}" for name in ("sem.", "psm_", "__KMP"))
SQLITE_HEADER = b"SQLite format 3\0"
SQLITE_SHM_UNIT = 32 << 10


class OverLimit(Exception):
    """The outputs cannot all be returned. The text completes "The tool passed the limit of"."""


class Outputs:
    """Use it only once the tool has stopped."""

    def __init__(
        self,
        most: int,
        is_as_given: Callable[[str], bool],
        is_own: Callable[[str], bool],
        root: str = "/",
    ) -> None:
        """`is_as_given` tells a file or link that the call was given and has not changed.

        A new link is returned as a copy of the file that it leads to, if that `is_own`.
        """
        self.paths: dict[str, str] = {}  # by name
        self._most = most
        self._is_as_given = is_as_given
        self._is_own = is_own
        self._root = root
        self._left_out: list[str] = []
        self._empty: list[str] = []  # directories in a run's folder

    def collect(self, folders: Iterable[str], inputs: Iterable[str]) -> None:
        """`inputs` are the paths in its arguments. A file is named from the folder of its input."""
        input_folders = {os.path.dirname(path.rstrip("/")) for path in inputs}
        for top in folders:
            for base, path in self._files_in(top, input_folders):
                if self._is_output(path):
                    self._add(base, path)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if named := _some_of(self._left_out):
            warnings.append(
                f"Not returned ({len(self._left_out)} in all): {named}. Links that lead elsewhere, "
                "special files, shared memory and hidden files in the home folder never are. "
                "Save a regular file in the working directory."
            )
        if named := _some_of(self._empty):
            warnings.append(f"Empty directories do not last to the next run: {named}.")
        return warnings

    def _files_in(self, top: str, bases: Collection[str]) -> Iterator[tuple[str, str]]:
        folders = deque([(top, top)])
        while folders:
            base, folder = folders.popleft()
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            if not entries and top == layout.FOLDER != folder:
                self._empty.append(os.path.relpath(folder, top))
            for entry in entries:
                if len(os.fsencode(entry.path)) > MAX_PATH:
                    raise OverLimit(f"{MAX_PATH} bytes for the path of a file that it writes")
                is_cache = entry.name in CACHES and entry.is_dir() and entry.path != OWN_CACHE
                if is_cache or entry.path.startswith(LEFTOVERS):
                    continue
                if entry.is_file(follow_symlinks=False) and not self._is_private(entry.path):
                    yield base, entry.path
                elif entry.is_dir(follow_symlinks=False):
                    _allow(entry.path, os.R_OK | os.X_OK)
                    folders.append((entry.path if entry.path in bases else base, entry.path))
                elif self._is_as_given(entry.path):
                    continue
                elif self._leads_to_own_file(entry.path):
                    yield base, entry.path
                else:
                    self._leave_out(entry.path)

    def _leads_to_own_file(self, path: str) -> bool:
        if self._is_private(path) or not os.path.isfile(path):
            return False
        try:  # unless it is strict, it guesses the rest of a path that is too long to look up
            target = os.path.realpath(path, strict=True)
            return self._is_own(target) and os.path.samefile(path, target)
        except OSError:
            return False

    def _is_private(self, path: str) -> bool:
        return self._root == "/" and path.startswith(PRIVATE)  # a worker's folder may be anywhere

    def _is_output(self, path: str) -> bool:
        _allow(path, os.R_OK)
        # SQLite leaves these beside a database in WAL mode, even after only reading it.
        if path.endswith(("-shm", "-wal")) and is_database(path[:-4]):
            size = os.path.getsize(path)
            if size == 0 or (path.endswith("-shm") and size % SQLITE_SHM_UNIT == 0):
                return False
        if not self._is_as_given(path):
            return True
        log = f"{path}-wal"  # holds changes to the database, and is of no use without it
        return has_data(log) and not self._is_as_given(log) and is_database(path)

    def _add(self, base: str, path: str) -> None:
        if len(self.paths) == self._most:
            raise OverLimit(f"{self._most} output files; put them in one archive")
        name = _as_text(path[len(base) + 1 :])
        while name in self.paths:
            name = f"{_as_text(os.path.relpath(base, self._root))}/{name}"
        self.paths[name] = path

    def _leave_out(self, path: str) -> None:
        self._left_out.append("/" + os.path.relpath(path, self._root))


def cut_logs(printed: bytes, limit: int, *, is_run: bool) -> bytes:
    """A run keeps its end, which is often its answer. It has no secret that a cut could halve."""
    if len(printed) <= limit or not is_run:
        return printed[:limit]
    start = printed[: limit // 2] + b"\n[...]\n"
    return start + printed[len(start) - limit :]


def is_link_to(link: str, target: str) -> bool:
    return os.path.islink(link) and os.readlink(link) == target


def _some_of(paths: list[str]) -> str:
    return ", ".join(map(ascii, paths[:MAX_NAMED_IN_WARNING]))


def is_database(path: str) -> bool:
    """False for a given file that was never opened, since it holds only zeros."""
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    _allow(path, os.R_OK)
    with open(path, "rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def has_data(path: str) -> bool:
    return os.path.lexists(path) and os.lstat(path).st_size > 0


def _allow(path: str, access: int) -> None:
    if not os.access(path, access):
        os.chmod(path, 0o700)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
