import textwrap

import jsonschema_rs
import pytest

from support import authors
from support.authors import result, run
from support.server import ok, refused

author = authors.author

PRELUDE = """
import collections, dataclasses, enum, typing
from datetime import date, datetime, timedelta
from decimal import Decimal
from pydantic import BaseModel, Field, field_serializer

@dataclasses.dataclass
class Box:
    side: float | None
class Cube(Box):
    pass
class Note(BaseModel):
    on: date
    data: bytes = Field(alias="raw")
class Stamp(BaseModel):
    on: date
    size: float = 1.0
    @field_serializer("on", when_used="json")
    def year(self, on) -> int:
        return on.year
class Color(enum.Enum):
    RED = "red"
"""
TABLE = 'pd.DataFrame({"k": ["a", "b", "a"], "n": [1, 2, 3]})'


def returning(expression, hint="typing.Any"):
    tables = "import numpy as np, pandas as pd\n" * ("np." in expression or "pd." in expression)
    return f"{tables}{PRELUDE}\ndef make() -> {hint}:\n    return {expression}\n"


FORMS = [
    ("(1, 'a')", "tuple[int, str]", [1, "a"]),
    ("{3, 1, 2}", "set[int]", [1, 2, 3]),
    ("Cube(1.5)", "Box", {"side": 1.5}),
    ("Note(on=date(2024, 1, 2), raw=b'\\xff')", "Note", {"on": "2024-01-02", "raw": "/w=="}),
    ("Stamp(on=date(2024, 1, 2))", "Stamp", {"on": 2024, "size": 1.0}),
    ("datetime(2024, 1, 2, 3, 4)", "datetime", "2024-01-02T03:04:00"),
    ("-timedelta(days=1, seconds=10)", "timedelta", "-P1DT10S"),
    ("Decimal('0.10')", "Decimal", "0.10"),
    ("{Color.RED: [Color.RED]}", "dict[Color, list[Color]]", {"red": ["red"]}),
    ("collections.Counter([1, 1, 2])", "dict[int, int]", {"1": 2, "2": 1}),
    ("b'\\xff\\x00'", "bytes", "/wA="),
    ("{'a': map(str, range(2)), 'b': {1: 2}.keys()}", "dict", {"a": ["0", "1"], "b": [1]}),
    ("np.int64(3)", "int", 3),
    ("[np.timedelta64(-5, 'ns')]", "list", ["-PT0.000000005S"]),
    ("[np.datetime64(1, 'ns')]", "list", ["1970-01-01T00:00:00.000000001"]),
    ("[pd.Timedelta(500, 'ns')]", "list", ["PT0.0000005S"]),
    ("[np.float32(0.1), np.bool_(1), np.str_('a')]", "list", [0.1, True, "a"]),
    ("np.eye(2)", "np.ndarray", [[1.0, 0.0], [0.0, 1.0]]),
    ("np.array(['2024-01-02'], 'datetime64[ns]')", "list[datetime]", ["2024-01-02T00:00:00"]),
    ("pd.Timestamp('2024-01-02', tz='UTC')", "pd.Timestamp", "2024-01-02T00:00:00+00:00"),
    (f"{TABLE}.head(1)", "pd.DataFrame", [{"k": "a", "n": 1}]),
    (f"{TABLE}.query('n > 2')", "pd.DataFrame", [{"index": 2, "k": "a", "n": 3}]),
    (f"{TABLE}[['n']].groupby(np.zeros(3, int)).sum()", "list", [{"index": 0, "n": 6}]),
    ("pd.DataFrame({'n': 1}, range(2024, 2025))", "list", [{"index": 2024, "n": 1}]),
    (f"{TABLE}.groupby('k').sum()", "list[dict]", [{"k": "a", "n": 4}, {"k": "b", "n": 2}]),
    (f"{TABLE}.groupby('k').agg(['max']).head(1)", "pd.DataFrame", [{"k": "a", "n.max": 3}]),
    (f"{TABLE}.describe().head(1)", "pd.DataFrame", [{"index": "count", "n": 3.0}]),
    (f"{TABLE}.groupby('k')['n'].sum()", "pd.Series", {"a": 4, "b": 2}),
    (f"{TABLE}.value_counts()", "dict", {"a": {"1": 1, "3": 1}, "b": {"2": 1}}),
]


