"""Tools with dependencies from the real package index, through HTTP, under both launchers."""

import pytest

from support.prebuilt import preinstall
from support.server import Server, ok, refused

# The service fetches every other package itself.
LARGE = ["pandas", "pyarrow", "scipy", "matplotlib", "lxml", "openpyxl"]
SPREADSHEET = """
import io
import pandas as pd

def round_trip(values: list[int]) -> list[int]:
    frame = pd.DataFrame({"n": values})
    frame.to_excel("a.xlsx", index=False, engine="openpyxl")
    frame.to_excel("b.xlsx", engine="xlsxwriter")
    frame.to_parquet("a.parquet")
    frame.plot().figure.savefig("a.png")
    assert "| " in frame.to_markdown()
    assert round(frame["n"].corr(frame["n"] ** 2, method="spearman"), 6) == 1
    copies = pd.read_excel("a.xlsx"), pd.read_excel("a.xlsx", engine="calamine")
    copies += pd.read_excel("b.xlsx"), *pd.read_html(io.StringIO(frame.style.to_html()))
    return [int(copy["n"].sum()) for copy in (*copies, pd.read_parquet("a.parquet"))]
"""


@pytest.fixture(scope="module", params=["bubblewrap", "docker"])
def server(request, tmp_path_factory):
    if request.param == "docker":
        request.getfixturevalue("docker_engine")
    preinstall(data := tmp_path_factory.mktemp("dependencies") / "data", LARGE)
    started = Server(data, jail=request.param)
    yield started
    started.stop()


def declaring(requirement, source):
    return f'# /// script\n# dependencies = ["{requirement}"]\n# ///\n{source}'


def test_each_tool_gets_the_version_that_it_declared(agent):
    versions = {"older": "1.15.0", "newer": "1.16.0"}
    for name, version in versions.items():
        source = f"import six\ndef {name}() -> str: return six.__version__"
        assert f"six=={version}" in agent.add(declaring(f"six=={version}", source))["requirements"]
    assert {name: ok(agent.call(name))["result"] for name in versions} == versions


POLARS = """
import sys
AHEAD = "polars" in sys.modules
import polars as pl
try:
    AT_TOP = pl.Series([object()]).dtype
except BaseException as error:
    AT_TOP = error

def shuffled() -> list:
    doubled = pl.DataFrame({"n": [1, 2]}).select(pl.col("n").map_elements(lambda n: 2 * n))
    order = pl.Series(range(100)).shuffle().to_list()
    return [AHEAD, str(AT_TOP), doubled["n"].to_list(), str(order)]
"""


def test_polars_is_imported_ahead_though_it_starts_a_thread(agent):
    """Columns of objects and Python callbacks both need the step that is put off."""
    agent.add(declaring("polars", POLARS))
    results = [ok(agent.call("shuffled"))["result"] for _ in range(8)]
    results.append(ok(agent.run(declaring("polars", POLARS + "shuffled()")))["result"])
    assert [each[:3] for each in results] == [[True, "Object", [2, 4]]] * 9
    assert len({each[3] for each in results}) == 9


def test_tables_pass_between_polars_and_pandas_unchanged(agent):
    imports = "import pandas as pd, polars as pl\nfrom decimal import Decimal\n"
    agent.add(imports + "def top(t: pl.DataFrame) -> list:\n    return t.max().row(0)")
    agent.add(imports + "def ticks(t: pd.DataFrame) -> int:\n    return t.v[0].value")
    code = """
at = pd.to_datetime(["2024-01-01T05:30+05:30", None])
frame = pd.DataFrame({"price": [Decimal("9.25"), Decimal(100)], "at": at})
tools.top(frame), tools.ticks(pl.DataFrame({"v": [123_456_789]}).cast(pl.Datetime("ns")))
"""
    reply = ok(agent.run(imports + code))
    assert reply["result"] == [["100.00", "2024-01-01T00:00:00+00:00"], 123_456_789]


