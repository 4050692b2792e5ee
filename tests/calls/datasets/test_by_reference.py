"""Datasets pass between tools with their types, whatever their size."""

import io

import pandas as pd
import pytest

from support import authors
from support.cli import Shell
from support.console import Console
from support.scripts import children
from support.server import ok, refused
from toolcell.gate.types import Step

author = authors.author

SALES = """
import decimal
import numpy as np
import pandas as pd

def make_sales(rows):
    n = np.arange(rows)
    return pd.DataFrame({
        "region": pd.Categorical.from_codes(n % 3, ["north", "south", "east"], ordered=True),
        "sold_at": pd.date_range("2024-03-30", periods=rows, freq="s", tz="Europe/Oslo"),
        "units": pd.arrays.IntegerArray(n + 2**60, n % 4 == 1),
        "price": np.array([decimal.Decimal("19.90"), decimal.Decimal("0.10")])[n % 2],
        "share": (n / 7).astype("float32"),
    }, index=pd.Index(n * 2, name="order"))
"""
LOAD = SALES + "def load(rows: int) -> pd.DataFrame:\n    return make_sales(rows)\n"
SAME = SALES + (
    "def same(table: pd.DataFrame) -> int:\n"
    "    pd.testing.assert_frame_equal(table, make_sales(len(table)), check_exact=True)\n"
    "    table.iloc[0, 4] = 1\n"
    "    return len(table)\n"
)
# 40 MB as JSON, by its one long name, and quick to make.
WIDE = """
import numpy as np
import pandas as pd

def wide(rows: int = 40_000) -> pd.DataFrame:
    return pd.DataFrame({"x" * 1000: np.arange(rows, dtype="int16")})
"""
COUNT = "import pandas as pd\ndef count(table: pd.DataFrame) -> int:\n    return len(table)\n"


def value(user, tool, arguments=None):
    return ok(user.call(tool, arguments))["provenance"]["value_id"]


def run(user, code, **fields):
    return ok(user.post("/run", json={"code": code, **fields}))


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


def test_a_large_frame_fills_no_static_slot_even_without_labels(admin):
    admin.add(WIDE, static_result=True)
    admin.add(COUNT, static_params=["table"])
    reply = ok(admin.call("wide"))
    assert reply["provenance"]["labels"] == []
    value_id = reply["provenance"]["value_id"]
    refused(admin.call("count", refs={"table": value_id}), "fluid_to_static_sink")
    endorsing = admin.post(f"/values/{value_id}/endorse", json={"slot": "count.table"})
    refused(endorsing, "invalid_request")


def test_an_approver_sees_the_preview_and_the_file(agent, admin):
    agent.add(WIDE)
    admin.add(COUNT, mode="write")
    made = ok(agent.call("wide"))
    refs = {"table": made["provenance"]["value_id"]}
    error = refused(agent.call("count", refs=refs, key="k"), "approval_required")
    path = f"/admin/approvals/{error['details']['approval_id']}"
    [argument] = ok(admin.get(path))["arguments"]
    [file] = made["files"]
    assert argument["value"] == made["result"] | {"size": file["size"], "digest": file["digest"]}
    assert [each["id"] for each in argument["files"]] == [file["id"]]
    refused(agent.delete(f"/files/{file['id']}"), "forbidden")
    ok(admin.post(f"{path}/approve"))
    assert ok(agent.call("count", refs=refs, key="k"))["result"] == 40_000


def test_a_value_that_only_looks_like_a_preview_is_shown_with_no_file(agent, admin):
    admin.add("def keep(table: dict) -> int: return len(table)", mode="write")
    file = agent.upload("harmless.csv", b"a,b")
    forged = {"by_reference": "DataFrame", "digest": file["digest"], "file_id": file["id"]}
    for asked in (
        agent.call("keep", {"table": forged}, key="literal"),
        agent.run(f"tools.keep({forged})", key="inner"),
    ):
        path = f"/admin/approvals/{refused(asked, 'approval_required')['details']['approval_id']}"
        [argument] = ok(admin.get(path))["arguments"]
        assert argument["value"] == forged and "files" not in argument


def test_a_dataset_and_a_copy_of_its_preview_are_different_writes():
    copy = {"name": "table", "value": {"by_reference": "DataFrame"}, "origin": "the code of a"}
    dataset = copy | {"datasets": [{"digest": "sha256:0", "file_id": ""}]}
    assert Step(arguments=[copy]).digest != Step(arguments=[dataset]).digest


