"""A DataFrame or Series as an Arrow table. Its index comes first, and its notes are metadata."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa

from toolcell_jail.guest.datasets import arrow_files
from toolcell_jail.guest.datasets.cells import tagged, untagged
from toolcell_jail.guest.datasets.kinds import OBJECT_SIZE, BadFile, Budget, CannotStore
from toolcell_jail.guest.datasets.pandas_columns import TEXT, as_index, from_arrow, to_arrow

_NOTES = b"toolcell"
_RESTORED = ("nullable", "string", "period", "interval")  # forms whose dtype pandas must be told


def to_table(value: Any, index_only: bool = False) -> Any:
    index, notes = value.index, dict[str, Any]()
    if isinstance(value, pd.Series):
        columns = [("value" if value.name is None else value.name, value)]
        notes["name"] = tagged(value.name)
    else:
        columns, labels = list(value.items()), value.columns
        if not (index_only or _is_plain_text(labels, index)):
            as_table = to_table(pd.DataFrame(index=labels), index_only=True)
            notes["labels"] = arrow_files.to_text(as_table)
    notes["index_names"] = tagged(list(index.names))
    levels = []
    if isinstance(index, pd.RangeIndex):
        notes["range"] = [index.start, index.stop, index.step]
    else:
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        notes["multi"] = isinstance(index, pd.MultiIndex)
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            notes["freq"] = index.freqstr
    columns[:0] = [(_level_name(n, level.name), level) for n, level in enumerate(levels)]
    arrays: dict[str, Any] = {}
    notes["columns"] = []
    for label, column in columns:
        try:
            array, note = to_arrow(column)
        except CannotStore as error:
            raise CannotStore(f"the column {str(label)[:80]!r} {error}") from None
        name = str(label)
        while name in arrays:
            name += "_"
        arrays[name] = array
        notes["columns"].append(note)
    dtypes = dict(zip(arrays, (column.dtype for _, column in columns), strict=True))
    metadata = {_NOTES: json.dumps(notes), b"pandas": _for_pandas(dtypes, notes, index.names)}
    return pa.Table.from_arrays(list(arrays.values()), list(arrays), metadata=metadata)


def from_table(table: Any, kind: str, budget: Budget, nested: bool = False) -> Any:
    text = table.schema.metadata[_NOTES]
    budget.spend(30 * len(text))
    notes = json.loads(text)
    pairs = zip(table.columns, notes["columns"], strict=True)
    columns = [from_arrow(array, note, budget) for array, note in pairs]
    names = untagged(notes["index_names"])
    if "range" in notes:
        index, levels = pd.RangeIndex(*notes["range"], name=names[0]), 0
        budget.spend(len(index) * (OBJECT_SIZE if budget.as_objects else 1))
    else:
        levels = len(names)
        index = _index([as_index(each) for each in columns[:levels]], names, notes)
    # As Series, or pandas would infer a dtype for a column of objects.
    series = [pd.Series(each, index, each.dtype, copy=False) for each in columns[levels:]]
    if kind == "Series":
        (only,) = series
        only.name = untagged(notes["name"])
        return only
    frame = pd.DataFrame(dict(enumerate(series)), index=index, copy=False)
    if "labels" in notes and not nested:
        labels = arrow_files.from_text(notes["labels"], budget)
        frame.columns = from_table(labels, kind, budget, nested=True).index
    elif not nested:
        frame.columns = pd.Index(table.column_names[levels:], dtype=TEXT)
    return frame


def _index(levels: list[Any], names: list[Any], notes: dict[str, Any]) -> Any:
    if notes["multi"]:
        return pd.MultiIndex.from_arrays(levels, names=names)
    if len(levels) != 1:
        raise BadFile("its index has no single level")
    index = levels[0]
    index.name = names[0]
    if freq := notes.get("freq"):
        try:
            index.freq = str(freq)
        except ValueError:  # one with its own holidays, which its name does not give
            return index
    return index


def _is_plain_text(labels: Any, index: Any) -> bool:
    """Whether the names of the table's columns give the labels back."""
    if labels.dtype != TEXT or labels.names != [None]:
        return False
    names = [*labels.tolist(), *(_level_name(*each) for each in enumerate(index.names))]
    return all(type(name) is str for name in names) and len(set(names)) == len(names)


def _level_name(number: int, name: Any) -> str:
    return f"__index_level_{number}__" if name is None else str(name)


def _for_pandas(dtypes: dict[str, Any], notes: dict[str, Any], index_names: Any) -> str:
    """So that `pd.read_feather` restores a download's index and dtypes. Never read here."""
    columns = []
    for (name, dtype), note in zip(dtypes.items(), notes["columns"], strict=True):
        restored = str(dtype) if note[0] in _RESTORED else "object"
        types = {"pandas_type": "object", "numpy_type": restored, "metadata": None}
        columns.append({"name": name, "field_name": name, **types})
    index: list[Any] = list(dtypes)[: len(index_names)]
    if "range" in notes:
        bounds = dict(zip(("start", "stop", "step"), notes["range"], strict=True))
        label = None if index_names[0] is None else str(index_names[0])
        index = [{"kind": "range", "name": label, **bounds}]
    return json.dumps({"index_columns": index, "column_indexes": [], "columns": columns})
