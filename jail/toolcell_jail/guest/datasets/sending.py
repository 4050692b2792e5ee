"""The datasets that an encoder meets: each gets a typed copy, and a large one has no JSON."""

import io
import json
import os
import re
from binascii import b2a_base64
from contextlib import suppress
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest.datasets import formats
from toolcell_jail.guest.datasets.kinds import CannotStore, Plain, kind_of, preview
from toolcell_jail.guest.failures import Refusal, well_formed

Path = list[str | int]

_SAMPLE = 200  # rows
_MAX_PATH = 1000
_WORTH_SAMPLING = 1000  # a dataset is surely small if it would fit with this many bytes a cell


class Datasets:
    def __init__(self, folder: str, max_json: int) -> None:
        """Files go in `folder`. A dataset whose JSON would pass `max_json` goes by reference."""
        self._folder = folder
        self._json_left = max_json
        self._values_left = protocol.MAX_JSON_VALUES
        self._copies_left = protocol.MAX_COPIES
        self._inline_left = protocol.MAX_INLINE_DATASETS
        self._small: list[tuple[Path, Any]] = []  # their JSON is in the value
        self._large: list[tuple[Path, Any]] = []
        self.sent: list[dict[str, Any]] = []
        self.cause = ""  # why a large one could not go by reference

    def add(self, path: Path, value: Any, plain: Plain) -> Any:
        """The stand-in for a large dataset, or None if the encoder is to write it as JSON.

        Raises CannotStore for a large one that no file can hold.
        """
        if len(self._small) + len(self.sent) == protocol.MAX_DATASETS or not value.shape:
            return None
        if len(str(path)) > _MAX_PATH:
            return None
        if (count := least_json_values(value)) > self._values_left:
            return self.by_reference(path, value, plain)
        if (size := least_json_size(value, plain, self._json_left)) > self._json_left:
            return self.by_reference(path, value, plain)
        self._values_left -= count
        self._json_left -= size
        self._small.append((path, _snapshot(value)))
        return None

    def without_json(self, path: Path, plain: Plain) -> Any:
        """The stand-in for the dataset that was just added, which has no JSON form after all."""
        if not self._small or self._small[-1][0] != path:
            return None
        return self.by_reference(*self._small.pop(), plain)

    def shrink(self, whole: Any, plain: Plain) -> Any:
        """For JSON that has turned out too large: the same, with every dataset by reference."""
        root = [whole]
        small, self._small = self._small, []
        for path, value in small:
            with suppress(CannotStore):
                holder, key = place_of(root, [0, *path])
                holder[key] = self.by_reference(path, value, plain)
        return root[0]

    def finish(self) -> None:
        for path, value in self._small:
            with suppress(Exception):  # its JSON is all that the next tool gets
                self._send(path, self._store(value, as_copy=True))

    def discard(self) -> list[tuple[Path, Any]]:
        for each in self.sent:
            if name := each.pop("file", None):
                os.unlink(os.path.join(self._folder, name))
        return self._small + self._large

    def by_reference(self, path: Path, value: Any, plain: Plain, as_copy: bool = False) -> Any:
        try:
            stored = self._store(value, as_copy)
        except CannotStore as error:
            self.cause = str(error)
            raise
        self._large.append((path, value))
        if stored["kind"] == "polars.DataFrame":  # the preview is of what the next tool reads
            value = formats.storable(value)
        self._send(path, stored | {"preview": preview(value, plain)})
        return {} if stored["kind"] == "Series" else []

    def _send(self, path: Path, stored: dict[str, Any]) -> None:
        path = [well_formed(step) if isinstance(step, str) else step for step in path]
        self.sent.append({"path": path, **stored})

    def _store(self, value: Any, as_copy: bool) -> dict[str, Any]:
        """A copy ends up in the call's entry, and anything else in a file that the caller sees."""
        kind, stored = kind_of(type(value)), formats.storable(value)
        if as_copy and stored.nbytes < self._inline_left:
            formats.write(stored, buffer := io.BytesIO())
            if buffer.tell() <= self._inline_left:
                self._inline_left -= buffer.tell()
                return {"kind": kind, "data": b2a_base64(buffer.getvalue(), newline=False).decode()}
        if stored.nbytes > (room := self._room()):
            raise CannotStore(
                f"it takes {stored.nbytes >> 20} MB, and there is room for {room >> 20} MB"
            )
        suffix = "copy" if as_copy else "npy" if kind == "ndarray" else "arrow"
        name = f"dataset-{os.urandom(6).hex()}.{suffix}"
        path = os.path.join(self._folder, name)
        try:
            with open(path, "xb") as file:
                formats.write(stored, file)
                self._copies_left -= as_copy * file.tell()
            if as_copy and self._copies_left < 0:
                raise CannotStore("the copies are too large")
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(path)
            raise
        return {"kind": kind, "file": name}

    def _room(self) -> int:
        """In a cell, the limit on scratch space covers all folders together."""
        own = os.statvfs(self._folder)
        others = {*layout.EMPTY_AT_START} - {layout.SPILL} if self._folder == layout.SPILL else ()
        used = sum(
            (each.f_blocks - each.f_bfree) * each.f_frsize for each in map(os.statvfs, others)
        )
        return max(0, own.f_bavail * own.f_frsize - used - (2 << 20))


