"""numpy, pandas, pyarrow and polars values, as the simpler Python values that stand for them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolcell_jail.guest.failures import NoJsonForm
from toolcell_jail.guest.results.scalars import is_a

ToKey = Callable[[Any], str]  # makes a label a JSON key

_NAN = float("nan")


def simplify(value: Any, to_key: ToKey) -> Any:
    """A simpler value, or the same one if it is not known here."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value)
    if is_a(value, "pyarrow", "Table") or is_a(value, "polars", "DataFrame"):
        return _arrow_rows(value)
    if is_a(value, "polars", "Series"):
        return _polars_values(value)
    if pandas is None:
        return value
    if value is pandas.NaT or value is pandas.NA:
        return _NAN
    if isinstance(value, pandas.DataFrame):
        return _rows(value, to_key)
    if isinstance(value, pandas.Series):
        return _by_label(value, to_key)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return value.tolist()
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    return value


def _from_numpy(value: Any) -> Any:
    kind = value.dtype.kind
    if kind in "mM":
        return list(value) if value.ndim else _from_numpy_time(value)
    if kind == "f" and value.dtype.itemsize != 8:  # so that a float32 0.1 stays 0.1
        return value.astype(str).astype(float).tolist()
    return value.tolist()


def _from_numpy_time(value: Any) -> Any:
    """`item` gives None for NaT, and a bare integer in any unit that `datetime` lacks."""
    kind, unit = value.dtype.kind, sys.modules["numpy"].datetime_data(value.dtype)
    if not isinstance(item := value.item(), int):
        return _NAN if item is None else item
    if unit == ("ns", 1) and item % 1000 == 0:
        return value.astype(f"{kind}8[us]").item()
    if kind == "M":
        return str(value)
    if unit == ("ns", 1):
        return "{}PT{}.{:09}S".format("-" * (item < 0), *divmod(abs(item), 10**9))
    raise NoJsonForm(f"a {value.dtype} has no JSON form. Convert it to days or seconds.")


def named_columns(frame: Any, to_key: ToKey) -> list[tuple[str, Any]]:
    """A frame's columns, after the levels of its index unless that only numbers the rows."""
    columns = [(_column_name(label, to_key), column) for label, column in frame.items()]
    index = frame.index
    for level in reversed(range(index.nlevels)):
        labels = index.get_level_values(level)
        if labels.name is None and _is_row_numbers(index):
            continue
        unnamed = "index" if index.nlevels == 1 else f"level_{level}"
        name = unnamed if labels.name is None else _column_name(labels.name, to_key)
        columns.insert(0, (f"{name}_index" if name in dict(columns) else name, labels))
    return columns


def _rows(frame: Any, to_key: ToKey) -> list[dict[str, Any]]:
    columns = named_columns(frame, to_key)
    lists = {name: column.tolist() for name, column in columns}
    if len(lists) < len(columns):
        raise NoJsonForm("two columns of the DataFrame have the same name. Rename one.")
    rows = zip(*lists.values(), strict=True) if lists else [()] * len(frame)
    return [dict(zip(lists, row, strict=True)) for row in rows]


def _arrow_rows(table: Any) -> Any:
    if not hasattr(table, "column_names"):
        names, columns = table.columns, map(_polars_values, table.get_columns())
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if len(set(table.column_names)) < table.num_columns:
        raise NoJsonForm("two columns of the table have the same name. Rename one.")
    return table.to_pylist()


def _polars_values(series: Any) -> Any:
    if "'ns'" in str(series.dtype):  # which polars itself would drop
        with suppress(ImportError, ValueError):  # that takes pyarrow and pandas
            return series.to_arrow().to_pylist()
    return series.to_list()


def _is_row_numbers(index: Any) -> bool:
    """Any other integers could be labels, such as years, even if a filter or a sort made them."""
    return isinstance(index, sys.modules["pandas"].RangeIndex) and index.equals(
        type(index)(len(index))
    )


def _column_name(label: Any, to_key: ToKey) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(name for name in map(to_key, parts) if name)


def _by_label(series: Any, to_key: ToKey) -> dict[Any, Any]:
    if not series.index.is_unique:
        raise NoJsonForm(
            "the Series repeats an index label. Return `.reset_index()` or `.tolist()` instead."
        )
    if series.index.nlevels == 1:
        return dict(zip(series.index.tolist(), series.tolist(), strict=True))
    nested: dict[Any, Any] = {}
    for (*outer, last), item in zip(series.index.tolist(), series.tolist(), strict=True):
        holder = nested
        for label in outer:
            holder = holder.setdefault(to_key(label), {})
        holder[last] = item
    return nested
