"""The files that one inner call wrote, and where its caller finds them.

What it changed at a path that it was given goes back to that path, as with a plain function. The
rest get a new folder, so that none replaces another call's, or one of the code's.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest.inner.files import Ask, SentPath, fetch_file, in_scratch, made_by
from toolcell_jail.guest.inner.putting_back import Changes, put_back

_TEMPORARY = ("/tmp", *layout.HOMES)

_numbers: dict[str, Iterator[int]] = {}  # for new folders, by the rest of their paths


class ReturnedFiles:
    """A path "there" is as the tool saw it, and one "here" is as its caller does."""

    def __init__(self, ask: Ask, tool: str, response: dict[str, Any], result: str) -> None:
        """`result` is its JSON."""
        self._ask, self._tool, self._response, self._result = ask, tool, response, result
        self._ids: dict[str, str] = response.get("files", {})
        folders = response.get("folders", {})
        self._folders: dict[str, str] = {name: folders.get(name, layout.WORK) for name in self._ids}
        self._folder = ""  # the new one
        self._given: dict[str, str] = {}  # here, by the path there
        self.paths: dict[str, str] = {}  # here, by name
        self.notices: dict[str, str] = {}  # of what a plain function would have done otherwise

    def fetch(self, sent: list[SentPath], every_file: bool) -> None:
        """Otherwise, a temporary file is left out unless something leads to it."""
        there = {name: f"{folder}/{name}" for name, folder in self._folders.items()}
        places, removed = self._response.get("inputs", {}), self._response.get("removed", ())
        changes = [
            Changes(each, place, there, removed)
            for each in sent
            for place in places.get(each.text, [None])
        ]
        for name, folder in self._folders.items():
            is_wanted = every_file or removed or any(name in each.written for each in changes)
            if is_wanted or folder not in _TEMPORARY or self._mentions(folder, name):
                path = self.paths[name] = f"{self._new_folder()}/{name}"
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    fetch_file(self._ask, self._ids[name], file.write)
        self._put_back(changes)

    def put_paths_in(self, result: Any) -> Any:
        """Each text that is the path there of a file or directory becomes its path here."""
        root, paths, names = self._response.get("root", ""), {}, dict[str, str]()
        for name, path in self._with_directories().items():
            folder = self._folders[name]
            paths[f"{root}{folder}/{name}"] = path
            if folder in _TEMPORARY or not path.startswith(f"{self._folder}/"):
                continue
            paths[f"./{name}"] = path
            # A name may be there by chance, above all a plain word, or a directory's.
            if name in self._ids:
                names |= {name: path} if "/" in name or "." in name else {}
            elif self._response.get("gives_paths"):
                names[name] = path
            elif protocol.to_json(name) in self._result:
                self.notices[name] = f"if {name!r} in its result is a directory, that is at {path}."
        here = partial(self._here, root)
        return _replaced(result, partial(here, paths | names), partial(here, paths))

    def _here(self, root: str, known: dict[str, str], text: str) -> str:
        if text in known or not text.startswith(f"{root}{layout.INPUTS}/"):
            return known.get(text, text)
        top = there = text.removeprefix(root)
        while top not in self._given and top.startswith(layout.INPUTS):
            top = os.path.dirname(top)
        return self._given[top].rstrip("/") + there[len(top) :] if top in self._given else text

    def _mentions(self, folder: str, name: str) -> bool:
        quoted = protocol.to_json(os.path.basename(name))[1:-1]
        return folder in self._result or quoted in self._result

    def _with_directories(self) -> dict[str, str]:
        """Less those within an input, which `_here` finds."""
        found = dict(self.paths)
        for name, path in self.paths.items():
            folder = self._folders[name]
            if (there := f"{folder}/{name}") != self._here("", {}, there):
                continue
            while name := os.path.dirname(name):
                found.setdefault(name, path := os.path.dirname(path))
                self._folders.setdefault(name, folder)
        return found

    def _put_back(self, changes: list[Changes]) -> None:
        for each in changes:
            if not each.sent.is_directory:
                self._given |= each.known
            self._given[each.top] = each.sent.text
        if not (changes := [each for each in changes if each.written or each.removed]):
            return
        why = "a tool by another author gets only a copy"
        if self._response.get("writes_back") and not (why := put_back(changes, self.paths)):
            for name, path in {k: v for each in changes for k, v in each.written.items()}.items():
                self._discard(self.paths[name])
                self.paths[name] = path
            return
        for each in changes:
            text, copy = each.sent.text, next((self.paths[name] for name in each.written), None)
            if each.sent.is_directory and each.top in self._result:
                # Or the next tool would be given the directory as it was.
                copy = self._given[each.top] = self._whole_copy(each)
            self.notices[text] = f"{text} is unchanged, since {why}."
            self.notices[text] += f" It wrote {copy} instead." if copy else ""

    def _whole_copy(self, changes: Changes) -> str:
        text, stem = changes.sent.text, f"{self._new_folder()}{changes.top}"
        sources = {
            path: path for path in changes.sent.files.values() if path not in changes.removed
        }
        sources |= {path: self.paths[name] for name, path in changes.written.items()}
        os.makedirs(stem, exist_ok=True)
        for path, source in sources.items():
            os.makedirs(
                os.path.dirname(copy := f"{stem}/{os.path.relpath(path, text)}"), exist_ok=True
            )
            with suppress(FileNotFoundError, shutil.SameFileError):
                shutil.copyfile(source, copy)
        return stem

    def _discard(self, copy: str) -> None:
        os.remove(copy)
        with suppress(OSError):  # it holds other files
            while copy != self._folder:
                os.rmdir(copy := os.path.dirname(copy))

    def _new_folder(self) -> str:
        while not self._folder:
            stem = f"{os.getcwd() if in_scratch('.') else layout.WORK}/{self._tool}"
            folder = f"{stem}-{next(_numbers.setdefault(stem, count(1)))}"
            # Looking first is quicker, since the warden judges each `mkdir`.
            if not os.path.lexists(folder):
                with suppress(FileExistsError):
                    os.mkdir(folder)
                    self._folder, made_by[folder] = folder, self._tool
        return self._folder


def _replaced(value: Any, text: Callable[[str], str], key: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list):
        return [_replaced(item, text, key) for item in value]
    if isinstance(value, dict):
        new_keys = list(map(key, value))
        are_distinct = len(set(new_keys)) == len(value)  # two may name one file
        items = (_replaced(item, text, key) for item in value.values())
        return dict(zip(new_keys if are_distinct else value, items, strict=True))
    return value
