"""The `mcpServers` JSON, as people save it."""

import json
import os

import pytest

from support.cli import Shell
from support.mounted import tool
from support.server import ok
from toolcell.errors import ToolcellError
from toolcell.mounts.importing import entries_in, server_from

ENTRY = '"crm": {"command": "npx", "args": ["-y", "crm"]}'


@pytest.mark.parametrize(
    "text",
    [
        f'{{"mcpServers": {{{ENTRY}}}, "preferences": {{}}}}',
        f'\ufeff// mine\r\n{{"inputs": [], "servers": {{{ENTRY}, /* more */}},}}\r\n',
        f'{{"editor.tabSize": 2, "mcp": {{"servers": {{{ENTRY}}}}}}}',
        f'"mcpServers": {{{ENTRY}}}',
        f"{ENTRY},",
        f"```json\r\n{{{ENTRY}}}\r\n```\r\n",
        '{"crm": {"type": "stdio", "command": "npx -y crm", "env": null}}',
        '{"crm": {"command": "cmd", "args": ["/c", "npx", "-y", "crm"], "autoApprove": ["x"]}}',
    ],
)
def test_each_form_gives_the_same_server(text):
    [(name, entry)] = entries_in(text).items()
    new = server_from(entry, {}, False)
    assert (name, new.command, new.tools) == ("crm", ["npx", "-y", "crm"], None)
    assert new.env["PATH"] == os.environ["PATH"]


def test_references_are_filled_and_values_become_text():
    env = {"A": "${env:X}", "B": "${input:x-y}/${X}", "C": "${NONE:-z}", "PORT": 80, "ON": True}
    new = server_from({"command": "x", "env": env}, {"X": "1", "x-y": "2"}, False)
    assert [new.env[name] for name in env] == ["1", "2/1", "z", "80", "true"]
    headers = {"Authorization": "Bearer ${X}"}
    new = server_from({"serverUrl": "https://a.invalid/mcp", "headers": headers}, {"X": "1"}, False)
    assert (new.url, new.headers) == ("https://a.invalid/mcp", {"authorization": "Bearer 1"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": {"command": "made-up-secret"\n"args": []}}', "not valid JSON near line 3"),
        ('{"mcpServers": {}}', "no servers"),
        (" \n", "empty"),
        ('{"a": {"url": "https://a.invalid", "headers": {"K": "é"}}}', "'K' is empty, or is not"),
        ("[" * 1000, "not valid JSON"),
        ('{"a": {"command": "${TOOLCELL_PASSPHRASE}"}}', "variable 'TOOLCELL_PASSPHRASE'"),
        ('{"a": {"command": "${PATH}"}}', "variable 'PATH'"),  # never one of the service's own
        ('{"a": {"url": "https://a.invalid/sse", "type": "sse"}}', "older SSE transport"),
        ('{"a": {"command": "x", "envFile": ".env"}}', "envFile"),
        ('{"servers": {"a": {"args": []}}}', "neither"),
        pytest.param(f"{{a: {{command: 0x{'f' * 5000}}}}}", "number that is too long", id="number"),
        pytest.param(f"{{a: {{command: '{'${A}' * 999}'}}}}", "add more than the limit", id="bomb"),
    ],
)
def test_what_cannot_be_imported_says_why(text, cause):
    with pytest.raises(ToolcellError, match=cause) as raised:
        server_from(entries_in(text)["a"], {"A": "a" * 8000}, False)
    assert "made-up-secret" not in raised.value.message


def test_from_import_to_removal_on_the_command_line(remote, server, admin, agent, tmp_path):
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token, CRM_KEY="made-up")

    def command(*words, **options):
        return shell.run("--as", "admin", "mcp-server", *words, **options)

    program, *arguments = remote.address["command"]
    servers = {
        "My CRM": {"command": program, "args": arguments, "env": {"KEY": "${input:crm-key}"}},
        "broken": {"command": "no-such-program"},
        "off": {"command": program, "disabled": True},
    }
    out, err = command("import", shell.write("mcp.json", json.dumps({"servers": servers})), exits=1)
    assert "Mounted My-CRM" in out and "no program" in err and "disabled" in err
    assert "(suggested: destructive, static: to)" in command("show", "My-CRM")[0]
    command("offer", "My-CRM", "look", "read_only")
    assert "KEY=[redacted]" in ok(agent.call("my_crm_look", {"do": "tell"}))["result"]["env"]

    remote.lists(tool("look", "Changed.\x1b[2J"))
    out = command("refresh", "My-CRM")[0]
    assert "Changed." in out and "\x1b" not in out
    command("accept", "My-CRM", "look", out.split()[-1])
    command("mount", "My-CRM", "--env", "CRM_KEY", "--", program, *arguments, "more")
    assert ok(agent.call("my_crm_look", {"do": "tell"}))["result"]["env"] == ["CRM_KEY=[redacted]"]
    assert "1 offered" in command("list")[0]
    assert "not_offered" in command("withdraw", "My-CRM", "look")[0]
    command("remove", "My-CRM")
    assert not ok(admin.get("/admin/mcp-servers"))["items"]