@pytest.mark.parametrize(("expression", "hint", "expected"), FORMS, ids=[f[0] for f in FORMS])
def test_a_result_is_plain_json_that_fits_the_schema(author, expression, hint, expected):
    tool = author.add(returning(expression, hint), name="make")
    value = ok(author.call("make"))["result"]
    assert value == expected
    assert tool["output_schema"] and jsonschema_rs.is_valid(tool["output_schema"], value)


def test_missing_values_become_null_with_a_warning(author):
    values = "[float('nan'), pd.NaT, pd.NA, np.datetime64('NaT'), Box(np.nan), Decimal('NaN')]"
    reply = ok(run(author, returning(values)))
    assert reply["result"] == [None, None, None, None, {"side": None}, None]
    assert "null in 6 place(s), first at result[0]" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("expression", "hint", "path", "cause"),
    [
        ("[1.0, float('nan')]", "list[float]", "result[1]", "NaN"),
        ("{'a': [float('inf')]}", "dict", "result.a[0]", "infinity"),
        ("Stamp(on=date.min, size=float('inf'))", "Stamp", "result.size", "infinity"),
        ("(x := [], x.append(x))[0]", "list", "result[0]", "cycle"),
        ("{'a': object()}", "dict", "result.a", "type object has no JSON form"),
        ("{1: 'a', '1': 'b'}", "dict", "result", 'two keys would both be "1"'),
        ("{(1, 2): 3}", "dict", "result", "key of type tuple"),
        ("[np.timedelta64(3, 'M')]", "list", "result[0]", "days or seconds"),
        ("[10**5000]", "list", "result[0]", "digits"),
        ("{'a': '1'}", "dict[str, int]", "result.a", "expected integer, got string"),
        ("pd.Series([1, 2], ['a', 'a'])", "dict", "result", "repeats an index label"),
    ],
)
def test_a_result_with_no_fitting_form_is_refused_by_path(author, expression, hint, path, cause):
    error = refused(run(author, returning(expression, hint)), "invalid_output")
    assert error["details"]["path"] == path
    assert cause in error["message"] and " at 0x" not in error["message"]


def test_an_exception_gives_its_type_text_and_the_tools_own_line(author):
    reply = run(author, "import json\ndef parse():\n    return json.loads('{')")
    error = refused(reply, "execution_failed")
    assert error["message"].startswith("JSONDecodeError: Expecting property name")
    kinds = {"type": "JSONDecodeError", "base": "ValueError"}
    assert error["details"] == kinds | {"file": "parse.py", "line": 3}
    assert "Traceback" not in reply.text and "decoder.py" not in reply.text


def test_a_lone_surrogate_gives_a_well_formed_reply(author):
    assert result(author, r"def odd() -> str: return 'a\ud800'") == "a\ufffd"
    error = refused(run(author, r"def odd(): raise ValueError('a\ud800')"), "execution_failed")
    assert "a\ufffd" in error["message"]


def record_of(admin, reply):
    return ok(admin.get(f"/admin/calls/{reply.json()['call_id']}"))


