"""What a greedy caller gets from a real service, and what is left for the others."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from support.console import Console
from support.processes import Process
from support.samples import ECHO, sender
from support.server import User, eventually, ok, refused


def send(server, user, head, body=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(f"{head}\r\nAuthorization: Bearer {user.token}\r\n\r\n".encode() + body)
    return connection


def test_many_references_to_a_large_value_take_turns_in_bounded_memory(start_server):
    server = start_server()
    agent, service = server.user("agent"), Process.of(server.process.pid)
    agent.add("def rows() -> list[dict]: return [{'n': str(n)} for n in range(250_000)]")
    agent.add("def count(rows: list) -> int: return len(rows)")
    refs = {"rows": ok(agent.call("rows", only_reference=True))["provenance"]["value_id"]}
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: agent.call("count", refs=refs), range(12)))
    assert [ok(reply)["result"] for reply in replies] == [250_000] * 12
    assert service.status("VmHWM") < 450 << 10  # in KB; twelve at once would take 900 MB


def test_one_call_cannot_name_unbounded_data_through_many_parameters(agent):
    names = [f"p{n}" for n in range(40)]
    agent.add("def big() -> str: return 'x' * 8_000_000")
    agent.add(f"def wide({', '.join(f'{name}=None' for name in names)}) -> int: return len(p0)")
    value = ok(agent.call("big", only_reference=True))["provenance"]["value_id"]
    error = refused(agent.call("wide", refs=dict.fromkeys(names, value)), "invalid_request")
    assert "640 MB" in error["message"]
    assert ok(agent.call("wide", refs=dict.fromkeys(names[:3], value)))["result"] == 8_000_000


def test_unfinished_uploads_count_in_their_callers_memory(start_server):
    server = start_server(policy={"pool": {"queue_seconds": 1}})
    agent, head = server.user("agent"), "POST /files?name=a HTTP/1.1\r\nContent-Length: 9000000"
    with ExitStack() as held:
        for _ in range(50):
            held.enter_context(send(server, agent, head))
        eventually(lambda: agent.post("/files?name=a", content=bytes(1 << 20)).status_code == 429)
        server.user("agent").upload("a", bytes(1 << 20))


def test_unfinished_large_bodies_hold_back_only_their_own_callers(start_server):
    server = start_server(policy={"pool": {"queue_seconds": 1}})
    greedy, other = server.user("agent"), server.user("agent")
    greedy.add(ECHO)
    large = {"text": "a" * 3_000_000}
    head = "POST /tools/echo/call HTTP/1.1\r\nContent-Length: 30000000"
    held = send(server, greedy, head, b" " * 29_000_000)
    eventually(lambda: greedy.call("echo", large).status_code == 429)
    assert greedy.post("/mcp", json=large).status_code == 429
    ok(greedy.call("echo", {"text": "small"}))
    ok(other.call("echo", large))
    held.close()
    eventually(lambda: greedy.call("echo", large).is_success)


def test_waiters_share_one_query(start_server, tmp_path):
    server = start_server()
    admin, service = server.user("admin"), Process.of(server.process.pid)
    admin.add(sender(tmp_path / "outbox"), mode="write")
    asked = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    path = f"/approvals/{asked['details']['approval_id']}"
    waiters = [send(server, admin, f"GET {path}?wait=60 HTTP/1.1") for _ in range(200)]

    def is_idle():
        before = service.cpu_seconds()
        assert ok(admin.get(path, params={"wait": 0.5}))["state"] == "pending"
        return service.cpu_seconds() - before < 0.05  # with a poll each, it would never be

    eventually(is_idle)
    ok(admin.post(f"/admin{path}/approve"))
    for waiter in waiters:
        with waiter, waiter.makefile("rb") as reply:
            assert reply.readline().startswith(b"HTTP/1.1 200")


def test_strangers_who_fill_their_lane_keep_out_no_probe_and_no_approver(start_server):
    server = start_server()
    stranger, console = User(server.url, "none"), Console(server.user("approver"))
    head = "POST /console/sign-in HTTP/1.1\r\nContent-Length: 16000"
    with stranger, closing(console), ExitStack() as held:

        def is_full():
            for _ in range(50):
                held.enter_context(send(server, stranger, head))
            return stranger.get("/tools").status_code == 429

        eventually(is_full)
        assert [stranger.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert console.get("/approvals").status_code == 200
        with closing(Console(server.user("approver"))) as newcomer:
            assert newcomer.signing_in.status_code == 303
            assert newcomer.get("/approvals").status_code == 200
        assert "Sign in" in stranger.get("/console", follow_redirects=True).text
        assert stranger.get("/console/static/base.css").status_code == 200
        assert stranger.post("/console/sign-in", data={"token": "guess"}).status_code == 429
        cookie = {"Cookie": f"toolcell_sign_in={console.cookies['toolcell_sign_in']}"}
        refused(stranger.get("/admin/approvals", headers=cookie), "unauthorized")
