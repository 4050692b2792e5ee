"""An argument keeps its meaning: the function gets what it would get in a plain call."""

from contextlib import closing

import pytest

from support import authors
from support.authors import result
from support.cli import Shell
from support.console import Console
from support.server import ok, refused
from toolcell_jail import guest, protocol

author = authors.author

PRELUDE = """
import dataclasses, enum
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import *
from uuid import UUID
from pydantic import Base64Bytes, BaseModel, BeforeValidator, Field

class Color(enum.Enum):
    RED = "red"
class Bill(BaseModel, strict=True):
    total: Decimal = 0
    rate: float = 0.0
    at: datetime | None = None
class Paid(BaseModel):
    total: Decimal
    def __init__(self, **fields): super().__init__(**fields)
Amount = Annotated[Decimal | None, BeforeValidator(lambda number: Decimal(str(number)))]
class Tally(BaseModel, strict=True):
    count: int
@dataclasses.dataclass
class Box:
    side: float
class Crate(BaseModel):
    box: Box
Price = Annotated[float | None, BeforeValidator(lambda text: str(text).lstrip("$"))]
"""
ARRAYS = "import numpy as np, numpy.typing as npt, pandas as pd\n"
LONG = "12345678901234567.89"
ANY_ID = "12345678-1234-5678-1234-567812345678"
KEPT = [
    ("str | bytes", '"password"', "'password'"),
    ("bytes | str", '"password"', "'password'"),
    ("AnyStr", '"password"', "'password'"),
    ("UUID | str", f'"{ANY_ID}"', f"'{ANY_ID}'"),
    ("Color | Path | date | Decimal | str", '"red"', "'red'"),
    ("list[bytes] | list[str]", '["password"]', "['password']"),
    ("Annotated[str, Field(max_length=2)] | date", '"2024-03-01"', "date(2024, 3, 1)"),
    ("bool | int | Decimal", '"1"', "Decimal('1')"),
    ("Price", "1.5", "1.5"),
    ("Decimal", LONG, f"Decimal('{LONG}')"),
    ("Decimal", "19.90", "Decimal('19.90')"),
    ("list[Decimal]", f"[{LONG}, {LONG}1]", f"[Decimal('{LONG}'), Decimal('{LONG}1')]"),
    ("float | Decimal", LONG, f"Decimal('{LONG}')"),
    ("Decimal | float", "0.5", "0.5"),
    ("Bill", f'{{"total": {LONG}, "rate": 0.50}}', f"Bill(total=Decimal('{LONG}'), rate=0.5)"),
    ("Bill", '{"at": "20240301"}', "Bill(at=datetime(2024, 3, 1))"),
    ("Paid", f'{{"total": {LONG}}}', f"Paid(total='{LONG}')"),
    ("Amount", LONG, f"Decimal('{LONG}')"),
    ("Fraction", LONG, f"Fraction('{LONG}')"),
    ("Base64Bytes", '"YQ=="', "b'a'"),
    ("int | float | date", "1.0", "1.0"),
    ("float", LONG, LONG),
    ("list[float]", "[0.50, 1E2]", "[0.5, 100.0]"),
    ("Any", "[0.50]", "[0.5]"),
    ("float", "9007199254740993", "9007199254740993"),
    ("Box", '{"side": 9007199254740993}', "Box(9007199254740993)"),
    ("Crate", '{"box": {"side": 9007199254740993}}', "Crate(box=Box(9007199254740993))"),
    ("int", "5.00", "5"),
    ("Tally", '{"count": 5.0}', "Tally(count=5)"),
    ("datetime", '"20240301"', "datetime(2024, 3, 1)"),
    ("datetime", '"20240301T093000"', "datetime(2024, 3, 1, 9, 30)"),
    ("dict[datetime, int]", '{"20240301": 1}', "{datetime(2024, 3, 1): 1}"),
    ("int | datetime", '"20240301"', "datetime(2024, 3, 1)"),
    ("date | datetime", '"2024-03-01T00:00:00"', "datetime(2024, 3, 1)"),
    ("datetime | date", '"2024-03-01"', "date(2024, 3, 1)"),
    ("timedelta | time", '"19:48:40"', "time(19, 48, 40)"),
    ("timedelta | Decimal", "5", "Decimal(5)"),
    ("timedelta", '"P0Y0M1DT1M"', "timedelta(days=1, minutes=1)"),
    ("np.array", "[1, 2, 3]", "np.array([1, 2, 3])"),
    ("np.ndarray | None", "[[1.5], [2]]", "np.array([[1.5], [2]])"),
    ("list[np.array]", "[[1]]", "[np.array([1])]"),
    ("npt.NDArray[np.float32]", "[1]", "np.array([1], np.float32)"),
    ("pd.DataFrame", '[{"a": 1, "b": "x"}]', "pd.DataFrame({'a': [1], 'b': ['x']})"),
    ("pd.Series", '{"a": 1}', "pd.Series({'a': 1})"),
    ("np.ndarray", '[1, "a"]', "np.array([1, 'a'], object)"),
    ("np.ndarray", "[9007199254740993, 0.5]", "np.array([2**53 + 1, 0.5], object)"),
    ("pd.Series", "[9007199254740993, null]", "pd.Series([2**53 + 1, None], dtype=object)"),
    (
        "pd.DataFrame",
        '[{"id": 9007199254740993, "n": 1}, {"id": null}]',
        "pd.DataFrame({'id': np.array([2**53 + 1, None]), 'n': [1, None]})",
    ),
    ("pd.Series", "[1, 2]", "pd.Series([1, 2])"),
    ("str | Callable", '"a"', "'a'"),
]
REFUSED = [
    ("datetime", '"1701011200123"', "2024-03-01T09:30:00"),
    ("datetime", "1709251200", "expected string"),
    ("date", '"86400"', "date"),
    ("time", '"20240301"', "time"),
    ("timedelta", '"P1M"', "in days"),
    ("timedelta", "60", "expected string"),
    ("int", "12345678901234567.0", "no decimal point"),
    ("int", "1e23", "no decimal point"),
    ("Tally", '{"count": 12345678901234567.0}', "no decimal point"),
    ("dict[int, int]", '{"1": 1, "01": 2}', "keys mean the same"),
    ("np.ndarray", "[[1], [2, 3]]", "inhomogeneous"),
    ("npt.NDArray[np.int64]", "[1.5]", "int64"),
    ("npt.NDArray[np.uint8]", "[256]", "uint8"),
]


