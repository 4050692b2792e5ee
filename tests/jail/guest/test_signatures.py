import pytest

from support import authors
from support.authors import result, run
from support.server import ok, refused

author = authors.author

PRELUDE = """
import enum, dataclasses, pathlib
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import *
from uuid import UUID
from pydantic import AfterValidator, BaseModel, Field

class Color(enum.Enum):
    RED = "red"
class Point(TypedDict):
    x: int
    y: NotRequired[float]
@dataclasses.dataclass
class Box:
    side: float
    label: str = "box"
class Order(BaseModel, strict=True):
    on: date
class Blob(BaseModel):
    data: bytes
"""
INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
ANY_ID = "12345678-1234-5678-1234-567812345678"
TYPES = [
    ('Literal["a", "b"]', {"enum": ["a", "b"], **TEXT}, "a", "'a'"),
    ("Color", {"enum": ["red"], "title": "Color", **TEXT}, "red", "<Color.RED: 'red'>"),
    ("int | str", {"anyOf": [INTEGER, TEXT]}, 5.0, "5"),
    ("int | float", None, 5, "5"),
    ("list[dict]", None, [{"a": 1}], "[{'a': 1}]"),
    ("list", {"type": "array", "items": {}}, [1, "a"], "[1, 'a']"),
    ("tuple", {"type": "array", "items": {}}, [1, "a"], "(1, 'a')"),
    ("tuple[int, float]", None, [1.0, 2], "(1, 2.0)"),
    ("set[int]", {"type": "array", "items": INTEGER, "uniqueItems": True}, [1, 2], "{1, 2}"),
    ("dict[str, list[float]]", None, {"a": [1]}, "{'a': [1.0]}"),
    ("dict[int, str]", None, {"1": "a"}, "{1: 'a'}"),
    ("Iterable[int]", None, [1], "[1]"),
    ("Point", None, {"x": 1.0, "y": 2}, "{'x': 1, 'y': 2.0}"),
    ("Box", None, {"side": 2}, "Box(side=2.0, label='box')"),
    ("list[Order]", None, [{"on": "2024-01-02"}], "[Order(on=datetime.date(2024, 1, 2))]"),
    ("Box | Order", None, {"on": "2024-01-02"}, "Order(on=datetime.date(2024, 1, 2))"),
    ("Annotated[int, Field(ge=1)]", {"minimum": 1, **INTEGER}, 1, "1"),
    ('Annotated[str, "A name"]', {"description": "A name", **TEXT}, "a", "'a'"),
    ("Annotated[str, AfterValidator(str.upper)]", TEXT, "a", "'A'"),
    ("datetime", None, "2024-01-02T03:04:00", "datetime.datetime(2024, 1, 2, 3, 4)"),
    ("timedelta", None, "PT1.5S", "datetime.timedelta(seconds=1, microseconds=500000)"),
    ("Decimal", None, "0.10", "Decimal('0.10')"),
    ("UUID", {"format": "uuid", **TEXT}, ANY_ID, f"UUID('{ANY_ID}')"),
    ("bytes", {"contentEncoding": "base64", **TEXT}, "/wA=", r"b'\xff\x00'"),
    ("Blob", None, {"data": "/wA="}, r"Blob(data=b'\xff\x00')"),
    ("pathlib.Path", None, "a.txt", "PosixPath('a.txt')"),
]


@pytest.mark.parametrize(("hint", "schema", "sent", "received"), TYPES, ids=[t[0] for t in TYPES])
def test_the_function_receives_the_annotated_type(author, hint, schema, sent, received):
    tool = author.add(f"{PRELUDE}\ndef show(x: {hint}) -> str:\n    return repr(x)")
    published = tool["input_schema"]["properties"]["x"]
    if "$ref" in published:
        published = tool["input_schema"]["$defs"][published["$ref"].rpartition("/")[2]]
    assert schema in (None, published)
    assert ok(author.call("show", {"x": sent}))["result"] == received
    refused(author.call("show", {"x": True}), "invalid_input")


def test_nullable_comes_from_the_type_and_required_from_the_default(author):
    tool = author.add("def pair(a: int | None, b: int = None) -> list: return [a, b]")
    assert tool["input_schema"]["required"] == ["a"]
    assert ok(author.call("pair", {"a": None, "b": None}))["result"] == [None, None]
    assert refused(author.call("pair", {}), "invalid_input")["details"]["path"] == "a"