def test_output_is_captured_as_logs_and_cut_with_a_flag(author, admin):
    author.add(r"""
        import os
        def noisy(size: int) -> int:
            print("out")
            os.write(2, b"err\n")
            print("x" * size, end="")
            return 1
    """)
    long, short = author.call("noisy", {"size": 1 << 20}), author.call("noisy", {"size": 1})
    assert ok(long)["result"] == ok(short)["result"] == 1
    cut, whole = record_of(admin, long), record_of(admin, short)
    assert (len(cut["logs"]), cut["logs_cut"]) == (64 << 10, True)
    assert (whole["logs"], whole["logs_cut"]) == ("out\nerr\nx", False)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("input()", "input()"),
        ("sys.exit('bye')", "sys.exit()"),
        ("os._exit(3)", "status 3"),
        ("end()", "RecursionError"),
        ("ctypes.string_at(0)", "SIGSEGV"),
    ],
)
def test_an_abrupt_end_names_its_cause(author, statement, cause):
    reply = run(author, f"import ctypes, os, sys\ndef end(): {statement}")
    assert cause in refused(reply, "execution_failed")["message"]
    assert result(author, "def fine() -> int: return 1") == 1


def test_five_megabytes_come_back_whole_and_more_than_the_limit_does_not(author):
    author.add("def fill(size: int) -> str: return 'x' * size")
    assert ok(author.call("fill", {"size": 5 << 20}))["result"] == "x" * (5 << 20)
    assert "32 MB" in refused(author.call("fill", {"size": 33 << 20}), "resource_limit")["message"]


def test_an_endless_loop_times_out_with_the_logs_so_far(author, admin):
    at_import = author.submit("while True: pass\ndef spin(): pass", timeout_ms=300)
    refused(at_import, "timeout")
    reply = run(author, "def spin():\n    print('began')\n    while True: pass", timeout_ms=1000)
    refused(reply, "timeout")
    assert record_of(admin, reply)["logs"] == "began\n"


def test_random_values_differ_on_each_call(author):
    author.add("""
        import random, uuid, numpy as np
        def draw() -> list: return [random.random(), np.random.rand(), uuid.uuid4()]
    """)
    first, second = (ok(author.call("draw"))["result"] for _ in range(2))
    assert all(a != b for a, b in zip(first, second, strict=True))


LIBRARIES = {
    "tempfile": "with tempfile.NamedTemporaryFile() as f: return f.write(b'1234')",
    "zoneinfo": "return datetime.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Dubai'))"
    ".utcoffset().seconds // 3600",
    "sqlite3": "return sqlite3.connect('a.db').execute('select 4').fetchone()[0]",
    "asyncio": "return asyncio.to_thread(square, 2)",
    "concurrent.futures": "with concurrent.futures.ProcessPoolExecutor(2) as pool:\n"
    "    return pool.submit(square, 2).result()",
    "multiprocessing": "with multiprocessing.Pool(2) as pool: return pool.map(square, [2])[0]",
    "shutil": "open('a', 'w').write('4'); return int(open(shutil.copy2('a', 'b')).read())",
    "matplotlib.pyplot": "p = matplotlib.pyplot; p.plot([1]); p.savefig('a.png'); return 4",
    "os": "if not os.fork(): return 5\nos.wait(); return 4",
}


@pytest.mark.parametrize("module", LIBRARIES)
def test_ordinary_libraries_work(author, module):
    body = textwrap.indent(LIBRARIES[module], "    ")
    source = f"import datetime, {module}\ndef square(n): return n * n\ndef four() -> int:\n{body}"
    assert result(author, source) == 4


@pytest.mark.parametrize("path", ["'absent.txt'", "__file__ + '.absent'"])
def test_a_missing_file_is_an_ordinary_error(author, path):
    error = refused(run(author, f"def read(): open({path})"), "execution_failed")
    assert error["details"]["type"] == "FileNotFoundError"
    assert "/" not in error["message"]


def test_a_written_file_comes_back_and_is_gone_from_the_next_call(author):
    author.add("def write():\n    with open('out.csv', 'x') as file: file.write('a,b')")
    for _ in range(2):
        [file] = ok(author.call("write"))["files"]
        assert (file["path"], file["size"]) == ("out.csv", 3)


@pytest.mark.parametrize("path", ["/tmp/x.png", "/mnt/data/x.png"])
def test_the_usual_absolute_paths_land_in_scratch(agent, path):
    assert result(agent, f"def write() -> int: return open({path!r}, 'x').write('abc')") == 3
