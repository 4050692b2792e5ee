"""Making, at a path that code passed to an inner call, the changes that the tool made there."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress

from toolcell_jail import layout
from toolcell_jail.guest.inner.files import LOGS, SentPath, in_scratch, rewrites, touching
from toolcell_jail.outputs import SQLITE_HEADER

_MOST_DESCRIPTORS = 1024


class Changes:
    def __init__(
        self,
        sent: SentPath,
        place: str | None,
        outputs: Mapping[str, str],
        removed: Collection[str],
    ) -> None:
        """The tool's copy was in the folder `place`. With None, it got only the text.

        `outputs`, by name, and `removed` are paths as the tool saw them.
        """
        self.sent, self._outputs = sent, outputs
        plain = os.path.normpath(os.path.join(layout.WORK, sent.text))
        self.top = top = f"{place}/{sent.name}" if place else plain
        self.known = known = {f"{place}/{relative}": path for relative, path in sent.files.items()}
        self.removed = [known[each] for each in removed if each in known]
        self.written: dict[str, str] = {}  # where each output belongs
        for name, there in outputs.items():
            if there == top or there in known:
                self.written[name] = known.get(there, sent.text)
            elif there.startswith(f"{top}/"):
                self.written[name] = os.path.join(sent.text, there[len(top) + 1 :])
            elif top in removed and there.startswith(f"{place}/"):  # it was renamed
                self.written[name] = os.path.join(
                    os.path.dirname(sent.text), there[len(f"{place}/") :]
                )

    def obstacle(self) -> str:
        paths = [*self.written.values(), *self.removed]
        if not all(map(_is_writable, paths)):
            return "your code could not make the same change"
        if other := next((each for each in paths if not self.sent.is_as_it_was(each)), None):
            return f"something else has made or changed {other}"
        left_out = self._outputs.keys() - self.written.keys()
        if any(name + log in left_out for name in self.written for log in LOGS):
            return "the tool left a database open"
        return "your code has the database open" if any(map(_is_an_open_database, paths)) else ""


def put_back(changes: list[Changes], copies: Mapping[str, str]) -> str:
    """All of one call's, from these files by name. Or else none, and it says why."""
    written = {name: os.path.realpath(path) for e in changes for name, path in e.written.items()}
    removed = {path for each in changes for path in each.removed}
    if len(set(written.values())) < len(written):
        return "the tool changed one file through two parameters"
    with touching:
        if why := next(filter(None, map(Changes.obstacle, changes)), ""):
            return why
        for name, path in written.items():
            rewrites[path] += 1
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copyfile(copies[name], path)  # in place, for code that has it open
        for path in removed:
            if os.path.realpath(path) not in written.values() and os.path.lexists(path):
                os.remove(path)
    return ""


def _is_writable(path: str) -> bool:
    nearest = os.path.abspath(path)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    is_blocked = nearest != os.path.abspath(path) and not os.path.isdir(nearest)
    return in_scratch(path) and not is_blocked and os.access(nearest, os.W_OK)


def _is_an_open_database(path: str) -> bool:
    """It would go on from what it has cached, and ruin the new contents."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start, wanted = file.read(len(SQLITE_HEADER)), os.fstat(file.fileno())
    if start != SQLITE_HEADER and b"DUCK" not in start:
        return False
    for descriptor in range(_MOST_DESCRIPTORS):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), wanted):
                return True
    return False
