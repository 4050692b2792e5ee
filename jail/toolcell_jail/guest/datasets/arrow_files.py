"""Arrow IPC files. A hostile tool may have written one, and the reader may be outside the jail.

So a file is read only if it is as `write` makes it: one uncompressed batch of plain types, with no
extension type, whose loading would call Python code. What it would take in memory is added up
before any of it is converted, since a few bytes can claim a trillion nulls.
"""

import base64
import re
import struct
from typing import Any

import pyarrow as pa
from pyarrow import ipc, types

from toolcell_jail.guest.datasets.kinds import OBJECT_SIZE, BadFile, Budget, CannotStore

# What pyarrow raises for a huge integer, a lone surrogate, or cells that share no type.
MISFITS = (ArithmeticError, ValueError, TypeError, pa.ArrowException)
_MAGIC = b"ARROW1\0\0"
_MAX_SCHEMA = 16 << 20
_MAX_DEPTH = 60  # pyarrow writes no more than 64 levels
_COLUMN_SIZE = 4096  # what a column takes, however short
_TIME_ZONE = re.compile(r"[+-]\d\d:\d\d|(?!dateutil)[A-Za-z][\w+-]*(/[\w+-]+)*")
_TEXT = (types.is_string, types.is_large_string, types.is_binary, types.is_large_binary)
_FIXED = (types.is_primitive, types.is_decimal, types.is_fixed_size_binary)
_LISTS = (types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_map)


def write(table: Any, sink: Any) -> None:
    for field in table.schema:
        if not _is_plain(field.type):
            cause = f"the column {field.name!r} has the type {field.type}. Cast it to a plain one"
            raise CannotStore(cause)
    with ipc.new_file(sink, table.schema) as writer:
        # Even one of no rows, which holds the categories.
        writer.write_batch(pa.record_batch(list(map(whole, table.columns)), schema=table.schema))


def whole(array: Any) -> Any:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def read(content: bytes, budget: Budget) -> Any:
    if not content.startswith(_MAGIC):
        raise BadFile("it is not an Arrow file")
    # As the stream that the file holds, so that what is read is what was checked.
    stream = pa.py_buffer(content).slice(len(_MAGIC))
    _check_messages(stream, budget)
    reader = ipc.open_stream(stream, options=ipc.IpcReadOptions(use_threads=False))
    budget.spend(_COLUMN_SIZE * len(reader.schema))
    if not all(_is_plain(field.type) for field in reader.schema):
        raise BadFile("it has a column of an unusual type")
    table = reader.read_all()
    table.validate()
    budget.spend(table.num_rows * (OBJECT_SIZE if budget.as_objects else 1))
    arrays = [array for column in table.columns for array in column.chunks]
    for array in arrays:
        _charge(array, budget, budget.as_objects)
    table.validate(full=True)
    for array in arrays:
        if (
            budget.as_objects
            and types.is_dictionary(array.type)
            and _is_text(array.type.value_type)
        ):
            from pyarrow import compute

            sizes = compute.binary_length(array.dictionary).take(array.indices)
            budget.spend(compute.sum(sizes).as_py() or 0)
    return table


def to_text(table: Any) -> str:
    """For a small table that goes in another's metadata."""
    write(table, sink := pa.BufferOutputStream())
    return base64.b64encode(sink.getvalue()).decode()


def from_text(text: str, budget: Budget) -> Any:
    return read(base64.b64decode(text), budget)


def _is_text(kind: Any) -> bool:
    return any(test(kind) for test in _TEXT)


def _is_plain(kind: Any, depth: int = 0) -> bool:
    if types.is_timestamp(kind):
        return kind.tz is None or bool(_TIME_ZONE.fullmatch(kind.tz))
    if types.is_dictionary(kind):  # each of its values may be repeated without end
        values = kind.value_type
        is_small = types.is_primitive(values) or types.is_decimal(values)
        return not depth and _is_plain(values, 1) and (is_small or _is_text(values))
    if types.is_struct(kind) or any(test(kind) for test in _LISTS):
        parts = (kind.field(index).type for index in range(kind.num_fields))
        return depth < _MAX_DEPTH and all(_is_plain(part, depth + 1) for part in parts)
    return types.is_null(kind) or _is_text(kind) or any(test(kind) for test in _FIXED)