def test_top_level_code_that_does_not_call_polars_runs_only_once(agent):
    source = """
import traceback
import polars as pl
LOADED_BY = [frame.f_code.co_name for frame, _ in traceback.walk_stack(None)]

def objects() -> list:
    return ["prepare" in LOADED_BY, str(pl.Series([object()]).dtype)]
"""
    agent.add(declaring("polars", source))
    assert [ok(agent.call("objects"))["result"] for _ in range(8)][-1] == [True, "Object"]


def test_a_run_gets_what_it_declared_and_works_in_its_folder(agent):
    agent.upload("old", b"six ")
    code = "import os, six\nos.rename('old', 'new')\nopen('new', 'a').write(six.__version__)"
    ok(agent.run(declaring("six==1.16.0", code)))
    found = ok(agent.run("import os\n{name: open(name).read() for name in os.listdir()}"))
    assert found["result"] == {"new": "six 1.16.0"}


def test_an_allowed_import_needs_no_declaration_and_works_beside_pydantic(agent):
    agent.add("""
        import humanize, pydantic
        class Disk(pydantic.BaseModel):
            size: int
        def describe(disk: Disk) -> str: return humanize.naturalsize(disk.size)
    """)
    assert ok(agent.call("describe", {"disk": {"size": 2000}}))["result"] == "2.0 kB"


@pytest.mark.parametrize("declares", [False, True])
def test_importing_pandas_is_enough_for_all_that_it_can_do_with_allowed_packages(agent, declares):
    # Declaring anything makes an environment, even where a plain cell has pandas.
    tool = agent.add(
        declaring("pandas", SPREADSHEET) if declares else SPREADSHEET, timeout_ms=60_000
    )
    assert ok(agent.call("round_trip", {"values": [1, 2, 4]}))["result"] == [7] * 5
    assert any(pin.startswith("tabulate==") for pin in tool["requirements"]) or not declares


def test_an_inner_call_passes_a_large_frame_and_a_file_between_cells(agent):
    agent.add("""
        import pandas as pd, pathlib
        def scale(table: pd.DataFrame, by: pathlib.Path) -> pd.DataFrame:
            return table * int(by.read_text())
    """)
    code = """
        import pandas as pd
        open("by.txt", "w").write("2")
        doubled = tools.scale(pd.DataFrame({"n": [1] * 200_000}, dtype="Int16"), "by.txt")
        [str(doubled.n.dtype), doubled.n.sum()]
    """
    assert ok(agent.run(code, timeout_ms=60_000))["result"] == ["Int16", 400_000]


def test_code_gets_the_library_of_what_a_tool_returns(agent):
    agent.add("import numpy as np\ndef prices() -> np.ndarray:\n    return np.arange(2)")
    agent.add("import tools\ndef doubled() -> list:\n    return list(tools.prices() * 2)")
    assert ok(agent.call("doubled"))["result"] == [0, 2]
    assert ok(agent.run("tools.prices() * 2"))["result"] == [0, 2]


def test_a_dataset_whose_library_is_missing_fails_only_if_it_is_used(agent):
    agent.add("import polars\ndef stats() -> dict:\n    return dict(n=1, t=polars.DataFrame([1]))")
    assert ok(agent.run("tools.stats()['n']", timeout_ms=60_000))["result"] == 1
    error = refused(agent.run("print(tools.stats())"), "execution_failed")
    assert "result.t: the code must import polars" in error["message"]


def test_code_does_without_a_result_s_library_that_its_own_packages_rule_out(agent):
    agent.add("import pandas as pd\ndef rows() -> pd.DataFrame:\n    return pd.DataFrame()")
    source = declaring(
        "python-dateutil==2.6.1", "import tools\ndef ping() -> None:\n    tools.rows()"
    )
    assert not any(pin.startswith("pandas") for pin in agent.add(source)["requirements"])


