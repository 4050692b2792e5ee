"""Real servers' names and schemas are adapted, and one odd tool costs only itself."""

import json

import pytest

from support.mounted import TEXT, tool
from support.server import ok, refused
from toolcell.errors import ToolcellError
from toolcell.mounts.listing import adapt, local_names
from toolcell.schema.validate import Validator


def taking(**properties):
    return {"type": "object", "properties": properties}


def test_names_become_python_names_that_differ():
    names = ["getUser", "get_user", "API-post.search", "café/menu", "検索", "x" * 99, "listURLs"]
    found = local_names("My-CRM", names, taken=[])
    assert found["get_user"] == "my_crm_get_user"
    assert found["getUser"].startswith("my_crm_get_user_")
    assert found["API-post.search"] == "my_crm_api_post_search"
    assert (found["café/menu"], found["listURLs"]) == ("my_crm_cafe_menu", "my_crm_list_urls")
    assert len(set(found.values())) == len(names)
    assert all(name.isidentifier() and len(name) <= 64 for name in found.values())
    assert local_names("1password", ["get"], taken=[]) == {"get": "mcp_1password_get"}


@pytest.mark.parametrize(
    ("schema", "fits", "misfit"),
    [
        (None, {}, {"a": 1}),
        (
            taking(a={"type": "array", "items": [TEXT], "additionalItems": False}),
            {"a": ["x"]},
            {"a": ["x", "y"]},
        ),
        (
            taking(a={"type": "string", "nullable": True}) | {"required": ["a"]},
            {"a": None},
            {"a": 1},
        ),
        (taking(a={"minimum": 0, "exclusiveMinimum": True}), {"a": 1}, {"a": 0}),
        (taking(a={"type": "Int", "required": True, "description": None}), {"a": 1}, {}),
        (taking(a={"type": "string", "pattern": "^(?!x)"}), {"a": "y"}, {"a": 1}),
        (taking(a={"type": "string", "pattern": "(unclosed"}), {"a": "y"}, {"a": 1}),
        (
            taking(a={"$ref": "https://schemas.invalid/a"}, b={"$ref": "#/gone"}),
            {"a": 1, "b": 2},
            {"c": 1},
        ),
        (taking(a=TEXT, b={"$ref": "#/properties/a"}), {"b": "x"}, {"b": 1}),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": taking(a=TEXT) | {"required": ["a"]}}},
            {"a": "x"},
            {},
        ),
        (
            {"oneOf": [taking(a=TEXT), taking(a={"type": "integer"}, b=TEXT)]},
            {"a": 1, "b": "x"},
            {"a": []},
        ),
        (
            {"required": ["a"], "properties": [], "additionalProperties": True},
            {"a": 1},
            {"a": 1, "b": 2},
        ),
        (
            taking(a={"type": "any", "maxLength": "5", "enum": "x"}, pattern=TEXT),
            {"a": 1},
            {"pattern": 1},
        ),
    ],
)
def test_a_schema_keeps_what_can_be_checked(schema, fits, misfit):
    adapted = adapt({"name": "t", "inputSchema": schema})
    assert not adapted.problem
    validator = Validator(adapted.input_schema, {})
    assert validator.arguments(fits) == fits
    with pytest.raises(ToolcellError):
        validator.arguments(misfit)


def test_odd_tools_cost_only_themselves(remote, admin, agent):
    endless = {"$defs": {"a": {"$ref": "#/$defs/a"}}} | taking(a={"$ref": "#/$defs/a"})
    remote.lists(
        *(7, None, {"description": "No name"}, {"name": "bare"}, tool("twice"), tool("twice", "!")),
        tool("huge", "x" * 300_000),
        tool("endless", inputSchema=endless),
        tool("cut", "Half a \ud83d and a \0", annotations="none", outputSchema=endless),
        tool("Get-File", inputSchema=taking(**{"file-path": TEXT, "from": TEXT})),
        tool("free", inputSchema={"type": "object"}),
    )
    names = ["bare", "twice", "huge", "endless", "cut", "free"]
    choices = {name: {"mode": "read_only"} for name in names}
    choices["Get-File"] = {"mode": "read_only", "static_params": ["file-path"]}
    tools = remote.mount(admin, tools=choices)
    unusable = {name for name, each in tools.items() if each["state"] != "offered"}
    assert unusable == {"twice", "huge", "endless"} and all(tools[n]["notes"] for n in unusable)
    ok(agent.call("crm_bare"))
    ok(agent.call("crm_cut"))
    ok(agent.call("crm_free", {"anything": 1}))
    ok(agent.get("/definitions"))

    given = {"file-path": "a", "from": "b"}
    refused(agent.call("crm_get_file", given), "fluid_to_static_sink")
    ok(admin.put("/admin/slots/crm_get_file.file-path", json={"allow": ["a"]}))
    result = ok(agent.run(f"tools.crm_get_file(**{given})"))["result"]
    assert json.loads(result) == {"tool": "Get-File", **given}


def test_a_number_is_never_rounded_on_its_way(remote, admin):
    remote.lists(tool("look", inputSchema=taking(n={"type": "number"})))
    remote.mount(admin)

    def call(number):
        body = '{"arguments": {"n": ' + number + "}}"
        return admin.post(
            "/tools/crm_look/call", content=body, headers={"content-type": "application/json"}
        )

    assert json.loads(ok(call("19.90"))["result"])["n"] == 19.9
    assert json.loads(ok(call("9007199254740993"))["result"])["n"] == 9007199254740993
    refused(call("12345678901234567.89"), "invalid_input")