def source_for(hint, plain="None"):
    return (
        ARRAYS * ("np" in hint or "pd." in hint)
        + f"{PRELUDE}\ndef show(x: {hint}) -> list:\n    return [repr(x), repr({plain})]"
    )


def send(user, text, name="show"):
    return user.post(f"/tools/{name}/call", content=f'{{"arguments": {{"x": {text}}}}}')


@pytest.mark.parametrize(("hint", "text", "plain"), KEPT, ids=[f"{h} {t}" for h, t, _ in KEPT])
def test_the_function_gets_the_value_that_was_meant(agent, hint, text, plain):
    agent.add(source_for(hint, plain))
    got, wanted = ok(send(agent, text))["result"]
    assert got == wanted


@pytest.mark.parametrize(("hint", "text", "why"), REFUSED, ids=[f"{h} {t}" for h, t, _ in REFUSED])
def test_a_value_that_would_change_is_refused(agent, hint, text, why):
    agent.add(source_for(hint))
    error = refused(send(agent, text), "invalid_input")
    assert why in error["message"] and error["details"]["path"].startswith("x")


def test_a_plan_from_the_first_release_gets_exact_numbers_and_dates():
    class Frames(list):
        def send(self, *frame):
            self.append(frame)

    source = f"{PRELUDE}\ndef show(x: list[Bill]): return [x[0].total, x[0].at]".encode()
    shapes = {"x": {"list": ["list", {"dict": ["model", "Bill"]}]}}
    plan = {"helpers": [], "context": False, "positional": [], "adapted": [], "fields": []}
    head = {"do": "call", "name": "show", "folder": "/none", "max_result": 1000}
    head |= {"code_size": len(source), "plan": plan | {"shapes": shapes}}
    arguments, frames = f'{{"x": [{{"total": {LONG}, "at": "20240301"}}]}}', Frames()
    guest.run(head, source + arguments.encode(), frames, guest.LoadedToolCache())
    assert frames == [(protocol.RESULT, {}, f'["{LONG}","2024-03-01T00:00:00"]'.encode())]


