"""Files on their way to and from an inner call. Each request carries one chunk.

"inner": "offer" has "name" and "digest". It gets the "file" if the service has it already. If not,
each "inner": "put" has a chunk, and an empty one ends it and gets the "file".
"inner": "get" has "file", and gets the next chunk, which is empty at the end.
"""

import hashlib
import os
from _thread import allocate_lock
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from toolcell_jail import layout, protocol

Ask = Callable[[protocol.Head, bytes], tuple[dict[str, Any], bytes]]

_TEMPORARY = ("/tmp", *layout.HOMES)

_one_at_a_time = allocate_lock()
_numbers: dict[str, Iterator[int]] = {}  # for new folders, by the rest of their paths


def send_file(ask: Ask, path: str) -> str | None:
    """The file's id, or None if the text names no file here."""
    if not (os.path.isfile(path) and _in_scratch(path)):
        return None
    with open(path, "rb") as file:
        digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        offer: protocol.Head = {"inner": "offer", "name": os.path.basename(path), "digest": digest}
        file.seek(0)
        with _one_at_a_time:
            response = ask(offer, b"")[0]
            while "file" not in response:
                response = ask({"inner": "put"}, file.read(protocol.CHUNK_SIZE))[0]
    return str(response["file"])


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
        # Where the tool had each.
        self._folders = dict.fromkeys(self._ids, layout.WORK) | response.get("folders", {})
        self.paths: dict[str, str] = {}  # here, by name

    def fetch(self, mentioned_in: str | None) -> None:
        """A temporary file is fetched only if that text mentions it or its folder, or is None."""
        wanted = [
            name
            for name, folder in self._folders.items()
            if mentioned_in is None
            or folder not in _TEMPORARY
            or folder in mentioned_in
            or os.path.basename(name) in mentioned_in
        ]
        folder = _new_folder(self._tool) if wanted else ""
        for name in wanted:
            path = self.paths[name] = f"{folder}/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                fetch_file(self._ask, self._ids[name], file.write)

    def put_paths_in(self, result: Any) -> Any:
        """Each text that is the path of one of the files becomes that file's path here."""
        moved = {}
        for name, path in self.paths.items():
            moved[f"{self._folders[name]}/{name}"] = moved[f"./{name}"] = path
            if "/" in name or os.path.splitext(name)[1]:  # a plain word may be there by chance
                moved[name] = path
        return _replaced(result, moved) if moved else result


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, str):
        return texts.get(value, value)
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    if isinstance(value, dict):
        items = {texts.get(key, key): _replaced(item, texts) for key, item in value.items()}
        # Two keys may name one file, and neither may be lost.
        return items if len(items) == len(value) else value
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
                return folder
