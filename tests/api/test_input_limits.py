"""Input past each stated limit is refused by a service that has little memory to spend on it."""

import resource
from itertools import chain

import pytest

from support.processes import Process
from support.samples import ECHO
from support.server import Server, ok, refused

MB = 1 << 20
ROOM = 400 * MB
LIMITS = {"file_mb": 8}


def tool(**fields):
    return {"json": {"name": "echo", "source": ECHO, **fields}}


def endless():
    return {"content": (b" " * MB for _ in range(64))}


FILE_PART = b'Content-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


def endless_form(start):
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    return {"content": chain([start], endless()["content"]), "headers": kind}


def package(files):
    files = {"package.toml": 'name = "kit"', **files}
    return {"json": {"files": [{"path": path, "content": text} for path, text in files.items()]}}


def many_tools(count):
    return {"tools/a.py": "".join(f"def tool{n}() -> None: ...\n" for n in range(count))}


# The route, the request, and what the refusal says.
EXCESSES = {
    "body": ("/tools/echo/call", endless, "32 MB"),
    "MCP body": ("/mcp", endless, "32 MB"),
    "upload": ("/files?name=a", endless, "8 MB"),
    "upload in a form": ("/files", lambda: endless_form(b"--b\r\n" + FILE_PART), "8 MB"),
    "padding of a form": ("/files", lambda: endless_form(b""), "64 KB"),
    "nesting": ("/tools/echo/call", lambda: {"content": b"[" * 30 * MB}, "100 levels"),
    "nesting in text": (
        "/tools/echo/call",
        lambda: {"json": {"arguments": "[" * MB}},
        "100 levels",
    ),
    "digits": ("/tools/echo/call", lambda: {"content": b"9" * 30 * MB}, "out of range"),
    "source": ("/tools", lambda: tool(source="#" * 30 * MB), "1024 KB"),
    "files": ("/tools", lambda: tool(files=[{"path": "a", "content": ""}] * 201), "200"),
    "path": ("/tools", lambda: tool(files=[{"path": "a/" * 10 * MB, "content": ""}]), "1024"),
    "timeout": ("/tools", lambda: tool(timeout_ms=10**30), "300000"),
    "manifest": ("/tools", lambda: tool(manifest={"a": "a" * 30 * MB}), "1024 KB"),
    "parents": ("/tools", lambda: tool(derived_from=["a"] * 101), "100"),
    "faulty items": ("/tools", lambda: tool(static_params=[0] * 3_900_000), "50,000"),
    "faulty marks": ("/tools/echo/call", lambda: {"json": {"fluid": [0] * 3_900_000}}, "50,000"),
    "stray fields": ("/tools", lambda: tool(**dict.fromkeys(map(str, range(MB)), 0)), "50,000"),
    "arrays": ("/tools/echo/call", lambda: {"content": b"[%s0]" % (b"[]," * 3 * MB)}, "4,000,000"),
    "values": ("/tools/echo/call", lambda: {"content": b"[%s0]" % (b"1e1," * 7 * MB)}, "4,000,000"),
    "arguments": (
        "/tools/echo/call",
        lambda: {"json": {"arguments": dict.fromkeys(range(1001))}},
        "1000",
    ),
    "tools in a package": ("/packages", lambda: package(many_tools(30_000)), "50 tools"),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("capped") / "data", policy={"limits": LIMITS})
    agent = server.user("agent")
    agent.add(ECHO)
    agent.headers["Accept"] = "application/json"
    cap = Process.of(server.process.pid).status("VmData") * 1024 + ROOM
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    yield agent
    server.stop()


@pytest.mark.parametrize("excess", EXCESSES)
def test_input_past_a_limit_is_refused_and_the_limit_is_named(capped, excess):
    path, make, said = EXCESSES[excess]
    reply = capped.post(path, **make())
    assert reply.is_client_error and said in reply.text and len(reply.text) < 10_000, reply.text[
        :500
    ]
    assert ok(capped.call("echo", {"text": "a"}))["result"] == "a"


def test_a_result_past_its_limit_is_refused(capped):
    capped.add("def large() -> str:\n    return 'a' * (33 << 20)")
    assert "32 MB" in refused(capped.call("large"), "resource_limit")["message"]