@pytest.mark.parametrize("hint", ["datetime", "typing.Optional[json.loads]"])
def test_a_module_or_function_is_no_annotation(agent, hint):
    reply = agent.submit(f"import datetime, json, typing\ndef odd(x: {hint}): pass")
    assert "Name a class" in refused(reply, "definition_load_error")["message"]


@pytest.mark.parametrize("default", ["Callable = abs", "Callable | None = None"])
def test_an_optional_callback_keeps_its_default(author, default):
    source = f"from typing import Callable\ndef size(key: {default}, n: int = 0, /): "
    reply = ok(author.submit(source + "return (key or abs)(n)"))
    assert list(reply["tool"]["input_schema"]["properties"]) == ["n"]
    assert any("`key`" in warning and "its default" in warning for warning in reply["warnings"])
    assert ok(author.call("size", {"n": -2}))["result"] == 2


FRAMEWORK = """
import functools
class Tool:
    description = "Made by a framework."
def in_an_attribute(function):
    made = Tool()
    made.func = function
    return made
def in_a_closure(function):
    async def invoke(context, text): return function(text)
    return in_an_attribute(invoke)
def in_a_class(function):
    return type("Made", (Tool,), {"forward": staticmethod(function), "__call__": print})()
def plus_one(function):
    return functools.wraps(function)(lambda n: function(n) + 1)
"""


@pytest.mark.parametrize("decorator", ["in_an_attribute", "in_a_closure", "in_a_class"])
def test_a_frameworks_tool_object_gives_up_its_function(agent, decorator):
    source = f"{FRAMEWORK}\n@{decorator}\n@plus_one\ndef double(n: int) -> int: return 2 * n"
    assert result(agent, source, {"n": 4}) == 9


def test_a_decorator_that_loses_the_function_is_named(agent):
    reply = agent.submit("@(lambda function: object())\ndef lost(): pass")
    assert "such as `@tool`" in refused(reply, "definition_load_error")["message"]


def test_a_framework_that_is_not_installed_is_not_needed(agent):
    reply = agent.submit("from langchain_core.tools import tool\n@tool\ndef one(): return 1")
    assert "remove both" in refused(reply, "definition_load_error")["message"]


def test_a_long_number_is_exact_through_a_binding_an_approval_and_the_record(human, admin):
    source = "from decimal import Decimal\ndef pay(x: Decimal, fee: Decimal, rate: float) -> str:"
    human.add(source + " return f'{x} {fee} {rate}'", mode="write")
    ok(admin.put("/admin/slots/pay.fee", content='{"value": 0.10}'))
    ok(admin.put("/admin/slots/pay.rate", content='{"allow": [1.50]}'))
    assert "1.5" in admin.get("/tools/pay/definition").text + admin.get("/definitions").text
    body = f'{{"arguments": {{"x": {LONG}, "rate": 1.500}}, "fluid": ["rate"]}}'
    asked = human.post("/tools/pay/call", content=body, headers={"Idempotency-Key": "k"})
    approval = refused(asked, "approval_required")["details"]["approval_id"]
    shown = ok(admin.get(f"/admin/approvals/{approval}"))["arguments"]
    assert [each["value"] for each in shown] == [LONG, 0.1, 1.5]
    with closing(Console(admin)) as console:
        assert LONG in console.get(f"/approvals/{approval}").text
    ok(admin.post(f"/admin/approvals/{approval}/approve"))
    reply = ok(human.post(f"/approvals/{approval}/resume"))
    assert reply["result"] == f"{LONG} 0.10 1.5"
    assert LONG in admin.get(f"/calls/{reply['call_id']}").text


def test_a_long_number_is_exact_through_mcp_on_stdio(agent, server, tmp_path):
    agent.add("from decimal import Decimal\ndef same(x: Decimal) -> Decimal: return x")
    params = f'{{"name": "same", "arguments": {{"x": {LONG}}}}}'
    line = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}\n'
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=agent.token)
    with shell.start("mcp") as bridge:
        print(line, end="", file=bridge.stdin, flush=True)
        assert f'"result":"{LONG}"' in bridge.stdout.readline()


def test_the_cli_binds_no_rounded_number(host, server, tmp_path):
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=host.token)
    assert "as text" in shell.err("session", "open", f"pay.x:={LONG}", "--as", "host", exits=2)
