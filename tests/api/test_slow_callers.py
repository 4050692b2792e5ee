"""One caller's slow connection or costly schema holds up nobody else, and not for long."""

import json
import os
import random
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support.processes import Process, with_constant
from support.samples import ECHO
from support.server import Server, eventually, ok, refused

CALL = "POST /tools/echo/call HTTP/1.1\r\nAuthorization: Bearer TOKEN\r\n"
# What is sent at first, and then every tenth of a second.
DAWDLERS = {
    "silent": ("", ""),
    "half a line": ("POST /to", ""),
    "header by header": (CALL, "X: y\r\n"),
    "no body": (f"{CALL}Content-Length: 9999\r\n\r\n", ""),
    "byte by byte": (f"{CALL}Content-Length: 9999\r\n\r\n", " "),
    "chunk by chunk": (f"{CALL}Transfer-Encoding: chunked\r\n\r\n", "1\r\n \r\n"),
    "upload": (
        CALL.replace("/tools/echo/call", "/files?name=a") + "Content-Length: 999\r\n\r\n",
        "a",
    ),
    "refused body": ("POST /tools HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n", " " * 9000),
    "blank lines after a request": ("GET /healthz HTTP/1.1\r\n\r\n", "\r\n"),
}
COSTLY = """
    from typing import Annotated
    from pydantic import Field
    Text = Annotated[str, Field(pattern='[ab]*a[ab]{5000}c')]
    def costly(text: Text = '', back: str = '') -> Text:
        return back
"""


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    program = with_constant("api.slow_clients", "PATIENCE_SECONDS", 1)
    started = Server(tmp_path_factory.mktemp("impatient") / "data", program=program)
    yield started
    started.stop()


def connect(server, text, token=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    connection.sendall(text.replace("TOKEN", token).encode())
    return connection


def all_it_says(connection):
    said = b""
    with connection, suppress(ConnectionError):
        while part := connection.recv(1 << 20):
            said += part
    return said


def test_every_kind_of_dawdler_is_cut_off(impatient):
    agent = impatient.user("agent")

    def dawdle(first, more):
        said = b""
        with connect(impatient, first, agent.token) as connection, suppress(ConnectionError):
            for _ in range(200):
                if not select.select([connection], [], [], 0.1)[0]:
                    connection.sendall(more.encode())
                elif part := connection.recv(9999):
                    said += part
                else:
                    break
            else:
                return None
        return said

    with ThreadPoolExecutor(len(DAWDLERS)) as pool:
        said = dict(
            zip(DAWDLERS, pool.map(lambda each: dawdle(*each), DAWDLERS.values()), strict=True)
        )
    assert [name for name, text in said.items() if text is None] == []
    assert said["no body"].startswith(b"HTTP/1.1 408")
    assert json.loads(said["no body"].partition(b"\r\n\r\n")[2])["ok"] is False
    assert '"trace"' not in impatient.log.read_text()


def test_a_long_call_a_steady_upload_and_an_idle_connection_are_left_alone(impatient):
    agent, idle = impatient.user("agent"), connect(impatient, "GET /healthz HTTP/1.1\r\n\r\n")
    agent.add("import time\ndef nap() -> str:\n    time.sleep(3)\n    return 'up'")

    def steadily():
        for _ in range(30):
            select.select([], [], [], 0.1)
            yield bytes(32 << 10)

    with ThreadPoolExecutor() as pool:
        napping = pool.submit(agent.call, "nap")
        assert agent.upload("a", steadily())["size"] == 30 * 32 << 10
    assert ok(napping.result())["result"] == "up"
    idle.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert all_it_says(idle).count(b"HTTP/1.1 200") == 2


def test_too_many_idle_connections_cost_the_oldest_and_never_one_in_use(start_server):
    server = start_server(program=with_constant("api.slow_clients", "MOST_IDLE", 3))
    head = "POST /files?name=a HTTP/1.1\r\nAuthorization: Bearer TOKEN\r\nExpect: 100-continue\r\n"
    head += "Connection: close\r\nContent-Length: 1\r\n\r\n"
    in_use = connect(server, head, server.user("agent").token)
    assert in_use.recv(99).startswith(b"HTTP/1.1 100")
    answered = connect(server, "GET /healthz HTTP/1.1\r\n\r\n")
    assert answered.recv(12) == b"HTTP/1.1 200"
    silent, *newest = (connect(server, "GET /healthz HTTP/1.1\r\n") for _ in range(4))
    assert b"HTTP" not in all_it_says(answered) + all_it_says(silent)
    for connection in newest:
        connection.sendall(b"Connection: close\r\n\r\n")
        assert all_it_says(connection).startswith(b"HTTP/1.1 200")
    in_use.sendall(b"a")
    assert all_it_says(in_use).startswith(b"HTTP/1.1 201")


def test_requests_cannot_pile_up_on_one_connection(server):
    probe, last = "GET /healthz HTTP/1.1\r\n\r\n", "GET /healthz HTTP/1.0\r\n\r\n"
    assert all_it_says(connect(server, probe * 9 + last)).count(b"HTTP/1.1 200") == 10
    assert all_it_says(connect(server, probe * 1000 + last)).startswith(b"HTTP/1.1 400")


def test_a_download_that_is_never_read_is_dropped(impatient):
    agent = impatient.user("agent")
    file = agent.upload("a", bytes(30 << 20))
    request = f"GET /files/{file['id']}/content HTTP/1.1\r\nAuthorization: Bearer TOKEN\r\n\r\n"
    with connect(impatient, request, agent.token) as connection:
        pair = f":{impatient.port:04X} 0100007F:{connection.getsockname()[1]:04X}"
        assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: pair not in Process.of(impatient.process.pid).read("net/tcp"))


