"""A pandas column as an Arrow array and a note, from which it comes back exactly.

pyarrow's own conversion changes values (1 and 2.5 in one column become floats, a list becomes an
array), and builds whatever dtype a file's metadata names.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from toolcell_jail.guest.datasets import arrow_files, object_columns
from toolcell_jail.guest.datasets.arrow_files import whole
from toolcell_jail.guest.datasets.cells import NULLABLE
from toolcell_jail.guest.datasets.kinds import BadFile, Budget, CannotStore
from toolcell_jail.guest.datasets.object_columns import PARSED_JSON, Note

TEXT = pd.Index([""]).dtype  # `str` since pandas 3, and `object` before
_LABELLED = ("interval", "period")  # categories that other readers can show only as text


def to_arrow(column: Any) -> tuple[Any, Note]:
    """`column` is a Series or an Index."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biufmM":
            values = column.to_numpy().astype(dtype.newbyteorder("="), copy=False)
            return pa.array(values), ["numpy"]
        if dtype.kind == "O":
            return object_columns.to_arrow(column.to_numpy())
    values = column.array
    if isinstance(dtype, pd.StringDtype):
        return pa.array(values), ["string", dtype.na_value is pd.NA]
    if isinstance(dtype, pd.ArrowDtype):
        return pa.array(values), ["arrow"]
    if dtype.name in NULLABLE:
        return pa.array(values), ["nullable", dtype.name]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pa.array(values), ["zoned"]
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categorical(values)
    if isinstance(dtype, pd.PeriodDtype):
        return pa.array(values.asi8, mask=values.isna()), ["period", values.freqstr]
    if isinstance(dtype, pd.IntervalDtype):
        (left, note), (right, _) = to_arrow(values.left), to_arrow(values.right)
        ends = pa.StructArray.from_arrays([left, right], ["left", "right"])
        return ends, ["interval", note, values.closed]
    raise CannotStore(f"has the dtype {dtype}, which Arrow lacks. Convert it with `.astype(...)`")


def from_arrow(array: Any, note: Note, budget: Budget) -> Any:
    """A pandas Index or array, which owns its memory or never changes it."""
    array, form = whole(array), note[0]
    kind = array.type
    if form == "numpy" and pa.types.is_primitive(kind):
        budget.spend(8 * len(array) * bool(array.null_count))
        return array.to_numpy(zero_copy_only=False, writable=True)
    if form == "string" and kind in (pa.string(), pa.large_string()):
        if note[1]:
            return pd.StringDtype().__from_arrow__(array)
        if isinstance(TEXT, np.dtype):
            return object_columns.from_arrow(array, object_columns.TEXT_WITH_NAN, budget)
        return TEXT.__from_arrow__(array)
    if form == "arrow":
        return pd.arrays.ArrowExtensionArray(array)
    if form == "nullable" and note[1] in NULLABLE and pa.types.is_primitive(kind):
        budget.spend(9 * len(array))
        return pd.api.types.pandas_dtype(note[1]).__from_arrow__(array)
    if form == "zoned" and pa.types.is_timestamp(kind):
        return array.to_pandas().array.copy()
    if form == "category":
        return _to_categorical(array, note, budget)
    if form == "period" and kind == pa.int64():
        ordinals = array.fill_null(pd.NaT.value).to_numpy(writable=True, zero_copy_only=False)
        return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(str(note[1])))
    if form == "interval":
        left, right = (from_arrow(array.field(end), note[1], budget) for end in (0, 1))
        return pd.arrays.IntervalArray.from_arrays(left, right, closed=note[2])
    if form in object_columns.FORMS:
        return object_columns.from_arrow(array, note, budget)
    raise BadFile("a column is not of the type that its note says")


def as_index(values: Any) -> Any:
    """With the dtype that it has, and none that pandas would infer."""
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False, copy=False)


def _from_categorical(values: Any) -> tuple[Any, Note]:
    categories, own_note = to_arrow(values.categories)
    note = ["category", own_note]
    if own_note[0] in _LABELLED:
        note.append(arrow_files.to_text(pa.table({"categories": categories})))
        categories = _labels(values.categories)
    codes = pa.array(values.codes, mask=values.codes < 0)
    return pa.DictionaryArray.from_arrays(codes, whole(categories), ordered=values.ordered), note


def _to_categorical(array: Any, note: Note, budget: Budget) -> Any:
    form = note[1][0]
    if budget.as_objects and form == "mixed":  # each row gets its own copy of a tuple
        longest = max(map(len, array.dictionary.to_pylist()), default=0)
        budget.spend(len(array) * longest * PARSED_JSON)
    held = arrow_files.from_text(note[2], budget)[0] if form in _LABELLED else array.dictionary
    categories = as_index(from_arrow(held, note[1], budget))
    if form in _LABELLED and not (
        len(categories) == len(array.dictionary) and _labels(categories).equals(array.dictionary)
    ):
        raise BadFile("its categories differ from their labels")  # which an approver may have read
    codes = array.indices.fill_null(-1).to_numpy(writable=True, zero_copy_only=False)
    return pd.Categorical.from_codes(codes, categories, ordered=array.type.ordered)


def _labels(categories: Any) -> Any:
    return pa.array(list(map(str, categories)), pa.large_string())
