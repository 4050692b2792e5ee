"""A pandas column as an Arrow array and a note, from which it comes back exactly.

pyarrow's own conversion changes values (1 and 2.5 in one column become floats, a list becomes an
array), and builds whatever dtype a file's metadata names.
"""

import datetime
import json
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from toolcell_jail.guest.datasets.arrow_files import whole
from toolcell_jail.guest.datasets.cells import tagged, untagged
from toolcell_jail.guest.datasets.kinds import OBJECT_SIZE, BadFile, Budget, CannotStore

Note = list[Any]  # the name of a form, and what that form needs

NULLABLE = {"boolean", "Float32", "Float64"}
NULLABLE |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_OBJECTS = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    datetime.date: pa.date32(),
}
TEXT = pd.Index([""]).dtype  # `str` since pandas 3, and `object` before
_PARSED_JSON = 30  # bytes of objects for each byte of text, at worst


def to_arrow(column: Any) -> tuple[Any, Note]:
    """`column` is a Series or an Index."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biufmM":
            values = column.to_numpy().astype(dtype.newbyteorder("="), copy=False)
            return pa.array(values), ["numpy"]
        if dtype.kind == "O":
            return _from_objects(column.to_numpy())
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
        categories, note = to_arrow(dtype.categories)
        codes = pa.array(values.codes, mask=values.codes < 0)
        array = pa.DictionaryArray.from_arrays(codes, whole(categories), ordered=dtype.ordered)
        return array, ["category", note]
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
        return _objects(array, budget) if isinstance(TEXT, np.dtype) else TEXT.__from_arrow__(array)
    if form == "arrow":
        return pd.arrays.ArrowExtensionArray(array)
    if form == "nullable" and note[1] in NULLABLE and pa.types.is_primitive(kind):
        budget.spend(9 * len(array))
        return pd.api.types.pandas_dtype(note[1]).__from_arrow__(array)
    if form == "zoned" and pa.types.is_timestamp(kind):
        return array.to_pandas().array.copy()
    if form == "category":
        if budget.as_objects and note[1][0] == "mixed":  # each row gets its own copy of a tuple
            longest = max(map(len, array.dictionary.to_pylist()), default=0)
            budget.spend(len(array) * longest * _PARSED_JSON)
        categories = as_index(from_arrow(array.dictionary, note[1], budget))
        codes = array.indices.fill_null(-1).to_numpy(writable=True, zero_copy_only=False)
        return pd.Categorical.from_codes(codes, categories, ordered=kind.ordered)
    if form == "period" and kind == pa.int64():
        ordinals = array.fill_null(pd.NaT.value).to_numpy(writable=True, zero_copy_only=False)
        return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(str(note[1])))
    if form == "interval":
        left, right = (from_arrow(array.field(end), note[1], budget) for end in (0, 1))
        return pd.arrays.IntervalArray.from_arrays(left, right, closed=note[2])
    if form in ("object", "decimal", "mixed") and not pa.types.is_dictionary(kind):
        gap = untagged(note[1])
        if pd.isna(gap) is True:  # a large value could be repeated in every row at no cost
            return _objects(array, budget, form, gap)
    raise BadFile("a column is not of the type that its note says")


def as_index(values: Any) -> Any:
    """With the dtype that it has, and none that pandas would infer."""
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False, copy=False)


def _from_objects(values: Any) -> tuple[Any, Note]:
    """Cells of one type, with one kind of gap, get Arrow's type. Any others become JSON texts."""
    try:
        gaps = pd.isna(values)
        kinds, gap_kinds = set(map(type, values[~gaps])), set(map(type, values[gaps]))
        if len(kinds) == 1 and len(gap_kinds) <= 1 and Decimal not in gap_kinds:
            kind, gap = kinds.pop(), tagged(values[gaps.argmax()] if gap_kinds else None)
            if kind is Decimal:
                return _from_decimals(values, gaps), ["decimal", gap]
            if kind in _OBJECTS:
                return pa.array(values, _OBJECTS[kind], mask=gaps), ["object", gap]
    except (ArithmeticError, UnicodeError, pa.ArrowInvalid):  # a huge integer, a lone surrogate
        pass
    return pa.array([json.dumps(tagged(cell)) for cell in values], pa.large_string()), [
        "mixed",
        None,
    ]


def _from_decimals(values: Any, gaps: Any) -> Any:
    """Arrow's decimals have one scale. Where that would add or drop a digit, they stay text."""
    texts = pa.array(list(map(str, values)), pa.string(), mask=gaps)
    scale = len(str(values[gaps.argmin()]).partition(".")[2])
    try:
        numbers = texts.cast(pa.decimal128(38, scale))
    except ValueError:
        return texts
    return numbers if numbers.cast(pa.string()).equals(texts) else texts


def _objects(array: Any, budget: Budget, form: str = "object", gap: Any = np.nan) -> Any:
    budget.spend(len(array) * OBJECT_SIZE + array.nbytes * (_PARSED_JSON if form == "mixed" else 4))
    if form == "decimal":
        array = array.cast(pa.string())
    if array.type not in (*_OBJECTS.values(), pa.string()):
        raise BadFile("a column of objects has an unusual type")
    if form == "mixed":
        cells = (untagged(json.loads(text)) for text in array.to_pylist())
        return np.fromiter(cells, object, len(array))
    # None of these can change, so equal cells can share one object.
    encoded = array.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    choices = chain(map(Decimal, distinct) if form == "decimal" else distinct, [gap])
    return np.fromiter(choices, object)[encoded.indices.fill_null(len(distinct)).to_numpy()]
