"""A pandas column of Python objects as an Arrow array and a note, from which it comes back exactly.

It gets Arrow's own type where that loses nothing, so that a download reads as it should. Otherwise
each cell becomes a JSON text.
"""

import datetime
import json
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from toolcell_jail.guest.datasets.arrow_files import MISFITS, whole
from toolcell_jail.guest.datasets.cells import tagged, untagged
from toolcell_jail.guest.datasets.kinds import OBJECT_SIZE, BadFile, Budget

Note = list[Any]  # the name of a form, and what that form needs

FORMS = ("object", "decimal", "nested", "arrays", "mixed")
PARSED_JSON = 30  # bytes of objects for each byte of text, at worst
_SCALARS = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    datetime.date: pa.date32(),
}
_GAPS = (None, np.nan, pd.NA, pd.NaT, np.float64("nan"))
_GAP_DIGITS = {type(gap): str(digit) for digit, gap in enumerate(_GAPS)}
TEXT_WITH_NAN = ["object", _GAP_DIGITS[float]]
_LEAVES = {*_SCALARS, type(None), Decimal, datetime.time, datetime.datetime, datetime.timedelta}
_SAMPLE, _MAX_FIELDS, _MAX_DEPTH = 200, 100, 8


def to_arrow(values: Any) -> tuple[Any, Note]:
    """The note has a digit for the kind of each gap, or one digit for all."""
    with suppress(*MISFITS, KeyError):  # the last for a gap of an unusual kind
        gaps = pd.isna(values)
        digits = "".join(map(_GAP_DIGITS.__getitem__, map(type, values[gaps])))
        if typed := _typed(values, gaps):
            return typed[0], [typed[1], digits if len(set(digits)) > 1 else digits[:1]]
    texts = [json.dumps(tagged(cell)) for cell in values]
    return pa.array(texts, pa.large_string()), ["mixed", ""]


def from_arrow(array: Any, note: Note, budget: Budget) -> Any:
    form, digits = note
    budget.spend(len(array) * OBJECT_SIZE + array.nbytes * (PARSED_JSON if form == "mixed" else 4))
    if pa.types.is_dictionary(array.type):
        raise BadFile("a column of objects has an unusual type")
    if form == "mixed":
        return _array_of(untagged(json.loads(text)) for text in array.to_pylist())
    cells = _scalars(array, form) if form in ("object", "decimal") else _cells(array, form)
    if array.null_count:
        kinds = np.frombuffer(digits.encode(), np.uint8) - ord("0")
        cells[array.is_null().to_numpy(zero_copy_only=False)] = _array_of(_GAPS)[kinds]
    return cells


def _typed(values: Any, gaps: Any) -> tuple[Any, str] | None:
    cells = values[~gaps]
    kinds = set(map(type, cells)) or {str}
    if len(kinds) > 1:
        return None
    if (kind := kinds.pop()) is Decimal:
        return _from_decimals(values, gaps), "decimal"
    if kind in _SCALARS:
        return pa.array(values, _SCALARS[kind], mask=gaps), "object"
    sample, form = cells[:: 1 + len(cells) // _SAMPLE], "arrays" if kind is np.ndarray else "nested"
    if not _is_simple(sample.tolist(), set()):
        return None
    array = whole(pa.array(values, pa.infer_type(sample), mask=gaps))
    return (array, form) if all(map(_is_same, cells, _cells(array, form)[~gaps])) else None


def _is_simple(cell: Any, keys: set[Any], depth: int = 0) -> bool:
    """Whether its Arrow type would be small, and mean the same to any version of pyarrow."""
    if depth > _MAX_DEPTH:  # as in a cycle, which would crash pyarrow
        return False
    if type(cell) is dict:
        keys.update((depth, key) for key in cell)
        if len(keys) > _MAX_FIELDS or any(type(key) is not str or ":" in key for key in cell):
            return False
        cell = list(cell.values())
    if type(cell) is np.ndarray and not cell.dtype.hasobject:
        return cell.dtype.kind in "biufmM"
    if type(cell) in (list, np.ndarray):
        return all(_is_simple(item, keys, depth + 1) for item in cell)
    return type(cell) in _LEAVES and getattr(cell, "tzinfo", None) is None


def _is_same(cell: Any, other: Any) -> bool:
    if type(cell) is not np.ndarray or type(other) is not np.ndarray:
        return repr(cell) == repr(other)  # which tells 1 from 1.0, and a tuple from a list
    if (cell.dtype, cell.shape) != (other.dtype, other.shape):
        return False
    if cell.dtype.hasobject:
        return all(map(_is_same, cell, other))
    return bool(cell.tobytes() == other.tobytes())


def _from_decimals(values: Any, gaps: Any) -> Any:
    """Arrow's decimals have one scale. Where that would add or drop a digit, they stay text."""
    texts = pa.array(list(map(str, values)), pa.string(), mask=gaps)
    scale = len(str(values[gaps.argmin()]).partition(".")[2])
    try:
        numbers = texts.cast(pa.decimal128(38, scale))
    except ValueError:
        return texts
    return numbers if numbers.cast(pa.string()).equals(texts) else texts


def _scalars(array: Any, form: str) -> Any:
    if form == "decimal":
        array = array.cast(pa.string())
    if array.type not in (*_SCALARS.values(), pa.string()):
        raise BadFile("a column of objects has an unusual type")
    # None of these can change, so equal cells can share one object.
    encoded = array.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    choices = chain(map(Decimal, distinct) if form == "decimal" else distinct, [None])
    return _array_of(choices)[encoded.indices.fill_null(len(distinct)).to_numpy()]


def _cells(array: Any, form: str) -> Any:
    if form == "nested":
        return _array_of(array.to_pylist())
    rows = array.to_numpy(zero_copy_only=False)
    return _array_of(row if row is None else row.copy() for row in rows)  # or they are read-only


def _array_of(cells: Any) -> Any:
    return np.fromiter(cells, object)