def test_a_field_as_the_default_gives_its_default_and_rules(author):
    tool = author.add("""
        from pydantic import Field
        def pick(a: int = Field(description="A"), b: int = Field(3, le=5),
                 c: list[int] = Field(default_factory=list)) -> list:
            return [a, b, c]
    """)
    assert tool["input_schema"]["required"] == ["a"]
    assert tool["input_schema"]["properties"]["b"] == {"maximum": 5, "default": 3, **INTEGER}
    assert ok(author.call("pick", {"a": 1}))["result"] == [1, 3, []]


def test_a_model_may_refer_to_itself_under_postponed_annotations(author):
    tool = author.add("""
        from __future__ import annotations
        from dataclasses import dataclass
        from pydantic import BaseModel
        class Node(BaseModel):
            children: list[Node] = []
            leaf: Leaf | None = None
        @dataclass
        class Leaf:
            size: int
        def first(node: Node, extra: Leaf) -> Node:
            return Node(leaf=Leaf(node.children[0].leaf.size + extra.size))
    """)
    assert tool["input_schema"]["properties"]["node"] == {"$ref": "#/$defs/Node"}
    sent = {"node": {"children": [{"leaf": {"size": 1}}]}, "extra": {"size": 2}}
    assert ok(author.call("first", sent))["result"] == {"children": [], "leaf": {"size": 3}}
    assert "first" in author.get("/tools").text


def test_properties_equal_the_names_in_the_signature(author):
    names = ["title", "type", "config", "args", "json", "schema", "model_extra", "_x", "größe"]
    names += ["self", "context"]
    listed = ", ".join(f"{name}: int" for name in names)
    tool = author.add(f"def odd({listed}) -> list: return [{', '.join(names)}]")
    assert list(tool["input_schema"]["properties"]) == names
    assert ok(author.call("odd", {n: i for i, n in enumerate(names)}))["result"] == [*range(11)]


def test_positional_only_and_keyword_only_parameters_are_bound(author):
    source = "def mix(a: int, b: int = 2, c: int = 3, /, *, d: int) -> list: return [a, b, c, d]"
    assert result(author, source, {"d": 4, "c": 9, "a": 1}) == [1, 2, 9, 4]


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ("*words", "words: list[str]"),
        ("**options", "options: dict[str, str]"),
        ("a: int, lock: threading.Event", "Event of parameter `lock` has no JSON form"),
        ("then: typing.Callable[[], int]", "Callable of parameter `then` has no JSON form"),
        ("a: 'Missing'", "Missing is not defined"),
    ],
)
def test_a_parameter_with_no_json_form_is_refused_with_advice(author, parameters, advice):
    reply = author.submit(f"import threading, typing\ndef odd({parameters}): pass")
    error = refused(reply, "definition_load_error")
    assert advice in error["message"]
    assert error["details"]["line"] == 2


def test_no_annotation_means_any_json_with_a_warning(author):
    warnings = ok(author.submit("def echo(value): return value"))["warnings"]
    assert sum("no annotation" in warning for warning in warnings) == 2
    assert ok(author.call("echo", {"value": [{"a": None}]}))["result"] == [{"a": None}]


def test_ctx_is_left_out_of_the_schema_unless_it_is_data(author):
    tool = author.add("""
        def work(ctx: "Context", n: int) -> int:
            ctx.progress("half", 50)
            return n
    """)
    assert list(tool["input_schema"]["properties"]) == ["n"]
    assert ok(author.call("work", {"n": 1}))["result"] == 1
    assert result(author, "def data(ctx: str) -> str: return ctx", {"ctx": "a"}) == "a"


@pytest.mark.parametrize("hint", ["Address", "Address | None", "list[Address]", "Mail", "Card"])
def test_a_static_mark_anywhere_in_a_type_makes_a_static_slot(agent, hint):
    agent.add(f"""
        from typing import Annotated, Literal, TypedDict
        from pydantic import BaseModel
        Address = Annotated[str, "static"]
        class Mail(BaseModel):
            address: Address
        class Card(TypedDict):
            address: "Address"
        def send(to: {hint} = None, kind: Literal["static"] = "static") -> int: return 1
    """)
    sent = {"list[Address]": ["a"], "Mail": {"address": "a"}, "Card": {"address": "a"}}
    refused(agent.call("send", {"to": sent.get(hint, "a")}), "fluid_to_static_sink")
    assert ok(agent.call("send", {"kind": "static"}))["result"] == 1


