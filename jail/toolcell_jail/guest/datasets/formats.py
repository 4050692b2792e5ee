"""Each kind of dataset to and from its file: `.npy` for an array, and Arrow for the rest."""

import importlib
import io
import math
from typing import IO, Any

from toolcell_jail.guest.datasets.kinds import OBJECT_SIZE, BadFile, Budget, CannotStore, kind_of


def storable(value: Any) -> Any:
    """The array or Arrow table to write. Raises CannotStore."""
    kind = kind_of(type(value))
    if kind == "ndarray":
        if value.dtype.hasobject:
            raise CannotStore("it is an array of objects. Convert it with `.astype(...)`")
        return value
    try:
        if kind == "polars.DataFrame":
            return value.to_arrow(compat_level=polars().CompatLevel.oldest())
        if kind == "pyarrow.Table":
            return value
        from toolcell_jail.guest.datasets import pandas_frames

        return pandas_frames.to_table(value)
    except ImportError as error:
        raise CannotStore("that needs pyarrow. Add it to the tool's dependencies") from error
    except (ValueError, TypeError, NotImplementedError, RecursionError) as error:
        raise CannotStore(f"Arrow cannot hold it: {error}") from error


def write(stored: Any, file: IO[bytes]) -> None:
    if kind_of(type(stored)) == "ndarray":
        import numpy

        numpy.save(file, stored, allow_pickle=False)
    else:
        from toolcell_jail.guest.datasets import arrow_files

        arrow_files.write(stored, file)


def read(kind: str, content: bytes, budget: Budget) -> Any:
    """A polars frame comes back as an Arrow table."""
    if kind == "ndarray":
        return _read_array(content, budget)
    from toolcell_jail.guest.datasets import arrow_files

    table = arrow_files.read(content, budget)
    if kind not in ("DataFrame", "Series"):
        return _without_metadata(table)
    from toolcell_jail.guest.datasets import pandas_frames

    return pandas_frames.from_table(table, kind, budget)


def polars() -> Any:
    """From the tool's own dependencies. toolcell does not install it."""
    return importlib.import_module("polars")


def _without_metadata(table: Any) -> Any:
    """Or the tool's own `to_pandas()` would act on what the file says. Polars keeps its enums."""
    import pyarrow

    fields = []
    for field in table.schema:
        enum = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b"_PL_ENUM")}
        fields.append(field.with_metadata(enum) if enum else field.remove_metadata())
    return pyarrow.Table.from_arrays(table.columns, schema=pyarrow.schema(fields))


def _read_array(content: bytes, budget: Budget) -> Any:
    import numpy

    npy, file = numpy.lib.format, io.BytesIO(content)
    first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    count = math.prod(shape)
    if dtype.hasobject or min(shape, default=0) < 0:
        raise BadFile("it is an array of objects")
    if not dtype.itemsize or count * dtype.itemsize != len(content) - file.tell():
        raise BadFile("it is not of the size that its header says")
    if not _is_small(dtype):
        raise BadFile("it has a field with no size")
    places = math.prod(max(1, length) for length in shape)
    budget.spend(len(content) + places * (OBJECT_SIZE if budget.as_objects else 1))
    array = numpy.frombuffer(content, dtype, count, file.tell())
    return array.reshape(shape, order="F" if by_column else "C").copy("K")


def _is_small(dtype: Any) -> bool:
    """A field of a record may claim any shape, if its items or one of its sides are empty."""
    fields = [field[0] for field in (dtype.fields or {}).values()]
    return bool(dtype.itemsize) and all(each.itemsize and _is_small(each.base) for each in fields)
