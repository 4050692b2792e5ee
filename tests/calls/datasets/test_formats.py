"""Each dataset comes back from its file exactly, and a forged file is refused."""

import datetime as dt
import io
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from toolcell import jsontext
from toolcell_jail import protocol
from toolcell_jail.guest.datasets import formats, kinds, receiving
from toolcell_jail.guest.datasets.sending import is_too_large, least_json_size, least_json_values
from toolcell_jail.guest.failures import Refusal
from toolcell_jail.guest.results.encoding import Encoder, plain_form


def stored(value):
    formats.write(formats.storable(value), file := io.BytesIO())
    return file.getvalue()


def read(kind, content):
    return formats.read(kind, content, kinds.Budget(64 << 20))


def objects(*cells):
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)


COLUMNS = {
    "floats": pd.Series([0.1, np.nan, np.inf], dtype="float32"),
    "unsigned": pd.Series([0, 1, 2**64 - 1], dtype="uint64"),
    "flags": pd.Series([True, False, True]),
    "nullable": pd.Series([2**62 + 1, None, 0], dtype="Int64"),
    "nullable flags": pd.Series([True, None, False], dtype="boolean"),
    "text": pd.Series(["a", None, "é"]),
    "nullable text": pd.Series(["a", None, ""], dtype="string"),
    "arrow": pd.Series([[1], None, []], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
    "times": pd.Series(["2024-01-01 00:00:00.000000001", None, "1700"], dtype="M8[ns]"),
    "zoned": pd.Series(pd.date_range("2024-10-27", periods=3, freq="h", tz="Europe/Oslo")),
    "offset": pd.Series(pd.to_datetime(["2024-01-01T00:00+05:30", None, None])),
    "utc": pd.Series(pd.date_range("2024", periods=3, tz="UTC", unit="s")),
    "spans": pd.Series([1, None, 3], dtype="m8[ns]"),
    "categories": pd.Series(pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True)),
    "bins": pd.cut(pd.Series([1, 5, np.nan]), 2),
    "periods": pd.Series(["2024Q1", None, "1960Q4"], dtype="period[Q]"),
    "intervals": pd.Series(pd.interval_range(0, 3, closed="left")),
    "money": objects(Decimal("19.90"), None, Decimal("-0.10")),
    "scales": objects(Decimal("1.1"), Decimal("1.10"), Decimal("1E+50")),
    "object text": objects("a", np.nan, "b"),
    "object integers": objects(1, None, 2**62 + 1),
    "zeros": objects(0.0, -0.0, None),
    "huge": objects(1, 2, 2**80),
    "dates": objects(dt.date(2024, 1, 1), pd.NaT, dt.date(1, 1, 1)),
    "mixed numbers": objects(1, 2.5, True),
    "mixed gaps": objects("a", None, np.nan),
    "nested": objects([1, (2,)], {1: {"a": b"\xff"}}, {3}),
    "others": objects(uuid.UUID(int=1), dt.time(1), pd.Timestamp("2024", tz="Asia/Tokyo")),
    "nothing": objects(None, None, None),
    "lists": objects(["a", None], np.nan, []),
    "lists of two kinds of number": objects([1], [2.5], []),
    "records": objects({"id": 2**62 + 1, "at": dt.time(1)}, None, {"id": 0, "at": None}),
    "uneven records": objects({"a": 1}, {"b": 1}, {"b": 1, "a": 1}),
    "moments": objects(dt.datetime(2024, 1, 1), None, dt.datetime(2024, 1, 1, tzinfo=dt.UTC)),
    "vectors": objects(np.ones(2, "f4"), None, np.zeros(0, "f4")),
    "arrays of times": objects(np.array(["2024"], "M8[ns]"), None, np.zeros(0, "M8[ns]")),
    "as from parquet": pa.array([["a"], [], None]).to_pandas(),
    "as from unique": objects(pd.array(["a", None], "string"), pd.array([1], "Int8"), None),
    "word counts": objects(dict.fromkeys(map(str, range(20_000)), 1), None, None),
    "odd keys": objects({"ARROW:extension:name": 1}, None, None),
    "with a margin": objects(pd.Period("2024Q1"), pd.Interval(0, 1.5), "All"),
    "months": pd.Series(["2024-01", None, "2024-02"], dtype="period[M]").astype("category"),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("rows", [3, 0])
def test_a_column_comes_back_exactly(name, rows):
    series = COLUMNS[name].rename(name).iloc[:rows]
    back = read("Series", stored(series))
    pd.testing.assert_series_equal(back, series, check_exact=True)
    assert list(map(repr, back)) == list(map(repr, series))
    if rows:
        back.iloc[:1] = series.array[2:]  # its memory is its own


@pytest.mark.parametrize(
    "name",
    ["periods", "intervals", "money", "mixed gaps", "lists", "records", "vectors", "bins"],
)
def test_a_download_reads_as_the_column_does(name):
    column = COLUMNS[name].dropna()
    back = pd.read_feather(io.BytesIO(stored(COLUMNS[name].to_frame("a"))))["a"].dropna()
    assert plain_form(back.tolist()) == plain_form(column.tolist())


TABLE = pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": pd.to_datetime(["2024", "2025"])})
FRAMES = {
    "every column": pd.DataFrame(COLUMNS),
    "levels": TABLE.set_index(["b", "c"]),
    "index named as a column": TABLE.set_index("a", drop=False),
    "sliced": TABLE.iloc[::-1],
    "filtered": TABLE.iloc[[1, 0, 1]],
    "daily": TABLE.set_axis(pd.date_range("2024", periods=2, name="day")),
    "pivoted": TABLE.pivot_table("a", "b", "c"),
    "aggregated": TABLE.groupby("b").agg({"a": ["min", "max"]}),
    "numbered columns": pd.DataFrame(np.eye(2)),
    "mixed labels": TABLE.set_axis([1, "1", (1, 2)], axis=1),
    "repeated labels": TABLE.set_axis(["a", "a", "b"], axis=1),
    "no columns": pd.DataFrame(index=range(3)),
    "no columns left": TABLE[[]],
    "empty": pd.DataFrame(),
    "chunked": pd.concat([TABLE, TABLE]),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_comes_back_exactly(name):
    back = read("DataFrame", stored(FRAMES[name]))
    pd.testing.assert_frame_equal(back, FRAMES[name], check_exact=True)
    assert kinds.preview(back, plain_form) == kinds.preview(FRAMES[name], plain_form)


@pytest.mark.parametrize(
    "array",
    [np.eye(3, 2, dtype="f2").T, np.array(["a", "bc"]), np.zeros(2, "i1,f4"), np.zeros((0, 3))],
)
def test_an_array_comes_back_exactly(array):
    back = read("ndarray", stored(array))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


def test_a_cell_that_holds_itself_cannot_be_stored():
    cell = {"kids": []}
    cell["kids"].append({"parent": cell})
    with pytest.raises(kinds.CannotStore):
        stored(objects(cell))


def test_the_estimate_never_passes_the_real_size():
    frame = pd.DataFrame({"n": range(5000), "text": ["x" * 100_000, *["y"] * 4999]})
    for value in (frame, frame["n"], frame["n"].to_numpy(), pa.table(frame), frame.iloc[1:]):
        size = len(text := Encoder(1 << 30).encode(value))
        assert least_json_values(value) <= jsontext.scan.shape_of(text).values
        assert size / 4 < least_json_size(value, plain_form, size) <= size


def test_the_guest_counts_values_as_the_service_does(monkeypatch):
    text = Encoder(1 << 20).encode(TABLE.assign(b="[{,:"))
    for spare, too_large in ((0, False), (-1, True)):
        monkeypatch.setattr(
            protocol, "MAX_JSON_VALUES", jsontext.scan.shape_of(text).values + spare
        )
        assert is_too_large(text.decode(), 1 << 20) == too_large


def test_datasets_that_only_together_are_too_large_go_by_reference(tmp_path):
    frame = pd.DataFrame({"text": ["x" * 3000, *["y"] * 99]})
    encoder = Encoder(7000, (str(tmp_path), 7000))
    assert encoder.encode({"a": frame, "b": frame, "n": 1}) == b'{"a":[],"b":[],"n":1}'
    for each in encoder.head["datasets"]:
        assert read("DataFrame", (tmp_path / each["file"]).read_bytes()).equals(frame)


def arrow_file(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def no_data(kind, length, *children):
    buffers = [None] * kind.num_buffers
    return pa.Array.from_buffers(kind, length, buffers, children=list(children) or None)


def with_notes(old, new, dtype="Int64"):
    table = formats.storable(pd.DataFrame({"a": [1, None]}, dtype=dtype))
    notes = table.schema.metadata[b"toolcell"].replace(old, new)
    return arrow_file(table.replace_schema_metadata({"toolcell": notes}))


NULLS = no_data(pa.null(), 1 << 30)
EXTENSION = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": "x"}
FORGED = {
    "extension type": lambda: arrow_file(
        pa.table([[1]], pa.schema([pa.field("a", pa.int64(), metadata=EXTENSION)]))
    ),
    "compressed": lambda: arrow_file(pa.table({"a": np.zeros(1000)}), compression="zstd"),
    "several batches": lambda: arrow_file(pa.table({"a": pa.chunked_array([[1], [2]])})),
    "MB of memory": lambda: arrow_file(pa.table({"a": NULLS})),
    "more than 64": lambda: arrow_file(
        pa.table({"a": pa.LargeListArray.from_arrays([0, len(NULLS)], NULLS)})
    ),
    "unusual type": lambda: arrow_file(
        pa.table({"a": pa.RunEndEncodedArray.from_arrays([1 << 30], ["x"])})
    ),
    "an unusual type": lambda: arrow_file(
        pa.table({"a": pa.array([1], pa.timestamp("s", "dateutil//etc/hosts"))})
    ),
    "its note": lambda: with_notes(b"Int64", b"Sparse[int]"),
    "their labels": lambda: arrow_file(
        formats.storable(pd.cut(pd.Series([1]), [0, 1]).to_frame()).set_column(
            0, "0", pa.array(["(0, 9]"], pa.large_string()).dictionary_encode()
        )
    ),
    "a cell's array": lambda: arrow_file(
        formats.storable(objects(1, "a").to_frame()).set_column(
            0, "0", [['{"pandas array": ["Int64", ["1"]]}'] * 2]
        )
    ),
    "take more than": lambda: arrow_file(
        pa.table({"a": pa.StructArray.from_arrays([pa.nulls(10_000)], ["key" * 10_000])})
    ),
    "would take more": lambda: with_notes(b"[0, 2, 1]", b"[0, 1000000000000, 1]"),
    "not an Arrow file": lambda: pickle.dumps(TABLE),
}


@pytest.mark.parametrize("cause", FORGED)
def test_a_forged_arrow_file_is_refused(cause):
    with pytest.raises(kinds.BadFile, match=cause):
        read("DataFrame", FORGED[cause]())


def test_a_table_loses_the_metadata_that_pandas_would_act_on():
    assert read("pyarrow.Table", arrow_file(pa.table(TABLE))).schema.metadata is None


@pytest.mark.parametrize(
    ("descr", "shape"), [("|O", (1,)), ("<f8", (1 << 40,)), ("<f8", (1 << 40, 0)), ("|V0", (9,))]
)
def test_a_forged_array_is_refused(descr, shape):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(kinds.BadFile):
        read("ndarray", file.getvalue())


def received(content, shown, preview=None):
    root = {"table": shown}
    described = {"path": ["table"], "kind": "DataFrame", "data": "", "preview": preview}
    receiving.restore(receiving.find([described], root, 1 << 20, lambda _: content), root)
    return root["table"]


def test_a_copy_that_differs_from_the_checked_json_is_ignored():
    rows = plain_form(TABLE)
    assert received(stored(TABLE), rows).equals(TABLE)
    assert received(stored(TABLE.assign(a=9)), rows) == rows


def test_a_file_that_differs_from_its_preview_is_refused():
    preview = kinds.preview(TABLE, plain_form)
    assert received(stored(TABLE), {}, preview).equals(TABLE)
    for forged in (TABLE.assign(a=9), TABLE.assign(d=1), pd.concat([TABLE] * 9)):
        with pytest.raises(Refusal, match="differs from its preview"):
            received(stored(forged), {}, preview)
