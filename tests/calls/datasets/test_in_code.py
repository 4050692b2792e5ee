"""Datasets in runs and inner calls: as arguments, results and last values."""

import pytest

from support.dataset_tools import COUNT, LOAD, SALES, SAME, WIDE, run
from support.scripts import children
from support.server import ok, refused


@pytest.mark.parametrize("rows", [3, 20_000])
def test_code_gets_frames_from_tools_and_passes_them_on(agent, rows):
    agent.add(LOAD)
    agent.add(SAME)
    agent.add(
        "def last(skip: list[int], table: list[dict]) -> list:\n"
        "    return [skip, table[-1]['order']]\n"
    )
    code = f"""
df = tools.load({rows})
[type(df).__name__, tools.same(df), tools.same(table=df), tools.last(iter([1]), df)]
"""
    reply = run(agent, code)
    assert reply["result"] == ["DataFrame", rows, rows, [[1], 2 * rows - 2]]
    assert reply["files"] == ok(agent.get("/files"))["items"] == []


@pytest.mark.parametrize("rows", [3, 100_000])
def test_a_column_gives_its_values_where_only_a_list_will_do(agent, rows):
    agent.add("""
        import pandas as pd
        def ends(ids: list[int] | None, series: pd.Series, either: list | dict = ()) -> list:
            return [ids[0], ids[-1], len(ids), series.index[0], type(either).__name__]
    """)
    code = f"""
import pandas as pd
ids = pd.Series(range({rows}), index=range(7, {rows} + 7))
[tools.ends(ids[::-1], ids, ids[:1]), await tools.ends.aio(pd.concat([ids, ids]), series=ids)]
"""
    assert run(agent, code)["result"] == [
        [rows - 1, 0, rows, 7, "dict"],
        [0, rows - 1, 2 * rows, 7, "tuple"],
    ]


def test_code_passes_a_small_frame_that_json_would_refuse_or_change(agent):
    agent.add(
        "import pandas as pd\ndef keep(table: pd.DataFrame) -> pd.DataFrame:\n    return table"
    )
    agent.add("def rows(table: list[dict]) -> int:\n    return len(table)")
    code = """
import pandas as pd
nan, infinite = (pd.DataFrame({"ratio": [0.5, float(text)]}) for text in ("nan", "inf"))
for frame in (nan, infinite, nan[["ratio", "ratio"]]):
    pd.testing.assert_frame_equal(tools.keep(frame), frame)
try:
    tools.rows(infinite)
except tools.ToolError as error:
    print(error)
"""
    reply = run(agent, code)
    assert reply["stdout"].startswith("invalid_input: rows: args[0][1].ratio: infinity has no JSON")
    assert "warnings" not in reply


@pytest.mark.parametrize("rows", [3, 20_000])
def test_the_last_value_of_a_run_passes_on(agent, rows):
    agent.add(SAME)
    reply = run(agent, SALES + f"make_sales({rows})")
    assert "north" in str(reply["result"])
    refs = {"table": reply["provenance"]["value_id"]}
    assert ok(agent.call("same", refs=refs))["result"] == rows
    assert run(agent, "str(table.units.dtype)", refs=refs)["result"] == "Int64"


def test_a_table_that_a_run_showed_as_text_is_text_to_a_str(agent):
    agent.add("def echo(text: str) -> str:\n    return text\n")
    reply = run(agent, "import pandas as pd\npd.DataFrame({'a': [1]})")
    refs = {"text": reply["provenance"]["value_id"]}
    assert ok(agent.call("echo", refs=refs))["result"] == reply["result"] == "   a\n0  1"


@pytest.mark.parametrize("annotation", ["", ": Any", ": list[dict]"])
def test_and_to_nothing_else(agent, annotation):
    agent.add(f"from typing import Any\ndef size(rows{annotation}) -> int:\n    return len(rows)")
    shown = run(agent, "import pandas as pd\npd.DataFrame({'a': range(300)})")
    refs = {"rows": (value_id := shown["provenance"]["value_id"])}
    assert "a run's `refs`" in refused(agent.call("size", refs=refs), "invalid_input")["message"]
    assert run(agent, "tools.size(rows)", refs=refs)["result"] == 300
    read = {"name": "toolcell", "arguments": {"action": "read", "id": value_id}}
    assert "This is a preview" in ok(agent.post("/dispatch", json=read))["text"]


def test_a_member_with_no_json_form_does_not_cost_a_run_its_table(agent):
    reply = run(agent, WIDE + "{'best': [float('inf')], 't': wide(2), 'types': wide(1).dtypes}")
    assert reply["result"]["best"] == "[inf]" and "int16" in reply["result"]["types"]
    refs = {"made": reply["provenance"]["value_id"]}
    assert run(agent, "made['t'].shape", refs=refs)["result"] == [2, 1]


def test_a_run_says_when_even_a_short_table_cannot_be_passed_on(agent):
    reply = run(agent, "import pandas as pd\npd.DataFrame({'odd': [len]})")
    assert "cannot be passed on: the column 'odd'" in reply["warnings"][0]


def test_a_frame_that_code_passes_on_unchanged_is_stored_once(agent, admin):
    agent.add(LOAD)
    agent.add(COUNT)
    load, count = children(admin, run(agent, "tools.count(tools.load(20_000))"))
    [stored] = load["detail"]["outputs"]
    assert count["result"] == 20_000 and stored in count["detail"]["parents"]


def test_a_signature_says_what_code_gets(agent):
    agent.add(COUNT.replace("-> int", "-> pd.DataFrame"))
    agent.add(WIDE.replace("-> pd.DataFrame", "-> list[dict]"))
    assert "count(table: DataFrame) -> DataFrame" in agent.get("/tools/count").text
    assert run(agent, "type(tools.wide(2)).__name__")["result"] == "list"


def test_the_members_of_a_run_s_last_value_pass_on(agent):
    reply = run(agent, WIDE + "{'all': wide(), 1: wide(1)}")
    assert reply["result"]["all"]["shape"] == [40_000, 1]
    assert isinstance(reply["result"]["1"], str)
    refs = {"tables": reply["provenance"]["value_id"]}
    code = "[[len(each), str(each.dtypes.iloc[0])] for each in tables.values()]"
    assert run(agent, code, refs=refs)["result"] == [[40_000, "int16"], [1, "int16"]]


def test_a_run_still_shows_an_array_that_there_is_no_room_to_store(agent):
    reply = run(agent, "import numpy as np\nnp.broadcast_to(1.0, (9000, 9000))")
    assert reply["result"].startswith("array([[1., 1.")
    assert "it takes 617 MB" in reply["warnings"][0]


def test_a_run_is_told_when_its_data_is_only_shown(agent):
    reply = run(agent, "[{'ratio': float('inf')}] * 100")
    assert isinstance(reply["result"], str)
    assert "shown as text" in reply["warnings"][0] and "result[0].ratio" in reply["warnings"][0]
    assert "warnings" not in run(agent, "object(), 1")


def test_a_run_gets_the_library_of_a_frame_in_its_refs(agent):
    made = run(agent, "import polars\npolars.DataFrame({'a': [1, 2]})")
    refs = {"table": made["provenance"]["value_id"]}
    assert ok(agent.run("table['a'].sum()", refs=refs))["result"] == 3
