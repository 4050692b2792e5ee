"""The official servers, used from a script. None of their tools that fetch URLs is offered."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from support.mounted import reference_server, tools_of
from support.server import eventually, ok, refused

READ = {"mode": "read_only"}
EVERYTHING = dict.fromkeys(
    ["echo", "get-sum", "get-structured-content", "get-tiny-image", "get-env"], READ
) | {"trigger-long-running-operation": READ}
# It has no setting for its address, and would listen on all of them.
ON_LOOPBACK = """
const {Server} = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.at(-1));
};
"""


@pytest.fixture
def everything(request, tmp_path):
    if request.param == "stdio":
        yield {"command": reference_server("everything", "stdio"), "env": {"GIVEN": "yes"}}
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "loopback.cjs").write_text(ON_LOOPBACK)
    node, *arguments = reference_server("everything", "streamableHttp")
    command = [node, "--require", tmp_path / "loopback.cjs", *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"PORT": str(port)}, **quiet) as process:
        try:
            eventually(
                lambda: f"0100007F:{port:04X} 00000000:0000" in Path("/proc/net/tcp").read_text()
            )
            yield {"url": f"http://127.0.0.1:{port}/mcp", "allow_private": True}
        finally:
            process.kill()


@pytest.mark.parametrize("everything", ["stdio", "http"], indirect=True)
def test_a_script_uses_server_everything(everything, admin, agent):
    tools = tools_of(admin.put("/admin/mcp-servers/all", json=everything | {"tools": EVERYTHING}))
    assert {each["state"] for each in tools.values()} == {"offered", "not_offered"}
    assert not [note for each in tools.values() for note in each["notes"]]
    [found, *_] = ok(agent.get("/search", params={"q": "sum of two numbers"}))["items"]
    assert found["name"] == "all_get_sum"
    asked = {"action": "describe", "name": "all_get_sum"}
    described = agent.post("/dispatch", json={"name": "toolcell", "arguments": asked})
    assert "all_get_sum(a: float, b: float)" in described.text

    reply = ok(
        agent.run("""
            weather = tools.all_get_structured_content(location="Chicago")
            [tools.all_get_sum(a=2, b=40), sorted(weather), tools.all_echo(message="é")]
        """)
    )
    assert reply["result"] == [
        "The sum of 2 and 40 is 42.",
        ["conditions", "humidity", "temperature"],
        "Echo: é",
    ]
    assert "fluid" in reply["provenance"]["labels"]

    [image] = ok(agent.call("all_get_tiny_image"))["files"]
    assert agent.get(f"/files/{image['id']}/content").content.startswith(b"\x89PNG")
    streamed = agent.post(
        "/tools/all_trigger_long_running_operation/call",
        json={"arguments": {"duration": 0.2, "steps": 2}},
        headers={"Accept": "text/event-stream"},
    )
    assert streamed.text.count("event: progress") == 2 and "completed" in streamed.text
    if "command" in everything:
        assert ok(agent.run("import json; json.loads(tools.all_get_env())"))["result"] == {
            "GIVEN": "yes"
        }


def test_a_script_reads_and_writes_through_server_filesystem(server, admin, host, tmp_path):
    (tmp_path / "notes.txt").write_text("three small words")
    target = tmp_path / "count.txt"
    choices = {"read_text_file": READ, "write_file": {"mode": "write", "static_params": ["path"]}}
    # It is even allowed the folder that holds the data folder.
    command = reference_server("filesystem", tmp_path, server.data.parent)
    tools = tools_of(
        admin.put("/admin/mcp-servers/fs", json={"command": command, "tools": choices})
    )
    assert tools["list_directory"]["suggested_mode"] == "read_only"
    assert tools["move_file"]["suggested_static_params"] == ["source", "destination"]
    session = host.session(bind={"fs_write_file.path": str(target)})
    script = f"""
        text = tools.fs_read_text_file(path={os.fspath(tmp_path / "notes.txt")!r})["content"]
        tools.fs_write_file(content=str(len(text.split())))
    """
    asked = refused(session.run(script, key="k"), "approval_required")["details"]["approval_id"]
    assert not target.exists() and str(target) in admin.get(f"/admin/approvals/{asked}").text
    ok(admin.post(f"/admin/approvals/{asked}/approve"))
    ok(session.post(f"/approvals/{asked}/resume"))
    assert target.read_text() == "3"

    elsewhere = f"tools.fs_write_file(path={os.fspath(tmp_path / 'other.txt')!r}, content='x')"
    assert "static slot" in session.run(elsewhere, key="other").text
    assert not (tmp_path / "other.txt").exists()
    beside, inside = server.log, server.data / "policy.toml"
    ok(session.call("fs_read_text_file", {"path": str(beside)}))
    refused(session.call("fs_read_text_file", {"path": str(inside)}), "execution_failed")
