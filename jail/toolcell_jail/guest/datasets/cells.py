"""Cells of mixed types, and labels, as JSON that gives each back with its type."""

import base64
import datetime
import decimal
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from toolcell_jail.guest.datasets.kinds import BadFile, CannotStore

NULLABLE = {"boolean", "Float32", "Float64"}
NULLABLE |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_IN_A_CELL = {*NULLABLE, "str", "string"}  # the dtypes of pandas' arrays, as `unique` gives them
_AS_IT_IS = (type(None), bool, int, float, str)
_MISSING = {"NA": pd.NA, "NaT": pd.NaT}
_NUMBERS = {
    name: np.dtype(name).type
    for name in (
        "bool",
        "float32",
        "float64",
        *(f"{u}int{2**n}" for u in ("", "u") for n in range(3, 7)),
    )
}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "complex": complex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "Timestamp": pd.Timestamp,
    "Timedelta": pd.Timedelta,
}
_HAS_TEXT = (
    *(decimal.Decimal, uuid.UUID, complex, pd.Timestamp, pd.Timedelta),
    *(datetime.date, datetime.time, datetime.datetime),
)
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def tagged(value: Any) -> Any:
    """Anything but a list or a JSON scalar becomes `{its type: its contents}`."""
    kind, name = type(value), type(value).__name__
    if kind in _AS_IT_IS:
        return value
    if kind is list:
        return [tagged(item) for item in value]
    if kind is dict:
        return {name: [[tagged(key), tagged(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        return {name: [tagged(item) for item in value]}
    if value is pd.NA or value is pd.NaT:
        return {"missing": "NA" if value is pd.NA else "NaT"}
    if kind in _NUMBERS.values():
        return {value.dtype.name: value.item()}
    if kind is np.ndarray and value.ndim == 1 and value.dtype.kind == "O":
        return {"objects": tagged(value.tolist())}
    if kind is np.ndarray and value.dtype.name in _NUMBERS and (value.size or value.ndim == 1):
        return {"array": [value.dtype.name, value.tolist()]}
    if isinstance(value, pd.api.extensions.ExtensionArray) and value.dtype.name in _IN_A_CELL:
        return {"pandas array": [value.dtype.name, tagged(value.tolist())]}
    if kind is pd.Period:
        return {name: [value.ordinal, value.freqstr]}
    if kind is pd.Interval:
        return {name: tagged([value.left, value.right, value.closed])}
    if kind is bytes:
        return {name: base64.b64encode(value).decode()}
    if kind is datetime.timedelta:
        return {name: [value.days, value.seconds, value.microseconds]}
    if kind in _HAS_TEXT:
        if zone := getattr(getattr(value, "tzinfo", None), "key", None):
            return {"zoned": [{name: str(value)}, zone]}
        return {name: str(value)}
    raise CannotStore(f"holds a value of type {name}. Convert it, as with `.astype(str)`")


def untagged(value: Any) -> Any:
    if type(value) is list:
        return [untagged(item) for item in value]
    if type(value) is not dict:
        return value
    ((name, held),) = value.items()
    if name == "dict":
        return {untagged(key): untagged(item) for key, item in held}
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](map(untagged, held))
    if name == "missing":
        return _MISSING[held]
    if name in _NUMBERS:
        return _NUMBERS[name](held)
    if name == "array":
        return np.array(held[1], _NUMBERS[held[0]])
    if name == "objects":
        return np.fromiter(untagged(held), object)
    if name == "pandas array":
        return _pandas_array(held[0], untagged(held[1]))
    if name == "Period":
        return pd.Period(ordinal=held[0], freq=str(held[1]))
    if name == "Interval":
        return pd.Interval(*untagged(held))
    if name == "bytes":
        return base64.b64decode(held)
    if name == "timedelta":
        return datetime.timedelta(*held)
    if name == "zoned":
        return untagged(held[0]).astimezone(zoneinfo.ZoneInfo(held[1]))
    return _FROM_TEXT[name](str(held))


def _pandas_array(dtype: str, items: list[Any]) -> Any:
    """pandas would take any time and memory to convert items of another type."""
    kinds = (str,) if dtype.startswith("str") else (bool, int, float)

    def fits(item: Any) -> bool:
        return type(item) in kinds or item is pd.NA or (type(item) is float and item != item)

    if dtype not in _IN_A_CELL or not all(map(fits, items)):
        raise BadFile("a cell's array is not of the type that it says")
    if dtype == "str" and not isinstance(pd.api.types.pandas_dtype(dtype), pd.StringDtype):
        dtype = "string"  # before pandas 3, a gap would become the text "nan"
    return pd.array(np.fromiter(items, object), dtype)
