"""Files on their way to and from an inner call. Each request carries one chunk.

"inner": "offer" has "name" and "digest". It gets the "file" if the service has it already. If not,
each "inner": "put" has a chunk, and an empty one ends it and gets the "file".
"inner": "get" has "file", and gets the next chunk, which is empty at the end.
"""

import hashlib
import os
from _thread import allocate_lock
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.outputs import CACHES, has_data, is_database

Ask = Callable[[protocol.Head, bytes], tuple[dict[str, Any], bytes]]

_TEMPORARY = ("/tmp", *layout.HOMES)
_LOGS = ("-wal", "-journal")  # of SQLite
_OF_SHAPES = ("shx", "dbf", "prj", "cpg")

_one_at_a_time = allocate_lock()
_numbers: dict[str, Iterator[int]] = {}  # for new folders, by the rest of their paths
_made_by: dict[str, str] = {}  # the tool whose outputs each of those holds


def files_at(path: str, tool: str) -> dict[str, str]:
    """All that the tool would find through this path, by their paths from beside it.

    That is a file and then any that go with it, or the files in a directory.
    """
    if os.path.isdir(path) and _in_scratch(path):
        top = os.path.realpath(path)
        found = islice(_files_beneath(top, tool), protocol.MAX_PASSED_FILES + 1)
        return {os.path.relpath(each, os.path.dirname(top)): each for each in found}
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
            if name not in CACHES and _made_by.get(f"{parent}/{name}") != tool
        )
        for path in filter(_can_send, (f"{parent}/{name}" for name in sorted(names))):
            if not (path.endswith(("-shm", *_LOGS)) and is_database(path.rpartition("-")[0])):
                yield path


def _can_send(path: str) -> bool:
    return os.path.isfile(path) and _in_scratch(path)


def send_file(ask: Ask, path: str) -> str:
    """Returns the file's id."""
    with _settled(path) as settled, open(settled, "rb") as file:
        digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        offer: protocol.Head = {"inner": "offer", "name": os.path.basename(path), "digest": digest}
        file.seek(0)
        with _one_at_a_time:
            response = ask(offer, b"")[0]
            while "file" not in response:
                response = ask({"inner": "put"}, file.read(protocol.CHUNK_SIZE))[0]
    return str(response["file"])


@contextmanager
def _settled(path: str) -> Iterator[str]:
    """The file, or a copy of a SQLite database that has all that is committed, and no more.

    Its log holds random numbers, so no approval would fit a write that was given that too.
    """
    real = os.path.realpath(path)
    logs = [ending for ending in _LOGS if has_data(real + ending)]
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


class ReturnedFiles:
    """The files that one inner call wrote.

    They get a new folder, so that none replaces another call's, or one of the code's.
    """

    def __init__(self, ask: Ask, tool: str, response: dict[str, Any]) -> None:
        self._ask, self._tool = ask, tool
        self._ids: dict[str, str] = response["files"]
        self._folders: dict[str, str] = response.get("folders", {})  # known for a jailed tool
        self.paths: dict[str, str] = {}  # here, by name

    def wanted_with(self, result: str) -> list[str]:
        """All but the temporary ones that the result's JSON does not mention."""
        return [
            name
            for name in self._ids
            if (folder := self._folders.get(name, "")) not in _TEMPORARY
            or folder in result
            or protocol.to_json(os.path.basename(name))[1:-1] in result
        ]

    def fetch(self, names: Collection[str]) -> None:
        folder = _new_folder(self._tool) if names else ""
        for name in names:
            path = self.paths[name] = f"{folder}/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                fetch_file(self._ask, self._ids[name], file.write)

    def put_paths_in(self, result: Any) -> Any:
        """Each text that is the path of one of the files becomes that file's path here."""
        paths, names = {}, {}
        for name, path in self.paths.items():
            folder = self._folders.get(name)
            for each in layout.EMPTY_AT_START if folder is None else [folder]:
                paths[f"{each}/{name}"] = path
            if folder not in _TEMPORARY:
                paths[f"./{name}"] = path
                if "/" in name or "." in name:  # a plain word may be there by chance
                    names[name] = path
        return _replaced(result, paths | names, paths) if paths else result


def _replaced(value: Any, texts: dict[str, str], keys: dict[str, str]) -> Any:
    if isinstance(value, str):
        return texts.get(value, value)
    if isinstance(value, list):
        return [_replaced(item, texts, keys) for item in value]
    if isinstance(value, dict):
        new_keys = [keys.get(key, key) for key in value]
        are_distinct = len(set(new_keys)) == len(value)  # two may name one file
        items = (_replaced(item, texts, keys) for item in value.values())
        return dict(zip(new_keys if are_distinct else value, items, strict=True))
    return value


def _in_scratch(path: str) -> bool:
    """Opening or making anything else could count as the code's attempt to leave the jail."""
    return f"{os.path.realpath(path)}/".startswith(tuple(f"{each}/" for each in layout.SCRATCH))


def _new_folder(tool: str) -> str:
    stem = f"{os.getcwd() if _in_scratch('.') else layout.WORK}/{tool}"
    numbers = _numbers.setdefault(stem, count(1))
    while True:
        # Looking first is quicker, since the warden judges each `mkdir`.
        if not os.path.lexists(folder := f"{stem}-{next(numbers)}"):
            with suppress(FileExistsError):
                os.mkdir(folder)
                _made_by[folder] = tool
                return folder
