"""`Submission` is the one list of a submit's fields. Every front end must offer all of it."""

import json
import re

import httpx2
import pytest

from support.cli import Shell
from support.server import ok
from toolcell.client import Client, ToolcellError
from toolcell.management_tool.actions import ACTIONS
from toolcell.management_tool.definition import management_definition
from toolcell.packages.manifest import ToolOptions
from toolcell.submit.request import Submission

FIELDS = set(Submission.model_fields)
FROM_FILES = {"name", "source", "files", "manifest"}

SOURCE = "def notes(action: str, to: str = '') -> str:\n    return action\n"
RULES = {"list": {"mode": "read_only"}, "send": {"mode": "write", "static_params": ["to"]}}


def test_http_has_every_field(agent):
    schemas = agent.get("/openapi.json").json()["components"]["schemas"]
    assert set(schemas["Submission"]["properties"]) == FIELDS


def test_the_management_tool_takes_every_field_and_lists_those_that_an_agent_can_use():
    assert set(ACTIONS["submit"].model_fields) == FIELDS
    listed = set(management_definition().input_schema["properties"])
    assert FIELDS - listed == {"fluid_params", "static_result", "authored_by", "flow", "uses"}


def test_the_cli_has_an_option_for_every_field(tmp_path):
    flags = set(re.findall(r"--([a-z-]+)", Shell(tmp_path, COLUMNS="200").out("submit", "--help")))
    spelt = {"static_params": "static", "connections": "connection", "flow": "fluid"}
    assert {spelt.get(name, name.replace("_", "-")) for name in FIELDS - FROM_FILES} <= flags


def test_package_toml_has_every_field_that_the_push_does_not_give():
    assert FIELDS - set(ToolOptions.model_fields) == FROM_FILES | {"flow", "authored_by"}


def test_the_client_sends_every_field():
    sent = {}

    def service(request):
        sent.update(json.loads(request.content))
        return httpx2.Response(500)

    fields = dict.fromkeys(FIELDS, "x") | {"files": {"a": "x"}}
    client = Client("http://127.0.0.1", "token", transport=httpx2.MockTransport(service))
    with client, pytest.raises(ToolcellError):
        client.submit(**fields)
    assert set(sent) == FIELDS


def test_every_front_end_makes_the_same_version(server, agent, tmp_path):
    fields = {"name": "notes", "source": SOURCE, "title": "My notes", "timeout_ms": 900}
    expected = agent.add(**fields, actions=RULES)
    assert expected["title"] == "My notes" and expected["mode"] == "write"

    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=agent.token)
    options = ["--title", "My notes", "--timeout-ms", 900, "--actions"]
    submit = ["submit", shell.write("notes.py", SOURCE), *options]
    assert shell.json(*submit, json.dumps(RULES))["tool"]["id"] == expected["id"]
    assert "--actions is not usable JSON" in shell.err(*submit, "{", exits=2)

    for actions in (RULES, json.dumps(RULES)):
        arguments = fields | {"action": "submit", "actions": actions}
        reply = agent.post("/dispatch", json={"name": "toolcell", "arguments": arguments})
        assert ok(reply)["version"] == 1

    with Client(server.url, agent.token) as client:
        assert client.submit(**fields, actions=RULES).id == expected["id"]