def place_of(root: Any, path: Path) -> tuple[Any, str | int]:
    """The list or dict that holds what is at a path, and its key there."""
    for step in path[:-1]:
        root = root[step]
    return root, path[-1]


def _snapshot(value: Any) -> Any:
    """A generator may change what it has yielded."""
    return value.copy() if hasattr(value, "copy") else value


def is_too_large(text: str, limit: int) -> bool:
    """Whether the service would refuse this JSON, for its size or for its count of values."""
    if len(text.encode(errors="replace")) > limit:
        return True
    if len(text) <= protocol.MAX_JSON_VALUES:
        return False
    marks = re.sub(r'"(?:[^"\\]++|\\.)*+"', "", text)
    return sum(map(marks.count, ",:[[{{")) > protocol.MAX_JSON_VALUES


def least_json_values(value: Any) -> int:
    kind = kind_of(type(value))
    if kind == "ndarray":
        return int(value.size)
    return 2 * len(value) * (1 if kind == "Series" else 1 + int(value.shape[1]))


def least_json_size(value: Any, plain: Plain, limit: int) -> int:
    """Errs low, so that what fits as JSON stays JSON. It looks at a sample of the rows only."""
    kind, rows = kind_of(type(value)), len(value)
    cells = value.size if kind in ("ndarray", "Series") else rows * value.shape[1]
    if cells * _WORTH_SAMPLING <= limit or 2 * cells > limit:
        return 2 * int(cells)
    rows = cells if kind == "ndarray" else rows
    try:
        sample = plain(_every(max(1, rows // _SAMPLE), value))
    except Refusal:  # as with infinity, which only a file can hold
        return 10 * int(cells)
    sizes = sorted(
        len(json.dumps(row, ensure_ascii=False, separators=(",", ":"))) for row in sample
    )
    # One long row in the sample says little about the others.
    mean = sum(sizes[: -(len(sizes) // 20) or None]) / len(sizes)
    return int(0.95 * rows * (mean + (len('"k":,') if kind == "Series" else 1)))


def _every(step: int, value: Any) -> Any:
    kind = kind_of(type(value))
    if kind == "DataFrame":
        numbered = type(value.index).__name__ == "RangeIndex"
        return value.iloc[::step].reset_index(drop=True) if numbered else value.iloc[::step]
    if kind == "Series":
        return value.iloc[::step].tolist()
    if kind == "pyarrow.Table":
        return value.take(list(range(0, len(value), step)))
    return value.flat[::step] if kind == "ndarray" else value[::step]
