"""The DataFrames, Series and arrays in a value, whose types JSON would lose.

The service never looks inside one: `guest/datasets` writes and reads them. They are listed in the
report of the call that returned the value, so they are hashed, counted and dropped with it.
"""

from typing import Any, Final

import msgspec

from toolcell import admission, jsontext
from toolcell.audit.writer import Entry
from toolcell_jail.protocol import DATASET_CLASSES

KEY: Final = "datasets"
_PREVIEW_FIELDS: Final = ("shape", "dtype", "dtypes", "head")
Path = tuple[str | int, ...]


class Dataset(msgspec.Struct, frozen=True, omit_defaults=True):
    path: Path  # in the value
    kind: str
    data: str = ""  # base64; or else it is in a file
    file_id: str = ""
    preview: dict[str, Any] | None = None

    @property
    def large(self) -> bool:
        """Whether the value has only a preview of it, and not its JSON."""
        return self.preview is not None

    @property
    def library(self) -> str:
        return DATASET_CLASSES[self.kind][0]

    @property
    def size(self) -> int:
        """What it takes outside a file."""
        return len(self.data) + len(jsontext.dumps(self.preview))

    @property
    def stand_in(self) -> Any:
        """What a schema is shown in place of a large one."""
        return {} if self.kind == "Series" else []

    def shown(self) -> dict[str, Any]:
        """What a reader sees of a large one."""
        said = {key: held for key, held in (self.preview or {}).items() if key in _PREVIEW_FIELDS}
        return {"by_reference": self.kind, **said} | (
            {"file_id": self.file_id} if self.file_id else {}
        )

    def for_guest(self) -> dict[str, Any]:
        return {"path": self.path, "kind": self.kind, "data": self.data, "preview": self.preview}

    def within(self, *path: str | int) -> "Dataset":
        return msgspec.structs.replace(self, path=(*path, *self.path))


class _Report(msgspec.Struct):
    datasets: list[Dataset] = []


def note_datasets(entry: Entry, datasets: list[Dataset]) -> None:
    """The detail, which outlives retention, names only their files."""
    report = jsontext.loads_stored(entry.report) if entry.report else {}
    entry.report = jsontext.dumps(report | {KEY: msgspec.to_builtins(datasets)})
    entry.detail[KEY] = [each.file_id for each in datasets if each.file_id]


def from_report(report: bytes) -> list[Dataset]:
    return msgspec.convert(admission.parse_stored(report), _Report).datasets


def place_of(root: Any, path: Path) -> tuple[Any, str | int] | None:
    """The list or dict that holds what is at a path, and its key there. None if nothing is."""
    holder = None
    for step in path:
        is_index = isinstance(root, list) and isinstance(step, int) and 0 <= step < len(root)
        if not (is_index or (isinstance(root, dict) and step in root)):
            return None
        holder, root = root, root[step]
    return (holder, path[-1]) if path else None