def _charge(array: Any, budget: Budget, as_objects: bool) -> None:
    """Buffers count each time that they are used, since columns may share them."""
    kind = array.type
    is_list = any(test(kind) for test in _LISTS)
    as_objects |= is_list or types.is_struct(kind) or types.is_decimal(kind)
    own = array.buffers()[: kind.num_buffers]
    budget.spend(sum(buffer.size for buffer in own if buffer))
    budget.spend(len(array) * (OBJECT_SIZE if as_objects else 8 * types.is_null(kind) or 1))
    if types.is_dictionary(kind):
        _charge(array.dictionary, budget, as_objects)
    elif is_list:
        _charge(array.values, budget, as_objects)
    elif types.is_struct(kind):
        for index in range(kind.num_fields):
            budget.spend(len(array) * len(kind.field(index).name))  # each dict gets its own keys
            _charge(array.field(index), budget, as_objects)


def _check_messages(stream: Any, budget: Budget) -> None:
    batches = 0
    for message in ipc.MessageReader.open_stream(stream):
        if message.metadata.size > _MAX_SCHEMA or message.metadata_version < ipc.MetadataVersion.V5:
            raise BadFile("its header is too large or too old")
        header = message.metadata.to_pybytes()
        budget.spend(_COLUMN_SIZE)
        if b"ARROW:extension:" in header:
            raise BadFile("it has an extension type")
        # pyarrow does not say whether a batch is compressed. The numbers are from Message.fbs.
        part = _child(header, struct.unpack_from("<I", header)[0], 2)
        if message.type == "schema":
            _charge_fields(header, part, budget)
            continue
        batches += message.type == "record batch"
        batch = _child(header, part, 1) if message.type == "dictionary" else part
        adds_to_dictionary = message.type == "dictionary" and _is_set(header, part, 2)
        if batches > 1 or adds_to_dictionary or _slot(header, batch, 3):
            raise BadFile("it is compressed, or has several batches")


def _charge_fields(header: bytes, schema: int, budget: Budget) -> None:
    """A schema may list one field, with a long name, a million times. Numbers: Schema.fbs."""
    pending: list[tuple[int, tuple[int, ...], int, int]] = [(schema, (), 1, 2)]
    while pending:
        table, texts, fields, notes = pending.pop()
        budget.spend(_COLUMN_SIZE + sum(_length(header, table, number) for number in texts))
        for note in _items(header, table, notes):
            budget.spend(OBJECT_SIZE + _length(header, note, 0) + _length(header, note, 1))
        if texts and _is_timestamp(header, table):
            budget.spend(_length(header, _child(header, table, 3), 1))
        pending += [(field, (0,), 5, 6) for field in _items(header, table, fields)]


def _is_timestamp(header: bytes, field: int) -> bool:
    return bool(slot := _slot(header, field, 2)) and header[slot] == 10


def _slot(header: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table is, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", header, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", header, layout)[0]:
        return 0
    offset: int = struct.unpack_from("<H", header, layout + 4 + 2 * number)[0]
    return offset and table + offset


def _follow(header: bytes, place: int) -> int:
    return place + int(struct.unpack_from("<I", header, place)[0])


def _child(header: bytes, table: int, number: int) -> int:
    if not (slot := _slot(header, table, number)):
        raise BadFile("its header is incomplete")
    return _follow(header, slot)


def _is_set(header: bytes, table: int, number: int) -> bool:
    return bool((slot := _slot(header, table, number)) and header[slot])


def _length(header: bytes, table: int, number: int) -> int:
    """Of a text or a list."""
    slot = _slot(header, table, number)
    return slot and int(struct.unpack_from("<I", header, _follow(header, slot))[0])


def _items(header: bytes, table: int, number: int) -> list[int]:
    if not (count := _length(header, table, number)):
        return []
    first = _child(header, table, number) + 4
    return [_follow(header, first + 4 * index) for index in range(count)]
