"""The files that one inner call wrote, and where its caller finds them.

What it changed at a path that it was given goes back to that path, as with a plain function. The
rest get a new folder, so that none replaces another call's, or one of the code's.
"""

import os
import shutil
from _thread import allocate_lock
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest.inner.files import (
    LOGS,
    Ask,
    SentPath,
    fetch_file,
    in_scratch,
    made_by,
    rewrites,
)

_TEMPORARY = ("/tmp", *layout.HOMES)
_MOST_DESCRIPTORS = 1024

_putting_back = allocate_lock()
_numbers: dict[str, Iterator[int]] = {}  # for new folders, by the rest of their paths


class ReturnedFiles:
    """A path "there" is as the tool saw it, and one "here" is as its caller does."""

    def __init__(self, ask: Ask, tool: str, response: dict[str, Any]) -> None:
        self._ask, self._tool, self._response = ask, tool, response
        self._ids: dict[str, str] = response.get("files", {})
        folders = response.get("folders", {})
        self._folders: dict[str, str] = {name: folders.get(name, layout.WORK) for name in self._ids}
        self._folder = ""  # the new one
        self._given: dict[str, str] = {}  # here, by the path there
        self.paths: dict[str, str] = {}  # here, by name
        self.notices: list[str] = []  # of what a plain function would have done otherwise

    def fetch(self, sent: list[SentPath], result: str | None) -> None:
        """All but the temporary ones that the result's JSON does not mention. With None, all."""
        changes = [self._changes_to(each) for each in sent]
        names = [
            name
            for name, folder in self._folders.items()
            if result is None
            or folder not in _TEMPORARY
            or folder in result
            or protocol.to_json(os.path.basename(name))[1:-1] in result
            or any(name in written for written, _ in changes)
        ]
        self._folder = _new_folder(self._tool) if names else ""
        for name in names:
            path = self.paths[name] = f"{self._folder}/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                fetch_file(self._ask, self._ids[name], file.write)
        for each, (written, removed) in zip(sent, changes, strict=True):
            if written or removed:
                self._put_back(each, written, removed)

    def put_paths_in(self, result: Any) -> Any:
        """Each text that is the path there of a file or directory becomes its path here."""
        root, paths, names = self._response.get("root", ""), {}, {}
        for name, path in self._with_directories().items():
            paths[f"{root}{self._folders[name]}/{name}"] = path
            if self._folders[name] not in _TEMPORARY:
                paths[f"./{name}"] = path
                if "/" in name or "." in name:  # a plain word may be there by chance
                    names[name] = path
                elif result == name and name not in self._ids:
                    return path
        paths = {root + there: here for there, here in self._given.items()} | paths
        return _replaced(result, paths | names, paths) if paths else result

    def _with_directories(self) -> dict[str, str]:
        found = dict(self.paths)
        for name, path in self.paths.items():
            folder = self._folders[name]
            while (name := os.path.dirname(name)) and f"{folder}/{name}" not in self._given:
                found.setdefault(name, path := os.path.dirname(path))
                self._folders.setdefault(name, folder)
        return found

    def _changes_to(self, sent: SentPath) -> tuple[dict[str, str], list[str]]:
        """Where each file that the tool wrote at this path belongs, and those that it removed."""
        if place := self._response.get("inputs", {}).get(sent.text):
            top = f"{place}/{sent.name}"
            known = {f"{place}/{relative}": path for relative, path in sent.files.items()}
            self._given |= known
            for there in known:
                while (there := os.path.dirname(there)).startswith(f"{top}/"):
                    self._given[there] = os.path.join(sent.text, there[len(top) + 1 :])
            self._given[top] = sent.text
        else:  # the tool got only the text
            top, known = os.path.normpath(os.path.join(layout.WORK, sent.text)), {}
        written = {}
        for name, folder in self._folders.items():
            if (there := f"{folder}/{name}") == top or there in known:
                written[name] = known.get(there, sent.text)
            elif there.startswith(f"{top}/"):
                written[name] = os.path.join(sent.text, there[len(top) + 1 :])
        return written, [known[e] for e in self._response.get("removed", ()) if e in known]

    def _put_back(self, sent: SentPath, written: dict[str, str], removed: list[str]) -> None:
        """All of the changes to one path, or none."""
        with _putting_back:
            if why := self._why_not(sent, written, removed):
                copies = "".join(
                    f" It wrote {self.paths[name]} instead." for name in [*written][:1]
                )
                self.notices.append(f"{sent.text} is unchanged, since {why}.{copies}")
                return
            for path in (*removed, *written.values()):
                rewrites[os.path.realpath(path)] += 1
            for path in removed:
                os.remove(path)
            for name, path in written.items():
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                shutil.copyfile(self.paths[name], path)
                self._discard(self.paths[name])
                self.paths[name] = path

    def _why_not(self, sent: SentPath, written: dict[str, str], removed: list[str]) -> str | None:
        paths = [*written.values(), *removed]
        if not self._response.get("writes_back"):
            return "another agent's tool gets only a copy"
        if not all(map(in_scratch, paths)):
            return "your code cannot write there"
        if not all(map(sent.is_as_it_was, paths)) or any(map(_is_blocked, paths)):
            return "something else has changed it meanwhile"
        if any(f"{name}{log}" in self._ids.keys() - written for name in written for log in LOGS):
            return "the tool left the database open"
        has_log = any(os.path.exists(f"{path}-wal") for path in paths)
        return "your code has it open" if has_log or _any_is_open(paths) else None

    def _discard(self, copy: str) -> None:
        os.remove(copy)
        with suppress(OSError):  # it holds other files
            while copy != self._folder:
                os.rmdir(copy := os.path.dirname(copy))


def _is_blocked(path: str) -> bool:
    """Whether a file stands where the path needs a directory."""
    while path and not os.path.lexists(path := os.path.dirname(path)):
        pass
    return bool(path) and not os.path.isdir(path)


def _any_is_open(paths: Collection[str]) -> bool:
    """A database would go on from what it has cached, and ruin the new contents."""
    files = {(each.st_dev, each.st_ino) for each in map(os.stat, filter(os.path.exists, paths))}
    for descriptor in range(_MOST_DESCRIPTORS) if files else ():
        with suppress(OSError):
            if ((status := os.fstat(descriptor)).st_dev, status.st_ino) in files:
                return True
    return False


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


def _new_folder(tool: str) -> str:
    stem = f"{os.getcwd() if in_scratch('.') else layout.WORK}/{tool}"
    numbers = _numbers.setdefault(stem, count(1))
    while True:
        # Looking first is quicker, since the warden judges each `mkdir`.
        if not os.path.lexists(folder := f"{stem}-{next(numbers)}"):
            with suppress(FileExistsError):
                os.mkdir(folder)
                made_by[folder] = tool
                return folder