@pytest.mark.parametrize(
    "start", ["GET /", "GET / HTTP/1.1\r\nX: ", f"{CALL}Transfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
def test_an_endless_address_header_or_trailer_is_cut_off(server, agent, start):
    with connect(server, start, agent.token) as connection, pytest.raises(ConnectionError):
        for _ in range(50):
            connection.sendall(b"a" * (1 << 20))


def test_what_is_not_http_gets_the_envelope(server):
    head, _, body = all_it_says(connect(server, "\x16\x03\x01 hello\r\n\r\n")).partition(
        b"\r\n\r\n"
    )
    assert head.startswith(b"HTTP/1.1 400") and json.loads(body)["ok"] is False


@pytest.mark.parametrize("parameter", ["text", "back"])
def test_a_costly_check_runs_apart_one_at_a_time_and_others_are_answered(server, user, parameter):
    hostile, honest, service = user("agent"), user("agent"), Process.of(server.process.pid)
    hostile.add(COSTLY)
    honest.add(ECHO)
    fitting = "a" * 5001 + "c"
    assert ok(hostile.call("costly", {"text": fitting, "back": fitting}))["result"] == fitting
    slow = {parameter: "".join(random.choices("ab", k=2_000_000))}

    def checkers():
        return [each for each in service.children() if "process_pool" in each.read("cmdline")]

    before = {each: each.cpu_seconds() for each in checkers()}

    def at_work():
        return [each for each in checkers() if each.cpu_seconds() > before.get(each, 0) + 0.3]

    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(hostile.call, "costly", slow) for _ in range(2)]
        [checker] = eventually(at_work)
        os.kill(
            checker.pid, signal.SIGSTOP
        )  # so that the check lasts for as long as the test needs
        try:
            assert ok(honest.call("echo", {"text": "a"}))["result"] == "a"
            assert [x for x in checkers() if "S (sleeping)" not in x.read("status")] == [checker]
        finally:
            os.kill(checker.pid, signal.SIGCONT)
    for call in calls:
        assert refused(call.result(), "resource_limit")["details"] == {"limit": "validation"}
