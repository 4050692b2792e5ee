"""Which values are datasets, and their previews."""

import sys
from collections.abc import Callable
from typing import Any

from toolcell_jail.guest.failures import NoJsonForm, Refusal, well_formed
from toolcell_jail.protocol import DATASET_CLASSES

TABLES = ("DataFrame", "pyarrow.Table", "polars.DataFrame")
OBJECT_SIZE = 100  # about what a cell takes as a Python object
_ROWS, _COLUMNS, _TEXT = 5, 40, 60  # the most that a preview shows
_PREVIEW_CELLS = 100

Plain = Callable[[Any], Any]  # gives a value's JSON form


class CannotStore(Exception):
    """The dataset has no exact form as a file. The text says why, and what to do."""


class BadFile(ValueError):
    """The file is not one that an honest tool writes."""


class Budget:
    """The memory that reading may still take."""

    def __init__(self, size: int) -> None:
        self._size = self._left = size
        self.as_objects = False  # whether each cell that is read will also become a Python object

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise BadFile(f"it would take more than {self._size >> 20} MB of memory")


def kind_of(cls: type) -> str | None:
    for kind, (module, name) in DATASET_CLASSES.items():
        base = getattr(sys.modules.get(module), name, ())
        # A subclass of an array, such as a masked one, means more than its elements.
        if cls is base or (kind != "ndarray" and issubclass(cls, base)):
            return kind
    return None


def preview(value: Any, plain: Plain) -> dict[str, Any]:
    """Its shape, its dtypes and its first rows, in a few kilobytes at most."""
    kind, shape = kind_of(type(value)), list(value.shape)
    if kind == "ndarray":
        first = [_cell(item, plain) for item in value.flat[: 2 * _ROWS]]
        return {"shape": shape, "dtype": str(value.dtype)[:_TEXT], "head": first}
    if kind == "Series":
        value = value.iloc[:_ROWS].to_frame("value" if value.name is None else value.name)
    if kind in ("Series", "DataFrame"):
        columns = _pandas_columns(value.iloc[:_ROWS, :_COLUMNS])
    else:
        fields = zip(value.schema, value.slice(0, _ROWS).columns[:_COLUMNS], strict=False)
        columns = [(field.name, field.type, column.to_pylist()) for field, column in fields]
    dtypes: dict[str, str] = {}
    for label, dtype, _ in columns:
        name = _short(str(label))
        while name in dtypes:
            name += "_"
        dtypes[name] = _short(str(dtype))
    rows = zip(*(cells for _, _, cells in columns), strict=True)
    head = [dict(zip(dtypes, (_cell(cell, plain) for cell in row), strict=True)) for row in rows]
    return {"shape": shape, "dtypes": dtypes, "head": head[: _PREVIEW_CELLS // (len(dtypes) or 1)]}


def _pandas_columns(frame: Any) -> list[tuple[Any, Any, list[Any]]]:
    index, columns = frame.index, list(frame.items())
    if index.names != [None] or type(index).__name__ != "RangeIndex":
        levels = map(index.get_level_values, range(min(index.nlevels, _COLUMNS)))
        columns[:0] = [
            ("(index)" if level.name is None else f"{level.name} (index)", level)
            for level in levels
        ]
    return [(label, column.dtype, column.tolist()) for label, column in columns]


def _cell(value: Any, plain: Plain) -> Any:
    try:
        value = plain(value)
    except (Refusal, NoJsonForm):  # such as infinity
        value = str(value)
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1e30):
        return value
    return _short(str(value))


def _short(text: str) -> str:
    return well_formed(text if len(text) <= _TEXT else text[: _TEXT - 1] + "…")