@pytest.mark.parametrize("role", ["agent", "human"])
def test_pandas_writes_with_openpyxl_unless_the_tool_names_xlsxwriter(user, role):
    author = user(role)
    for engine, first_line in (("openpyxl", ""), ("xlsxwriter", "import xlsxwriter")):
        source = f"""
{first_line}
import pandas as pd
def engine() -> str:
    with pd.ExcelWriter("a.xlsx") as writer:
        pd.DataFrame([1]).to_excel(writer)
        return writer.engine
"""
        author.add(declaring("pandas", source), name="engine", timeout_ms=60_000)
        assert ok(author.call("engine"))["result"] == engine


def test_a_parser_that_is_named_in_a_string_and_a_package_that_comes_with_another(agent):
    source = """
import bs4, joblib
def first(html: str) -> list:
    return [bs4.BeautifulSoup(html, "lxml").p.text, len(joblib.hash(html))]
"""
    assert any(pin.startswith("lxml==") for pin in agent.add(source)["requirements"])
    assert ok(agent.call("first", {"html": "<p>a<p>b"}))["result"] == ["a", 32]


def test_a_run_gets_the_packages_that_a_module_of_its_folder_imports(agent):
    agent.upload("bars.py", b"from tqdm import tqdm\nTOTAL = sum(tqdm(range(4)))")
    assert ok(agent.run("import bars\nbars.TOTAL"))["result"] == 6


def test_pdfplumber_needs_no_approval(agent):
    code = """
        import pdfplumber
        from reportlab.pdfgen.canvas import Canvas
        canvas = Canvas("a.pdf")
        canvas.drawString(99, 700, "Total 42")
        canvas.save()
        page = pdfplumber.open("a.pdf").pages[0]
        page.extract_text(), page.to_image().original.width
    """
    assert ok(agent.run(code))["result"] == ["Total 42", 596]


def test_a_run_that_loads_a_pickle_gets_the_library_of_the_run_that_saved_it(agent, admin):
    ok(
        agent.run(
            "import pickle, arrow\nopen('day', 'wb').write(pickle.dumps(arrow.get(2030, 1, 2)))"
        )
    )
    assert ok(agent.run("import pickle\npickle.load(open('day', 'rb')).year"))["result"] == 2030
    ok(admin.post("/admin/dependencies/python-dateutil/deny"))
    refused(agent.run("import arrow"), "approval_denied")
    ok(agent.run("import pickle"))


def test_a_pickle_may_have_been_saved_through_a_module_of_the_folder(agent):
    agent.upload("kept.py", b"import pickle\ndef save(it): pickle.dump(it, open('day', 'wb'))")
    ok(agent.run("import pickle, arrow, kept\nkept.save(arrow.get(2030, 1, 2))"))
    assert ok(agent.run("import pickle\npickle.load(open('day', 'rb')).year"))["result"] == 2030


def test_a_run_that_loads_a_pickle_gets_the_packages_that_its_saver_declared(server):
    agent, admin = (server.user(role, workspace="pickles") for role in ("agent", "admin"))
    ok(admin.post("/admin/dependencies/python-box/allow"))  # whose module is `box`
    save = "import box, pickle\nopen('saved', 'wb').write(pickle.dumps(box.Box(n=7)))"
    load = "import pickle, sys\npickle.load(open('saved', 'rb')).n, sys.modules['box'].__version__"
    ok(agent.run(declaring("python-box==7.1.1", save)))
    assert ok(agent.run(load))["result"] == [7, "7.1.1"]
    report = f"import json\njson.dump(1, open('report', 'w'))\n{load}"
    assert ok(agent.run(declaring("python-box==7.2.0", report)))["result"] == [7, "7.2.0"]
    assert ok(agent.run(load))["result"] == [7, "7.1.1"]  # since that run saved no pickle
    ok(admin.post("/admin/dependencies/python-box/deny"))
    assert refused(agent.run(load), "execution_failed")["details"]["missing_module"] == "box"


