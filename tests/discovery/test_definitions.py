"""Definitions for model providers, and the function calls that come back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from support.server import ok, pending, refused
from toolcell.schema import dialects

FORMATS = ["neutral", "openai", "openai_chat", "anthropic", "gemini"]
RICH = '''
    from datetime import date
    from typing import Annotated, Literal
    from pydantic import BaseModel, Field
    class Step(BaseModel):
        title: str = "untitled"
        then: list["Step"] = []
    def plan(
        first: Annotated[Step, Field(description="Where to start.")],
        default: Annotated[str, Field(max_length=5)],
        span: tuple[int, date],
        kind: Literal["only"] = "only",
        size: int = 3,
    ) -> list:
        """Plan the work."""
        return [first.title, default, span[0], kind, size]
'''


def exported(user, format, *names):
    return ok(user.get("/definitions", params={"format": format, "name": names}))


def dispatch(user, name, arguments):
    return user.post("/dispatch", json={"name": name, "arguments": arguments})


def subschemas(schema):
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    single = [schema["items"]] if schema.get("items") else []
    for each in (*named, *single, *schema.get("anyOf", ()), *schema.get("prefixItems", ())):
        yield from subschemas(each)


def assert_strict(function):
    assert function["strict"] is True
    for node in subschemas(function["parameters"]):
        assert not node.keys() & {"default", "const", "oneOf", "allOf", "maxLength", "prefixItems"}
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert node["required"] == list(node["properties"])


def test_what_a_strict_model_must_send_is_a_good_call(agent):
    agent.add(RICH)
    (function,) = exported(agent, "openai", "plan")["tools"]
    assert_strict(function)
    parameters = function["parameters"]["properties"]
    assert parameters["default"]["description"] == "(maxLength: 5)"
    assert parameters["first"]["description"] == "Where to start."

    sent = {"first": {"title": "a", "then": []}, "default": "d", "span": [1, "2030-01-02"]}
    assert not jsonschema_rs.is_valid(function["parameters"], sent)
    sent |= {"kind": None, "size": None}
    jsonschema_rs.validate(function["parameters"], sent)
    assert ok(dispatch(agent, "plan", json.dumps(sent)))["result"] == ["a", "d", 1, "only", 3]
    refused(dispatch(agent, "plan", sent | {"default": "too long"}), "invalid_input")


def test_the_management_tool_works_in_strict_mode(agent):
    agent.add("def double(x: int) -> int:\n    return 2 * x\n")
    function = exported(agent, "openai_chat")["tools"][0]["function"]
    assert_strict(function)
    sent = dict.fromkeys(function["parameters"]["required"])
    sent |= {"action": "call", "name": "double", "arguments": '{"x": 4}'}
    jsonschema_rs.validate(function["parameters"], sent)
    assert ok(dispatch(agent, function["name"], json.dumps(sent)))["result"] == 8


@pytest.mark.parametrize("annotation", ["dict[str, int]", "list", "Any", "list[dict]"])
def test_what_strict_mode_cannot_say_is_exported_loose_with_a_warning(agent, annotation):
    agent.add(f"from typing import Any\ndef free(x: {annotation}) -> int:\n    return 1\n")
    export = exported(agent, "openai", "free")
    assert export["tools"][0]["strict"] is False
    assert export["warnings"][0].startswith("free is not strict: it takes")


@pytest.mark.parametrize("choice", ["\n", '"', "\t"])
def test_a_choice_that_json_escapes_is_not_strict(agent, choice):
    agent.add(f"from typing import Literal\ndef split(on: list[Literal[',', {choice!r}]]): ...")
    export = exported(agent, "openai", "split")
    assert export["tools"][0]["strict"] is False and "quote" in export["warnings"][0]
    parameter = export["tools"][0]["parameters"]["properties"]["on"]
    assert parameter["items"]["enum"] == [",", choice]


@pytest.mark.parametrize(
    "array",
    [
        {"type": "array", "prefixItems": [{"type": "integer"}], "maxItems": 1},
        {"type": "array", "prefixItems": [{"type": "integer"}], "items": False},
        {"type": ["array", "null"], "items": True},
    ],
)
def test_every_array_has_items_and_takes_the_same_values(array):
    schema = {"type": "object", "properties": {"a": array}}
    for narrow in (dialects.plain, dialects.for_gemini, lambda each: dialects.nested(each, "#")):
        assert narrow(schema)["properties"]["a"]["items"] == {}
    for value in ({"a": [1]}, {"a": ["b"]}, {"a": [1, 2]}):
        fits = jsonschema_rs.is_valid(schema, value)
        assert jsonschema_rs.is_valid(dialects.plain(schema), value) == fits


def test_nested_constraints_do_not_multiply_in_a_description():
    schema = {"type": "string"}
    for _ in range(22):
        schema = {"not": schema}
    assert len(json.dumps(dialects.nested(schema, "#"))) < 10_000


def test_openais_size_limits_are_kept():
    def wrapped(levels):
        inner = wrapped(levels - 1) if levels > 1 else {"type": "string"}
        return {"type": "object", "properties": {"x": inner}}

    assert dialects.for_openai_strict(wrapped(10))["required"] == ["x"]
    with pytest.raises(dialects.NotStrict, match="10 levels"):
        dialects.for_openai_strict(wrapped(11))
    with pytest.raises(dialects.NotStrict, match="1000 enum values"):
        dialects.for_openai_strict({"properties": {"x": {"enum": list(range(1001))}}})


def test_gemini_gets_only_keywords_that_it_knows_and_no_cycle(agent):
    agent.add(RICH)
    (declaration,) = exported(agent, "gemini", "plan")["tools"][0]["functionDeclarations"]
    schema = declaration["parametersJsonSchema"]
    for node in subschemas(schema):
        assert not node.keys() & {"default", "const", "maxLength"}
        assert "$ref" not in node or len(node) == 1
    assert schema["properties"]["kind"]["enum"] == ["only"]
    assert "$ref" not in json.dumps(schema["$defs"]["Step"])
    sent = {"first": {"then": [{"title": "b"}]}, "default": "d", "span": [1, "2030-01-02"]}
    jsonschema_rs.validate(schema, sent)


def test_anthropic_gets_the_exact_schema_of_each_tool_that_it_can_take(agent):
    tool = agent.add(RICH)
    agent.add("def odd(größe: int) -> int:\n    return größe\n")
    export = exported(agent, "anthropic", "plan", "odd")
    tool["input_schema"]["properties"]["span"]["items"] = {}
    assert export["tools"] == [
        {"name": "plan", "description": "Plan the work.", "input_schema": tool["input_schema"]}
    ]
    assert export["warnings"][0].startswith("odd is left out")


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_sees_neither_source_nor_bound_values(human, host, format):
    source = "def reply(recipient: str, text: str) -> int:\n    return len(recipient)  # hidden\n"
    human.add(source, mode="read_only", static_params=["recipient"])
    with host.session(bind={"reply.recipient": "ann@example.invalid"}) as session:
        shown = json.dumps(exported(session, format, "reply"))
        assert '"text"' in shown
        assert not any(word in shown for word in ("recipient", "ann@", "hidden"))
        assert ok(dispatch(session, "reply", {"text": "hi"}))["result"] == 19


def test_definitions_are_chosen_by_name_or_by_query(agent):
    agent.add(RICH)
    agent.add("def other() -> int:\n    return 1\n")
    by_query = ok(agent.get("/definitions", params={"q": "planning"}))["tools"]
    assert [each["name"] for each in by_query] == ["plan"]
    assert ok(agent.get("/definitions", params={"q": "nothing"}))["tools"] == []
    refused(agent.get("/definitions", params={"name": "missing"}), "not_found")
    refused(agent.get("/definitions", params={"name": "plan", "q": "x"}), "invalid_request")
    refused(agent.get("/definitions", params={"format": "yaml"}), "invalid_request")


def test_arguments_that_are_no_json_are_named(agent):
    error = refused(dispatch(agent, "toolcell", '{"action": '), "invalid_request")
    assert error["message"].startswith("arguments: ")


def test_a_dispatched_call_is_an_agents_whatever_the_token(human):
    human.add("def mail(to: str) -> str: return to", mode="read_only", static_params=["to"])
    refused(dispatch(human, "mail", {"to": "x"}), "fluid_to_static_sink")
    refused(dispatch(human, "mail", "{broken"), "invalid_request")


def test_the_example_loop_writes_repairs_and_uses_a_tool(server, agent):
    example = Path(__file__).parents[2] / "examples" / "agent_loop.py"
    env = os.environ | {"TOOLCELL_URL": server.url, "TOOLCELL_TOKEN": agent.token}
    output = subprocess.check_output([sys.executable, example], env=env, text=True)
    assert "ValueError" in output
    assert output.splitlines()[-1] == "The total is 1249.5."
    assert ok(agent.get("/tools/total_price"))["tool"]["version"] == 2


def test_a_nested_output_schema_never_rejects_what_the_original_allows():
    original = {
        "type": "object",
        "patternProperties": {"^a": {"oneOf": [{"pattern": "^x"}, {"pattern": "^y"}]}},
        "additionalProperties": False,
        "properties": {"same": {"$ref": "#/patternProperties/%5Ea"}, "next": {"$ref": "#"}},
    }
    value = {"a1": "x", "same": "y", "next": {"a2": "y"}}
    jsonschema_rs.validate(original, value)
    wrapper = {"properties": {"result": dialects.nested(original, "#/properties/result")}}
    jsonschema_rs.validate(wrapper, {"result": value})
    assert not jsonschema_rs.is_valid(wrapper, {"result": {"next": 5}})


def test_a_model_is_told_to_resume_only_what_can_be_resumed(agent):
    source = '# /// script\n# dependencies = ["unlisted"]\n# ///\ndef use(): ...'
    reply = dispatch(agent, "toolcell", {"action": "submit", "name": "use", "source": source})
    assert pending(reply) is None and "submit again" in reply.json()["error"]["message"]
