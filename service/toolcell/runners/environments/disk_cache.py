"""A folder of things that can be made again, shared between threads and processes.

An entry named KEY is the file or folder KEY, and whatever else is named KEY.*. Its note, KEY.use,
has a shared lock while anyone uses the entry, and is touched when they stop. The kernel drops a
lock when its holder dies, so a crash leaves nothing held.
"""

import fcntl
import os
import shutil
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from toolcell.store.sqlite import reserve_on


class Note(msgspec.Struct):
    size: int  # in bytes, without the files that it shares with its parts
    parts: Sequence[str] = ()  # the keys of the entries that it has hard links into


class Lease:
    """Keeps an entry from being pruned, for as long as anything refers to this object."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._note = _lock_note(path, fcntl.LOCK_SH)
        weakref.finalize(self, _release, self._note)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait until nobody else is making the entry."""
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def draft(self, parts: Sequence[str] = ()) -> Iterator[Path]:
        """A folder that becomes the entry, whole, if the block ends well. Use it when `writing`."""
        draft = self.path.with_suffix(".draft")
        _delete(draft)  # left by a process that was killed
        try:
            draft.mkdir()
            yield draft
            note = Note(size_of(draft, shared=not parts), parts)
            self.path.with_suffix(".use").write_bytes(msgspec.json.encode(note))
            os.sync()  # or a power cut could leave the name over empty files
            draft.rename(self.path)
        finally:
            _delete(draft)

    @property
    def size(self) -> int:
        return _read_note(self.path).size


def prune(root: Path, most_bytes: int, unused_seconds: float) -> None:
    """Remove what has long been unused, then the least recently used until the rest fits."""
    changed_at = _change_times(root)
    notes = {key: _read_note(root / key) for key in changed_at}
    used_at = dict(changed_at)
    for key, note in notes.items():
        for part in note.parts:
            used_at[part] = max(used_at.get(part, 0), changed_at[key])
    total = sum(note.size for note in notes.values())
    # A part comes after all that link to it: until they are gone, removing it frees nothing.
    for key in sorted(notes, key=lambda key: (used_at[key], not notes[key].parts)):
        if total <= most_bytes and used_at[key] > time.time() - unused_seconds:
            break
        linked = any(key in note.parts for note in notes.values())
        if not linked and _remove_unless_used(root / key):
            total -= notes.pop(key).size


def has_room(folder: Path, size: int = 0) -> bool:
    """Twice the record's reserve must stay free, since a build is only looked at now and then."""
    disk = shutil.disk_usage(folder)
    return disk.free - size >= 2 * reserve_on(disk.total)


def size_of(path: Path, *, shared: bool = True) -> int:
    """The disk space that a file or folder takes, with or without files that have other links."""
    total = path.stat().st_blocks * 512 if path.exists() else 0
    for parent, folders, files in os.walk(path):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                facts = os.lstat(os.path.join(parent, name))
                if shared or facts.st_nlink == 1 or name in folders:
                    total += facts.st_blocks * 512
    return total


def _change_times(root: Path) -> dict[str, float]:
    """When any file of each entry last changed, by key."""
    changed_at: dict[str, float] = {}
    for path in root.glob("[!.]*"):
        key = path.name.partition(".")[0]
        with suppress(FileNotFoundError):
            changed_at[key] = max(changed_at.get(key, 0), path.stat().st_mtime)
    return changed_at


def _read_note(path: Path) -> Note:
    try:
        return msgspec.json.decode(path.with_suffix(".use").read_bytes(), type=Note)
    except (FileNotFoundError, msgspec.DecodeError):  # it is unfinished, or it keeps changing
        return Note(size_of(path) + size_of(path.with_suffix(".draft")))


def _remove_unless_used(path: Path) -> bool:
    try:
        note = _lock_note(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    try:
        draft = path.with_suffix(".draft")
        _delete(draft)
        with suppress(FileNotFoundError):
            path.rename(draft)  # so that a crash cannot leave half an entry under its name
        for each in sorted(path.parent.glob(f"{path.name}.*"), key=lambda p: p.suffix == ".use"):
            _delete(each)
    finally:
        os.close(note)
    return True


def _lock_note(path: Path, how: int) -> int:
    while True:
        note = os.open(path.with_suffix(".use"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(note, how)
        except OSError:
            os.close(note)
            raise
        if os.fstat(note).st_nlink:
            return note
        os.close(note)  # it was pruned while we waited


def _release(note: int) -> None:
    with suppress(OSError):
        os.utime(note, ns=(time.time_ns(),) * 2)  # the kernel's own stamps are too coarse to order
    os.close(note)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