def test_a_missing_module_is_answered_with_the_packages_that_its_workspace_allows(server):
    agent, admin = (server.user(role, workspace="listing") for role in ("agent", "admin"))
    ok(admin.post("/admin/dependencies/xgboost-cpu/allow"))
    ok(admin.post("/admin/dependencies/tqdm/deny"))
    run = refused(agent.run("import cv2"), "execution_failed")
    submit = refused(agent.submit("import cv2\ndef look(): ..."), "definition_load_error")
    for message in (run["message"], submit["message"]):
        assert "xgboost-cpu" in message and "pandas" in message and "tqdm" not in message
    assert "xgboost-cpu" not in server.user("agent").run("import cv2").text


def test_a_missing_module_is_answered_with_its_package_which_is_not_installed(agent, admin):
    error = refused(agent.submit("import cv2\ndef see(): ..."), "definition_load_error")
    assert '# dependencies = ["opencv-python-headless"]' in error["message"]
    assert agent.add("def late() -> None:\n    from Crypto import Hash")["requirements"] == []
    assert '["pycryptodome"]' in refused(agent.call("late"), "execution_failed")["message"]
    assert ok(admin.get("/admin/dependencies"))["items"] == []


def test_a_python_that_the_cell_does_not_have_is_refused(agent):
    source = '# /// script\n# requires-python = ">=4"\n# ///\ndef modern(): ...'
    assert "on Python 3." in refused(agent.submit(source), "definition_load_error")["message"]


def test_a_tool_cannot_change_its_environment(agent):
    source = "import six\ndef spoil() -> None: open(six.__file__, 'a').write('spoiled = 1')"
    agent.add(declaring("six==1.16.0", source))
    assert refused(agent.call("spoil"), "jail_violation")["details"]["kind"] == "folder_escape"
    source = "import six\ndef look() -> bool: return 'spoiled' in open(six.__file__).read()"
    agent.add(declaring("six==1.16.0", source))
    assert ok(agent.call("look"))["result"] is False


def test_any_other_package_waits_for_an_admin(agent, admin):
    source = "import inflection\ndef plural(word: str) -> str: return inflection.pluralize(word)"
    assert "# /// script" in refused(agent.submit(source), "definition_load_error")["message"]
    error = refused(agent.submit(declaring("Inflection", source)), "approval_required")
    assert error["details"]["dependencies"] == ["inflection"]
    ok(admin.post("/admin/dependencies/inflection/allow"))
    agent.add(declaring("Inflection", source))
    assert ok(agent.call("plural", {"word": "mouse"}))["result"] == "mice"


def test_a_version_that_does_not_exist_registers_nothing(agent):
    reply = agent.submit(declaring("six==0.0.0.1", "def absent() -> None: ..."))
    assert "six==0.0.0.1" in refused(reply, "definition_load_error")["message"]
    refused(agent.get("/tools/absent"), "not_found")


def test_a_trusted_tool_gets_what_it_declares_and_cannot_change_it_or_reach_the_data(admin, server):
    source = f"""
import os, inflection
def look() -> list:
    writable = os.access(inflection.__file__, os.W_OK)
    return [inflection.__version__, writable, os.path.exists({str(server.data / "policy.toml")!r})]
"""
    tool = admin.add(declaring("inflection==0.5.0", source))
    assert (tool["runner"], "inflection==0.5.0" in tool["requirements"]) == ("trusted", True)
    assert ok(admin.call("look"))["result"] == ["0.5.0", False, False]


def test_a_rehearsal_finds_the_patterns_of_the_regex_package(agent):
    source = """
import regex
def letters(text: str):
    cache = regex.compile.__globals__["_cache"]
    was_compiled = any(key[0] == r"\\p{Lu}+" for key in cache)
    return was_compiled, regex.findall(r"\\p{Lu}+", text, flags=regex.REVERSE)
"""
    agent.add(declaring("regex", source))
    results = [ok(agent.call("letters", {"text": "aBcÉ"}))["result"] for _ in range(8)]
    assert (results[0], results[-1]) == ([False, ["É", "B"]], [True, ["É", "B"]])
