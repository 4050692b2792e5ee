"""One library's table as another's. A column gets the type that its values would have there."""

import datetime
import uuid
from contextlib import suppress
from typing import Any

import pyarrow as pa

from toolcell_jail.guest.datasets import formats
from toolcell_jail.guest.datasets.arrow_files import MISFITS
from toolcell_jail.guest.datasets.kinds import Budget, CannotStore, kind_of
from toolcell_jail.guest.results.dataframes import named_columns
from toolcell_jail.guest.results.encoding import plain_key


def as_kind(table: Any, wanted: str, budget: Budget) -> Any:
    """From a pandas frame or an Arrow table. Raises CannotStore rather than change a value."""
    if kind_of(type(table)) == "DataFrame":
        columns = named_columns(table, plain_key)
        if len(dict(columns)) < len(columns):
            raise CannotStore("two of its columns have the same name. Rename one")
        arrays = [_to_arrow(name, column, budget) for name, column in columns]
        table = pa.Table.from_arrays(arrays, [name for name, _ in columns])
    if wanted == "DataFrame":
        return _to_pandas(table)
    return _to_polars(table) if wanted == "polars.DataFrame" else table


def _to_pandas(table: Any) -> Any:
    import pandas as pd

    # Left to itself, pyarrow makes floats of integers that have gaps.
    gapped = {each.type for each in table.columns if each.null_count}
    nullable = {
        kind: pd.api.types.pandas_dtype(str(kind).replace("u", "U").replace("i", "I"))
        for kind in filter(pa.types.is_integer, gapped)
    }
    return table.to_pandas(types_mapper=nullable.get, integer_object_nulls=True, use_threads=False)


def _to_polars(table: Any) -> Any:
    for place, field in enumerate(table.schema):
        zone = getattr(field.type, "tz", None) or ""
        if zone.startswith(("+", "-")) and not zone.endswith(":00"):  # polars has no such zone
            in_utc = table[place].cast(pa.timestamp(field.type.unit, "UTC"))
            table = table.set_column(place, field.name, in_utc)
    return formats.polars().from_arrow(table)


def _to_arrow(name: str, column: Any, budget: Budget) -> Any:
    """`column` is a Series or an Index. NaN becomes null, since pandas means a gap by it."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, categories = column.array.codes, _to_arrow(name, dtype.categories, budget)
        indices = pa.array(codes, mask=codes < 0)
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=dtype.ordered)
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        codes, distinct = pd.factorize(column.array)
        return pa.array(map(str, distinct), pa.large_string()).take(pa.array(codes, mask=codes < 0))
    if not pd.api.types.is_object_dtype(dtype):
        return pa.array(column, from_pandas=True)
    kinds = set(map(type, column.dropna()))
    if len(kinds) == 1 and kinds <= {str, bytes, bool, float, datetime.date}:
        with suppress(*MISFITS):
            return pa.array(column, from_pandas=True)
    cells = _Simplifier(budget).simple(column.tolist())
    with suppress(*MISFITS):
        if _is_equal(cells, (array := pa.array(cells)).to_pylist()):
            return array
    cause = "has values that no one Arrow type holds. Convert it first, as with `.astype(str)`"
    raise CannotStore(f"the column {name[:80]!r} {cause}")


class _Simplifier:
    """Gives cells in types that pyarrow knows, with None for each gap."""

    def __init__(self, budget: Budget) -> None:
        import pandas as pd

        self._pd, self._budget = pd, budget
        self._keys: set[Any] = set()
        self._records = 0  # dicts and gaps: each may get a field for every key

    def simple(self, cell: Any) -> Any:
        if type(cell) in (str, int, bool):
            return cell
        if isinstance(cell, list | tuple | set | frozenset):
            return list(map(self.simple, cell))
        if isinstance(cell, dict):
            self._count(cell)
            return {key: self.simple(item) for key, item in cell.items()}
        if getattr(getattr(cell, "dtype", None), "kind", None) in ("m", "M"):
            # numpy's own `tolist` makes integers of nanoseconds.
            if cell.ndim:
                return list(map(self.simple, cell))
            cell = self._pd.Index([cell])[0]
        elif hasattr(cell, "tolist"):
            return self.simple(cell.tolist())
        if self._pd.isna(cell):
            self._count({})
            return None
        is_text = isinstance(cell, uuid.UUID | self._pd.Period | self._pd.Interval)
        return str(cell) if is_text else cell

    def _count(self, record: dict[Any, Any]) -> None:
        before = self._records * len(self._keys)
        self._records += 1
        self._keys.update(record)
        self._budget.spend(8 * (self._records * len(self._keys) - before))


def _is_equal(cell: Any, held: Any) -> bool:
    """1 may have become 1.0, and a key that was absent, null."""
    if type(cell) is list:
        return type(held) is list and all(map(_is_equal, cell, held))
    if type(cell) is dict:
        return type(held) is dict and all(_is_equal(v, held.get(k)) for k, v in cell.items())
    return bool(cell == held) and (type(cell) is bool) == (type(held) is bool)
