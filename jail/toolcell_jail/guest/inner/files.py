"""Files on their way to and from an inner call. Each request carries one chunk.

"inner": "offer" has "name" and "digest". It gets the "file" if the service has it already. If not,
each "inner": "put" has a chunk, and an empty one ends it and gets the "file".
"inner": "get" has "file", and gets the next chunk, which is empty at the end.
"""

import hashlib
import os
from _thread import allocate_lock
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.outputs import CACHES, has_data, is_database

Ask = Callable[[protocol.Head, bytes], tuple[dict[str, Any], bytes]]

_OF_SQLITE = ("-wal", "-journal")
LOGS = (*_OF_SQLITE, ".wal")  # the last is DuckDB's
_OF_SHAPES = ("shx", "dbf", "prj", "cpg")

_one_at_a_time = allocate_lock()
touching = allocate_lock()  # so that no file is sent while another call's changes are put in it
_sent: dict[tuple[str, str], str] = {}  # ids, by name and digest
made_by: dict[str, str] = {}  # the tool whose outputs a folder was made for
rewrites: Counter[str] = Counter()  # of each file by inner calls, since its time is too coarse


class SentPath:
    """A text in a `Path` parameter, and what it led to as the call was made."""

    def __init__(self, text: str, tool: str) -> None:
        self.text, self.files = text, files_at(text, tool)
        self.is_directory = os.path.isdir(text) and in_scratch(text)
        self.name = os.path.basename(os.path.realpath(text) if self.is_directory else text)
        self._stamps: dict[str, tuple[int, ...]] = {}

    def send(self, ask: Ask) -> dict[str, str]:
        """The id of each file. An empty directory has none, and its name ends with a slash."""
        if self.is_directory and not self.files:
            return {f"{self.name}/": ""}
        ids = {}
        for relative, path in self.files.items():
            with _settled(path) as settled:  # which may change it, so that comes before the stamp
                self._stamps[os.path.realpath(path)] = _stamp(path)
                ids[relative] = _send_file(ask, settled, os.path.basename(path))
        return ids

    def is_as_it_was(self, path: str) -> bool:
        if was := self._stamps.get(os.path.realpath(path)):
            return os.path.exists(path) and _stamp(path) == was
        return not os.path.lexists(path)


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, rewrites[os.path.realpath(path)]


def files_at(path: str, tool: str) -> dict[str, str]:
    """All that the tool would find through this path, by their paths from beside it.

    That is a file and then any that go with it, or the files in a directory.
    """
    if os.path.isdir(path) and in_scratch(path):
        top = os.path.realpath(path)
        found = islice(_files_beneath(top, tool), protocol.MAX_PASSED_FILES + 1)
        within = (each[len(top) + 1 :] for each in found)
        return {f"{os.path.basename(top)}/{each}": os.path.join(path, each) for each in within}
    if not _can_send(path):
        return {}
    beside = [f"{path}.wal"]  # where DuckDB keeps its latest changes
    if path.lower().endswith(".shp"):
        beside += [path[:-3] + case(each) for each in _OF_SHAPES for case in (str, str.upper)]
    wanted = [each for each in beside if _can_send(each) and os.path.getsize(each)]
    return {os.path.basename(each): each for each in (path, *wanted)}


def _files_beneath(top: str, tool: str) -> Iterator[str]:
    """Not the tool's own earlier outputs, or a loop that passes "." would send more each time."""
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(
            name
            for name in folders
            if name not in CACHES and made_by.get(f"{parent}/{name}") != tool
        )
        for path in filter(_can_send, (f"{parent}/{name}" for name in sorted(names))):
            if not (path.endswith(("-shm", *_OF_SQLITE)) and is_database(path.rpartition("-")[0])):
                yield path


def _can_send(path: str) -> bool:
    return os.path.isfile(path) and in_scratch(path)


def _send_file(ask: Ask, path: str, name: str) -> str:
    """Returns the file's id."""
    with open(path, "rb") as file:
        digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        if (key := (name, digest)) in _sent:
            return _sent[key]
        offer: protocol.Head = {"inner": "offer", "name": name, "digest": digest}
        file.seek(0)
        with _one_at_a_time:
            response = ask(offer, b"")[0]
            while "file" not in response:
                response = ask({"inner": "put"}, file.read(protocol.CHUNK_SIZE))[0]
    return _sent.setdefault(key, response["file"])


@contextmanager
def _settled(path: str) -> Iterator[str]:
    """The file, or a copy of a SQLite database that has all that is committed, and no more.

    Its log holds random numbers, so no approval would fit a write that was given that too.
    """
    real = os.path.realpath(path)
    logs = [ending for ending in _OF_SQLITE if has_data(real + ending)]
    if not (logs and is_database(real)) or (logs == ["-wal"] and _checkpoint(real)):
        yield path
        return
    from shutil import copyfile
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        for ending in ("", *logs):
            copyfile(real + ending, f"{folder}/copy{ending}")
        _checkpoint(f"{folder}/copy")  # which also rolls back a journal
        yield f"{folder}/copy"


def _checkpoint(database: str) -> bool:
    """Whether all of its log is now in the file."""
    import sqlite3

    with suppress(sqlite3.Error), closing(sqlite3.connect(database, timeout=0)) as connection:
        connection.execute("SELECT count(*) FROM sqlite_master")
        is_busy, logged, applied = connection.execute("PRAGMA wal_checkpoint").fetchone()
        return not is_busy and logged == applied
    return False


def fetch_file(ask: Ask, file_id: str, write: Callable[[bytes], object]) -> None:
    with _one_at_a_time:
        while chunk := ask({"inner": "get", "file": file_id}, b"")[1]:
            write(chunk)


def in_scratch(path: str) -> bool:
    """Opening or making anything else could count as the code's attempt to leave the jail."""
    return f"{os.path.realpath(path)}/".startswith(tuple(f"{each}/" for each in layout.SCRATCH))
