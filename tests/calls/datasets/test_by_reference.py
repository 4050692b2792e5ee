"""Datasets pass between tools with their types, whatever their size."""

import io

import pandas as pd
import pytest

from support import authors
from support.cli import Shell
from support.console import Console
from support.dataset_tools import COUNT, LOAD, SAME, WIDE, value
from support.server import ok, refused

author = authors.author


def test_a_million_rows_pass_with_their_dtypes_and_can_be_downloaded(agent):
    agent.add(LOAD)
    agent.add(
        COUNT.replace("-> int", "-> list").replace(
            "len(table)", "[len(table), *map(str, table.dtypes)]"
        )
    )
    reply = ok(agent.call("load", {"rows": 1_000_000}))
    preview, value_id = reply["result"], reply["provenance"]["value_id"]
    assert (preview["by_reference"], preview["shape"]) == ("DataFrame", [1_000_000, 5])
    assert preview["head"][1] == {
        "order (index)": 2,
        "region": "south",
        "sold_at": "2024-03-30T00:00:01+01:00",
        "units": None,
        "price": "0.10",
        "share": pytest.approx(1 / 7),
    }
    assert "refs" in reply["by_reference"]
    counted = ok(agent.call("count", refs={"table": value_id}))["result"]
    assert counted == [1_000_000, *list(preview["dtypes"].values())[1:]]
    assert counted[1:] == ["category", "datetime64[us, Europe/Oslo]", "Int64", "object", "float32"]

    shown = ok(agent.get(f"/values/{value_id}"))
    assert shown["value"] == preview
    assert [file["id"] for file in shown["files"]] == [preview["file_id"]]
    frame = pd.read_feather(io.BytesIO(agent.get(f"/files/{preview['file_id']}/content").content))
    assert list(map(str, frame.dtypes)) == counted[1:]
    assert frame.loc[1_999_998, "units"] == 2**60 + 999_999


@pytest.mark.parametrize("rows", [3, 5000])
def test_a_frame_that_fits_is_still_rows_and_keeps_its_dtypes(author, rows):
    author.add(LOAD)
    author.add(SAME)
    reply = ok(author.call("load", {"rows": rows}))
    assert len(reply["result"]) == rows
    assert reply["result"][0]["price"] == "19.90"
    assert not {"files", "by_reference"} & reply.keys()
    assert ok(author.get("/files"))["items"] == []
    refs = {"table": reply["provenance"]["value_id"]}
    assert ok(author.call("same", refs=refs))["result"] == rows
    author.add("def first(table: list[dict]) -> dict:\n    return table[0]\n")
    assert ok(author.call("first", refs=refs))["result"] == reply["result"][0]


def test_datasets_inside_a_model_and_in_a_list_of_references(author):
    shared = WIDE + (
        "import pyarrow as pa\nfrom pydantic import BaseModel\n"
        "class Report(BaseModel, arbitrary_types_allowed=True):\n"
        "    title: str\n    tables: dict[str, pd.DataFrame]\n    weights: np.ndarray\n"
        "    totals: pd.Series | None\n"
    )
    author.add(
        shared + "def report() -> Report:\n"
        "    weights, totals = np.zeros((5000, 4000), 'int8'), pd.Series([1], dtype='UInt8')\n"
        "    tables = {'big': wide(), 'small': wide(2)}\n"
        "    return Report(title='t', tables=tables, weights=weights, totals=totals)\n"
    )
    author.add(
        shared + "def look(report: Report, more: list[pa.Table]) -> list:\n"
        "    frames = [[len(t), str(t.dtypes.iloc[0])] for t in report.tables.values()]\n"
        "    tables = [[len(t), str(t.schema.types[0])] for t in more]\n"
        "    return [*frames, *tables, report.weights.shape, str(report.totals.dtype)]\n"
    )
    author.add(WIDE)
    more = [value(author, "wide"), value(author, "wide", {"rows": 1})]
    reply = ok(author.call("look", refs={"report": value(author, "report"), "more": more}))
    assert reply["result"] == [
        *([40_000, "int16"], [2, "int16"], [40_000, "int16"], [1, "int16"]),
        *([5000, 4000], "UInt8"),
    ]


@pytest.mark.parametrize(
    "annotation",
    [
        "list[Row]",
        "list[dict]",
        "list",
        "str",
        "Any",
        "Annotated[pd.DataFrame, Field(max_length=5)]",
    ],
)
def test_a_large_frame_evades_no_schema(agent, annotation):
    agent.add(WIDE)
    agent.add(
        "import pandas as pd\nfrom typing import Annotated, Any\n"
        "from pydantic import BaseModel, Field\nclass Row(BaseModel):\n    x: int\n"
        f"def take(table: {annotation}) -> int:\n    return 1\n"
    )
    error = refused(agent.call("take", refs={"table": value(agent, "wide")}), "invalid_input")
    assert "annotated as a DataFrame" in error["message"]


def test_a_result_annotation_that_cannot_be_checked_is_refused(agent):
    agent.add(WIDE.replace("-> pd.DataFrame", "-> list[dict[str, str]]"))
    assert "Annotate it as a DataFrame" in refused(agent.call("wide"), "resource_limit")["message"]


def test_a_frame_that_arrow_cannot_hold_names_the_column(agent):
    agent.add(WIDE.replace('"int16")})', '"int16"), "odd": 1j})'))
    assert "the column 'odd'" in refused(agent.call("wide"), "resource_limit")["message"]
    assert ok(agent.call("wide", {"rows": 1}))["result"][0]["odd"] == "1j"


def test_a_model_sees_the_preview_and_how_to_pass_it_on(agent):
    agent.add(WIDE)
    reply = ok(agent.post("/dispatch", json={"name": "wide", "arguments": {}}))
    assert "result" not in reply
    assert '"shape":[40000,1]' in reply["preview"]
    assert "refs" in reply["note"]


def test_an_id_in_the_wrong_place_is_explained(agent):
    agent.add(WIDE)
    agent.add(COUNT)
    made = ok(agent.call("wide"))
    for sent, advice in (
        ({"arguments": {"table": made["provenance"]["value_id"]}}, "send the id in `refs`"),
        ({"refs": {"table": made["result"]["file_id"]}}, "takes a table, not a file"),
    ):
        assert advice in refused(agent.call("count", **sent), "invalid_input")["message"]


def test_a_narrow_frame_with_too_many_values_for_json_goes_by_reference(agent):
    agent.add(WIDE.replace('"x" * 1000', '"x"'))
    assert ok(agent.call("wide", {"rows": 1_000_001}))["result"]["shape"] == [1_000_001, 1]


def test_a_person_can_get_the_data_out(admin, tmp_path):
    admin.add(WIDE)
    made = ok(admin.call("wide"))
    value_id, file_id = made["provenance"]["value_id"], made["result"]["file_id"]
    console = Console(admin)
    assert f"/files/{file_id}" in console.get(f"/calls/{made['call_id']}").text
    assert len(pd.read_feather(io.BytesIO(console.get(f"/files/{file_id}").content))) == 40_000
    shell = Shell(tmp_path, TOOLCELL_URL=str(admin.base_url), TOOLCELL_TOKEN=admin.token)
    assert f"download {file_id}" in shell.run("value", value_id)[1]
