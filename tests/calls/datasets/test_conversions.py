"""A table of one library reaches a parameter of another's with the same values."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support.server import ok, refused
from toolcell_jail.guest.datasets.conversions import as_kind
from toolcell_jail.guest.datasets.kinds import BadFile, Budget, CannotStore
from toolcell_jail.guest.results.encoding import plain_form


def in_arrow(frame):
    return as_kind(frame, "pyarrow.Table", Budget(64 << 20))


def objects(*cells):
    return pd.DataFrame({"v": pd.Series(np.fromiter(cells, object), dtype=object)})


@pytest.mark.parametrize(
    ("frame", "values"),
    [
        (objects(Decimal("9.25"), Decimal(100)), [Decimal("9.25"), 100]),
        (objects(9, np.int8(100), 2.5), [9, 100, 2.5]),
        (objects("a", None, np.float32("nan"), pd.NA), ["a", None, None, None]),
        (objects(["a"], ("b",), np.array([], object)), [["a"], ["b"], []]),
        (objects({"a": 1}, {"b": "x"}), [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        (objects(np.array(["2024"], "M8[ns]")), [[dt.datetime(2024, 1, 1)]]),
        (objects(dt.time(9, 30)), [dt.time(9, 30)]),
        (objects(uuid.UUID(int=1)), [str(uuid.UUID(int=1))]),
        (pd.DataFrame({"v": [1.5, np.nan]}), [1.5, None]),
        (pd.DataFrame({"v": pd.PeriodIndex(["2024-01", None], freq="M")}), ["2024-01", None]),
        (pd.DataFrame({"v": pd.cut([1, 5], [0, 2])}), ["(0, 2]", None]),
    ],
)
def test_a_column_gets_the_type_that_arrow_has_for_its_values(frame, values):
    assert in_arrow(frame)["v"].to_pylist() == values


@pytest.mark.parametrize(
    "cells",
    [
        ("a", 1),
        ("a", b"b"),
        (1.5, True),
        (2**60 + 1, 0.5),
        ([dt.date(2024, 1, 1)], [dt.datetime(2024, 1, 1, 5)]),
        (pd.Timestamp(1),),
    ],
)
def test_a_column_that_arrow_would_change_is_refused(cells):
    with pytest.raises(CannotStore, match="the column 'v'"):
        in_arrow(objects(*cells))


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(CannotStore, match="the same name"):
        in_arrow(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_records_whose_keys_all_differ_are_refused_before_they_fill_memory():
    with pytest.raises(BadFile, match="64 MB"):
        in_arrow(objects(*({str(n): n} for n in range(5000))))


YEARS = pd.DataFrame({"year": [2020, 2021, 2022], "v": [5, 6, 7]})


@pytest.mark.parametrize(
    "frame",
    [
        YEARS.set_axis(pd.RangeIndex(2020, 2023, name="from")),
        YEARS.set_index("year", drop=False),
        YEARS[YEARS.v != 6],
        YEARS.groupby("year").agg({"v": ["min", "max"]}),
    ],
)
def test_the_columns_are_those_of_its_json(frame):
    assert in_arrow(frame).to_pylist() == plain_form(frame)


def test_integers_beside_a_gap_stay_integers_at_any_depth():
    big = 2**60 + 1
    table = pa.table({"a": [big, None], "b": [[big, None], []], "c": [{"id": big}, {"id": None}]})
    assert plain_form(as_kind(table, "DataFrame", Budget(1 << 20))) == table.to_pylist()


def test_a_tool_gets_the_values_or_the_name_of_the_column_at_fault(agent):
    agent.add("import pyarrow as pa\ndef last(t: pa.Table) -> list:\n    return t['v'][-1].as_py()")
    frame = "import pandas as pd\npd.DataFrame({'v': [['a'], %s] * 30_000})"

    def call(cell):
        made = ok(agent.run(frame % cell))
        return agent.call("last", refs={"t": made["provenance"]["value_id"]})

    assert ok(call("('b', 'c')"))["result"] == ["b", "c"]
    assert "the column 'v' has values" in refused(call("1"), "invalid_input")["message"]
