"""Parameters that take a dataset: what a caller sends for each, and how that is converted."""

import sys
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from toolcell_jail.guest.datasets.kinds import kind_of
from toolcell_jail.guest.datasets.receiving import take

_ROWS = {"type": "array", "items": {"type": "object"}}
_ARRAY = {"type": "array", "items": {}}
_SCHEMAS: dict[tuple[str, str], dict[str, Any]] = {
    ("numpy", "ndarray"): _ARRAY,
    ("pandas", "DataFrame"): _ROWS,
    ("pyarrow", "Table"): _ROWS,
    ("polars", "DataFrame"): _ROWS,
    ("pandas", "Series"): {"anyOf": [_ARRAY, {"type": "object"}]},
}
_ITEM_TYPES = {"b": (bool,), "i": (int, float), "u": (int, float), "f": (int, float, type(None))}


def schema_for(kind: type) -> dict[str, Any] | None:
    for (module, name), schema in _SCHEMAS.items():
        if kind is getattr(sys.modules.get(module), name, None):
            return dict(schema)
    return None


def reader_for(kind: type) -> Callable[[Any], Any] | None:
    if not schema_for(kind):
        return None
    if kind.__name__ == "ndarray":
        return partial(_array, None)
    return partial(_table, kind)


def as_types(hint: Any) -> Any:
    """The hint with `np.array` as the type that it makes, and `NDArray` keeping to its dtype."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return hint
    if hint is numpy.array:
        return numpy.ndarray
    if hint is getattr(sys.modules.get("numpy.typing"), "ArrayLike", ...):
        return numpy.ndarray | float
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is numpy.ndarray or getattr(origin, "__name__", "") == "NDArray":
        scalar = (typing.get_args(parts[-1]) or parts[-1:])[0]
        if scalar in numpy.sctypeDict.values():
            return Annotated[numpy.ndarray, BeforeValidator(partial(_array, scalar))]
        return numpy.ndarray
    changed = tuple(map(as_types, parts))
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return hint
    return (typing.Union if origin is types.UnionType else origin)[changed]


def _table(cls: Any, value: Any) -> Any:
    kind = kind_of(cls) or ""
    if not isinstance(value := take(value, kind), list | dict):
        return value
    if kind == "pyarrow.Table":  # whose own `from_pylist` takes the names from the first row only
        names = dict.fromkeys(name for row in value for name in row)
        return cls.from_pydict({name: [row.get(name) for row in value] for name in names})
    if kind == "polars.DataFrame":
        return cls(value, infer_schema_length=None)
    table = cls(value)
    if table.ndim == 1:
        return _unrounded(table, [*value.values()] if isinstance(value, dict) else value)
    for name in table.select_dtypes(float) if isinstance(value, list) else ():
        table[name] = _unrounded(table[name], [row.get(name) for row in value])
    return table


def _unrounded(series: Any, sent: list[Any]) -> Any:
    """One null makes pandas turn integers into floats, which would round long ids."""
    if series.dtype.kind == "f" and any(type(item) is int and float(item) != item for item in sent):
        return type(series)(sent, series.index, object)
    return series


def _array(scalar: Any, value: Any) -> Any:
    numpy, typed = sys.modules["numpy"], take(value, "ndarray")
    if isinstance(typed, numpy.ndarray) and (scalar is None or typed.dtype.type is scalar):
        return typed
    if not isinstance(value, list):
        return _cast(typed, scalar) if isinstance(typed, numpy.ndarray) else value
    if scalar is None:  # numpy would make text of a number beside text, or round a long integer
        array = numpy.array(value)
        is_changed = array.dtype.kind in "Uf" and array.tolist() != value
        return numpy.array(value, object) if is_changed else array
    if not (wanted := _ITEM_TYPES.get(numpy.dtype(scalar).kind)):
        return numpy.array(value, scalar)
    items = numpy.array(value, object)
    if set(map(type, items.flat)).issubset(wanted):
        array = numpy.array(value, scalar)
        if array.dtype.kind == "f" or array.tolist() == value:
            return array
    raise ValueError(f"it must be a rectangular array of values that {scalar.__name__} can hold")


def _cast(array: Any, scalar: Any) -> Any:
    numpy, kind = sys.modules["numpy"], array.dtype.kind
    if kind in "iuf" and numpy.dtype(scalar).kind in "iuf":
        with numpy.errstate(all="ignore"):
            cast = array.astype(scalar)
        if cast.dtype.kind == "f" or numpy.array_equal(cast, array):
            return cast
    raise ValueError(f"it is an array of {array.dtype}, with values that {scalar.__name__} lacks")
