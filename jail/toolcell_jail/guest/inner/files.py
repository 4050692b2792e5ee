"""Files on their way to and from an inner call. Each request carries one chunk.

"inner": "offer" has "name" and "digest". It gets the "file" if the service has it already. If not,
each "inner": "put" has a chunk, and an empty one ends it and gets the "file".
"inner": "get" has "file", and gets the next chunk, which is empty at the end.
"""

import hashlib
import os
from _thread import allocate_lock
from collections.abc import Callable
from itertools import count
from typing import Any

from toolcell_jail import layout, protocol

Ask = Callable[[protocol.Head, bytes], tuple[dict[str, Any], bytes]]

_one_at_a_time = allocate_lock()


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


def fetch_files(ask: Ask, tool: str, ids: dict[str, str]) -> dict[str, str]:
    """Each call's files get a new folder, so that none replaces another, or one of the code's."""
    folder = _new_folder(f"{os.getcwd() if _in_scratch('.') else layout.WORK}/{tool}")
    paths = {name: f"{folder}/{name}" for name in ids}
    for name, path in paths.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            fetch_file(ask, ids[name], file.write)
    return paths


def with_paths(value: Any, paths: dict[str, str]) -> Any:
    """A result in which each text that names one of the call's files is that file's path here."""
    if isinstance(value, str):
        folder = next((f for f in layout.EMPTY_AT_START if value.startswith(f"{f}/")), ".")
        return paths.get(value.removeprefix(f"{folder}/"), value)
    if isinstance(value, list):
        return [with_paths(item, paths) for item in value]
    if isinstance(value, dict):
        return {key: with_paths(item, paths) for key, item in value.items()}
    return value


def _in_scratch(path: str) -> bool:
    """Opening or making anything else could count as the code's attempt to leave the jail."""
    return f"{os.path.realpath(path)}/".startswith(tuple(f"{each}/" for each in layout.SCRATCH))


def _new_folder(stem: str) -> str:
    numbers = count(1)
    while True:
        try:
            os.mkdir(folder := f"{stem}-{next(numbers)}")
        except FileExistsError:
            continue
        return folder
