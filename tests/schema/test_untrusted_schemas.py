import json

import pytest

from toolcell.errors import ToolcellError
from toolcell.schema.validate import Validator
from toolcell.submit.compile_result import check_schema, read_signature


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def chain(link, length):
    return {"$defs": {str(n): link(ref(n + 1)) for n in range(length)} | {str(length): {}}} | ref(0)


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [],
        "additionalProperties": False,
    }


HOSTILE = {
    "must point into": {"$ref": "https://schemas.invalid/a.json"},
    "points at nothing": ref("absent"),
    "not point at a schema": {"default": {"$ref": "#/default"}, "$ref": "#/default"},
    "back to itself": {"$defs": {"a": {"not": ref("b")}, "b": {"allOf": [ref("a")]}}},
    "multiply": chain(lambda inner: {"allOf": [inner, inner]}, 40),
    "nested deeper": chain(lambda inner: inner, 3000),
    "linear time": {"pattern": "^(?=(a+)+)b"},
    "must be small": {"pattern": "(a{1000}){1000}"},
    "not supported": {"items": {"$id": "https://schemas.invalid/", "$ref": "#"}},
    "larger than": {"description": "a" * 300_000},
    "not valid under": {"type": "whole number"},
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_hostile_schema_is_refused(cause):
    with pytest.raises(ToolcellError, match=cause):
        check_schema(HOSTILE[cause])


def test_a_check_that_would_take_minutes_is_cut_short():
    schema = {"uniqueItems": True}  # the validator hashes all these numbers alike
    check_schema(schema)
    validator = Validator({}, schema)
    assert len(json.loads(validator.result(json.dumps([*range(100_000)]).encode()))) == 100_000
    with pytest.raises(ToolcellError, match="longer than the limit"):
        validator.result(json.dumps([10**30 + n for n in range(300_000)]).encode())


def test_a_deep_value_of_a_recursive_union_is_explained():
    sides = [closed(left=ref("node"), op={"const": op}) for op in "+-*/"]
    schema = closed(tree=ref("node")) | {
        "$defs": {"node": {"anyOf": [*sides, {"type": "integer"}]}}
    }
    check_schema(schema)
    tree = "leaf"
    for _ in range(90):
        tree = {"left": tree, "op": "/"}
    with pytest.raises(ToolcellError) as caught:
        Validator(schema, {}).arguments({"tree": tree})
    assert caught.value.details["path"] == "tree" + ".left" * 90


@pytest.mark.parametrize(
    "forged",
    [
        {"input_schema": {"type": "object"}},
        {"input_schema": closed() | {"patternProperties": {"": {}}}},
        {"input_schema": closed(a=True)},
        {"static_params": ["absent"]},
        {"output_schema": {"$ref": "#"}},
        {"warnings": [1]},
    ],
)
def test_a_forged_signature_is_refused(forged):
    honest = {"docstring": "", "input_schema": closed(), "output_schema": {}, "plan": None}
    honest |= {key: [] for key in ("static_params", "path_params", "needs", "warnings")}
    assert read_signature(json.dumps(honest).encode()).input_schema == closed()
    with pytest.raises(ToolcellError) as caught:
        read_signature(json.dumps(honest | forged).encode())
    assert caught.value.code == "definition_load_error"


@pytest.mark.parametrize("value", ["SECRET", {"SECRET": "SECRET"}, {"n": {"SECRET": 1}}])
@pytest.mark.parametrize(
    "shape", [closed(n=closed()), {"type": "object", "additionalProperties": {"type": "null"}}]
)
@pytest.mark.parametrize("kind", ["hidden", "opaque"])
def test_a_bound_or_referenced_value_is_never_quoted(kind, shape, value):
    with pytest.raises(ToolcellError) as caught:
        Validator(closed(to=shape), {}).arguments({"to": value}, **{kind: ["to"]})
    assert "SECRET" not in json.dumps(caught.value.to_json())


def test_a_hidden_name_is_neither_listed_nor_suggested():
    with pytest.raises(ToolcellError) as caught:
        Validator(closed(account={}, body={}), {}).arguments({"acount": 1}, hidden=["account"])
    assert "account" not in json.dumps(caught.value.to_json())
    assert caught.value.details["valid_names"] == ["body"]
