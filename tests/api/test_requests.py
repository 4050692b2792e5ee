import json
import socket

import pytest

from support.samples import ECHO
from support.server import eventually, ok, refused
from toolcell import jsontext

SAME = "def same(value):\n    return value\n"
SLOW = """
    import time
    def slow(seconds: float, ctx) -> str:
        ctx.progress('started', 10)
        time.sleep(seconds)
        ctx.progress('nearly')
        return 'done'
"""


def raw_post(server, agent, path, headers, body=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {agent.token}\r\n{headers}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    return connection


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"null",
        b"\xff\xfe{\x00}\x00",
        b'{"x": NaN}',
        b'{"x": "\\ud800"}',
        b'{"typo": 1}',
    ],
)
@pytest.mark.parametrize("path", ["/tools", "/tools/echo/call"])
def test_a_bad_body_gets_the_envelope(agent, path, body):
    refused(agent.post(path, content=body), "invalid_request")


def test_a_body_is_json_whatever_its_type_or_mark(agent):
    body = b"\xef\xbb\xbf" + json.dumps({"name": "echo", "source": ECHO}).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert agent.post("/tools", content=body, headers=form).status_code == 201


def test_unknown_routes_and_methods_get_the_envelope(agent):
    refused(agent.get("/nowhere"), "not_found")
    assert agent.patch("/tools").json()["error"]["code"] == "invalid_request"


def test_a_misspelt_lowering_header_is_refused_and_not_ignored(admin):
    refused(admin.get("/admin/tokens", headers={"Toolcell-As": "Agent"}), "forbidden")
    refused(admin.get("/admin/tokens", headers={"Toolcell-As": "agnet"}), "invalid_request")


def test_a_failed_submit_names_its_tool(agent):
    assert agent.submit("def broken(:\n").json()["tool_name"] == "broken"


@pytest.mark.parametrize("path", ["/tools", "/tools/echo/call", "/files?name=a"])
def test_an_oversized_body_is_refused_before_it_is_sent(server, agent, path):
    with raw_post(server, agent, path, f"Content-Length: {1 << 40}") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_endless_chunked_body_is_cut_off_at_the_limit(agent):
    reply = agent.post("/tools", content=(b" " * (1 << 20) for _ in range(40)))
    assert reply.status_code == 413 and "32 MB (`limits.request_mb`)" in reply.text


def test_five_megabytes_go_in_and_come_out(agent):
    agent.add(SAME)
    rows = [{"id": number, "text": "é" * 40} for number in range(50_000)]
    assert ok(agent.call("same", {"value": rows}))["result"] == rows


@pytest.mark.parametrize("opener", ["[", "[1,", '{"]":', '["\\\\","\\"]",'])
def test_nesting_is_limited_exactly(opener):
    def nested(depth):
        return (opener * depth + "0" + ("}" if opener[0] == "{" else "]") * depth).encode()

    assert jsontext.loads(nested(100)) == json.loads(nested(100))
    with pytest.raises(ValueError, match="100 levels"):
        jsontext.loads(nested(101))


def test_progress_is_streamed_before_the_reply(agent):
    agent.add(SLOW)
    agent.headers["Accept"] = "text/event-stream"
    lines = agent.call("slow", {"seconds": 0}).text.splitlines()
    *progress, reply = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert progress == [
        {"message": "started", "percent": 10},
        {"message": "nearly", "percent": None},
    ]
    assert reply["result"] == "done"


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_hanging_up_stops_the_call(server, agent, admin, accept):
    agent.add(SLOW)
    body = b'{"arguments": {"seconds": 50}}'
    headers = f"Accept: {accept}\r\nContent-Length: {len(body)}"
    with raw_post(server, agent, "/tools/slow/call", headers, body):
        eventually(lambda: 'toolcell_pool{state="busy"} 1' in admin.get("/metrics").text)
    [call] = eventually(lambda: ok(admin.get("/admin/calls"))["items"])
    assert call["outcome"] == "cancelled"
    eventually(lambda: 'toolcell_pool{state="busy"} 0' in admin.get("/metrics").text)


def test_hanging_up_stops_a_model_s_call(server, agent, admin):
    agent.add(SLOW)
    body = b'{"name": "slow", "arguments": {"seconds": 20}}'
    with raw_post(server, agent, "/dispatch", f"Content-Length: {len(body)}", body):
        eventually(lambda: 'toolcell_pool{state="busy"} 1' in admin.get("/metrics").text)
    [call] = eventually(lambda: ok(admin.get("/admin/calls"))["items"])
    assert call["outcome"] == "cancelled"


def test_hanging_up_stops_a_read_action_of_a_tool_that_also_writes(server, agent, admin):
    actions = {"list": {"mode": "read_only"}, "send": {"mode": "write"}}
    agent.add(SLOW.replace("seconds: float", "action: str, seconds: float"), actions=actions)
    body = b'{"arguments": {"action": "list", "seconds": 50}}'
    with raw_post(server, agent, "/tools/slow/call", f"Content-Length: {len(body)}", body):
        eventually(lambda: 'toolcell_pool{state="busy"} 1' in admin.get("/metrics").text)
    [call] = eventually(lambda: ok(admin.get("/admin/calls"))["items"])
    assert call["outcome"] == "cancelled"