WRAPPERS = {
    "wraps": "@functools.wraps(f)\n    def inner(*a, **k): return f(*a, **k)",
    "no wraps": "def inner(*a, **k): return f(*a, **k)",
    "no keywords": "@functools.wraps(f)\n    def inner(*a): return f(*a)",
    "cache": "inner = functools.cache(f)",
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_decorated_function_keeps_its_signature_and_is_awaited(author, wrapper, define):
    tool = author.add(
        f"import functools\ndef wrap(f):\n    {wrapper}\n    return inner\n"
        f"@wrap\n{define} double(n: int) -> int:\n    return 2 * n"
    )
    assert tool["input_schema"]["properties"] == {"n": INTEGER}
    assert ok(author.call("double", {"n": 4}))["result"] == 8


@pytest.mark.parametrize(("define", "hint"), [("def", "Iterator"), ("async def", "AsyncIterator")])
def test_a_generator_is_collected_within_the_size_limit(author, define, hint):
    tool = author.add(f"""
        import typing
        {define} repeat(size: int, times: int) -> typing.{hint}[str]:
            for _ in range(times):
                yield "x" * size
    """)
    assert tool["output_schema"] == {"type": "array", "items": TEXT}
    assert ok(author.call("repeat", {"size": 1, "times": 2}))["result"] == ["x", "x"]
    refused(author.call("repeat", {"size": 1000, "times": 10**12}), "resource_limit")


def test_the_main_block_is_not_run(author):
    assert result(author, "def one() -> int: return 1\nif __name__ == '__main__': 1 / 0") == 1


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("x = 1\ndef broken(:\n", 2, "SyntaxError"),
        ("\n\nimport no_such_package\n", 3, "# /// script"),
        ("\ndef other(): pass\n", 2, "It defines: other"),
        ("import json\nfrom json import nothing\n", 2, "cannot import name 'nothing'"),
        ("Here it is:\n```python\ndef broken(): pass\n```\n", 2, "Markdown code fence (```)"),
    ],
)
def test_a_load_error_gives_file_line_and_cause(author, source, line, cause):
    error = refused(author.submit(source, name="broken"), "definition_load_error")
    assert (error["details"]["file"], error["details"]["line"]) == ("broken.py", line)
    assert cause in error["message"]
    assert " /" not in error["message"].replace("# ///", "").replace("(/", " /")
    refused(author.get("/tools/broken"), "not_found")


def test_a_file_is_the_same_however_it_was_saved(author):
    clean = "# coding: latin-1\ndef greet() -> str:\n\treturn '''grü\nße'''\n"
    saved = "\ufeff" + clean.rstrip().replace("\n", "\r\n")
    first, second = (
        author.post("/tools", json={"name": "greet", "source": s}) for s in (saved, clean)
    )
    assert ok(first)["tool"]["digest"] == ok(second)["tool"]["digest"]
    assert ok(author.call("greet"))["result"] == "grü\nße"


def test_the_very_next_call_runs_a_new_version(author):
    assert [result(author, f"def which() -> int: return {n}") for n in range(3)] == [0, 1, 2]


def test_a_tool_may_share_its_name_with_a_standard_module(author):
    source = "import statistics as real\ndef statistics(xs: list[float]): return real.mean(xs)"
    assert result(author, source, {"xs": [1, 2]}) == 1.5


def test_tools_with_helpers_of_the_same_name_each_get_their_own(author):
    for name in ("left", "right"):
        files = [
            {"path": "_text.py", "content": "from lib.inner import WORD"},
            {"path": "lib/inner.py", "content": f"\ufeffWORD = {name!r}\r\n"},
            {"path": "end.txt", "content": "!"},
        ]
        source = f"def {name}():\n    import _text\n    return _text.WORD + open('end.txt').read()"
        author.add(source, files=files)
    answers = [ok(author.call(name))["result"] for name in ("left", "right", "left")]
    assert answers == ["left!", "right!", "left!"]


def test_an_error_in_a_helper_names_the_helper(author):
    files = [{"path": "_text.py", "content": "\ndef cut(): return [][0]"}]
    reply = run(author, "from _text import cut\ndef use(): return cut()", files=files)
    assert "(_text.py, line 2)" in refused(reply, "execution_failed")["message"]