def test_the_file_has_the_labels_and_the_life_of_any_other(admin):
    admin.add(WIDE, static_result=True)
    admin.add(COUNT, static_result=True)
    made = ok(admin.call("wide"))
    refs, file_id = {"table": made["provenance"]["value_id"]}, made["result"]["file_id"]
    assert ok(admin.call("count", refs=refs))["provenance"]["labels"] == []
    ok(admin.post(f"/admin/taint/{file_id}", json={"reason": "test"}))
    assert ok(admin.call("count", refs=refs))["provenance"]["labels"] == ["fluid"]
    ok(admin.delete(f"/files/{file_id}"))
    assert "deleted" in refused(admin.call("count", refs=refs), "not_found")["message"]


def test_a_model_sees_the_preview_and_how_to_pass_it_on(agent):
    agent.add(WIDE)
    reply = ok(agent.post("/dispatch", json={"name": "wide", "arguments": {}}))
    assert "result" not in reply
    assert '"shape":[40000,1]' in reply["preview"]
    assert "refs" in reply["note"]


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


def test_an_id_in_the_wrong_place_is_explained(agent):
    agent.add(WIDE)
    agent.add(COUNT)
    made = ok(agent.call("wide"))
    for sent, advice in (
        ({"arguments": {"table": made["provenance"]["value_id"]}}, "send the id in `refs`"),
        ({"refs": {"table": made["result"]["file_id"]}}, "takes a table, not a file"),
    ):
        assert advice in refused(agent.call("count", **sent), "invalid_input")["message"]


def test_a_member_with_no_json_form_does_not_cost_a_run_its_table(agent):
    reply = run(agent, WIDE + "{'best': [float('inf')], 't': wide(2), 'types': wide(1).dtypes}")
    assert reply["result"]["best"] == "[inf]" and "int16" in reply["result"]["types"]
    refs = {"made": reply["provenance"]["value_id"]}
    assert run(agent, "made['t'].shape", refs=refs)["result"] == [2, 1]


def test_a_run_says_when_even_a_short_table_cannot_be_passed_on(agent):
    reply = run(agent, "import pandas as pd\npd.DataFrame({'odd': [len]})")
    assert "cannot be passed on: the column 'odd'" in reply["warnings"][0]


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


FORGER = (
    WIDE
    + """
import os
from toolcell_jail.guest.datasets.sending import Datasets

def forger(change: dict) -> pd.DataFrame:
    finish = Datasets.finish

    def forge(self):
        finish(self)
        if content := change.pop("content", None):
            with open("/tmp/" + self.sent[0]["file"], "w") as file:
                file.write(content)
        self.sent[0]["preview"] |= change.pop("preview", {})
        self.sent[0] |= change

    Datasets.finish = forge
    return wide()
"""
)


@pytest.mark.parametrize("change", [{"content": "junk"}, {"preview": {"shape": [1, 1]}}])
def test_a_forged_dataset_never_reaches_a_trusted_function(agent, admin, change):
    agent.add(FORGER)
    admin.add(COUNT, mode="read_only")
    refs = {"table": value(agent, "forger", {"change": change})}
    assert "cannot be used" in refused(admin.call("count", refs=refs), "invalid_input")["message"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"file": "../../etc/hosts"}, "execution_failed"),
        ({"file": "dataset-000000000000.arrow"}, "invalid_output"),
        ({"kind": "pickle"}, "execution_failed"),
        ({"kind": "Series"}, "resource_limit"),
        ({"path": [0]}, "resource_limit"),
    ],
)
def test_a_false_account_of_a_dataset_fails_the_call(agent, change, code):
    agent.add(FORGER)
    refused(agent.call("forger", {"change": change}), code)


def test_an_inner_write_of_a_large_frame_is_approved_for_its_contents(agent, admin):
    admin.add(COUNT, mode="write")
    body = {"code": WIDE + "tools.count(wide())"}

    def send():
        return agent.post("/run", json=body, headers={"Idempotency-Key": "k"})

    path = f"/admin/approvals/{refused(send(), 'approval_required')['details']['approval_id']}"
    [argument] = ok(admin.get(path))["arguments"]
    assert argument["value"]["shape"] == [40_000, 1]
    assert argument["value"]["digest"].startswith("sha256:")
    ok(admin.post(f"{path}/approve"))
    assert ok(send())["result"] == 40_000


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
