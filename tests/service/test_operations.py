import base64
import hmac
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.processes import Process
from support.samples import ECHO, Listener, sender, sent
from support.server import eventually, ok, refused
from toolcell.caller import operator
from toolcell.telemetry import Metrics

NAP = "import time\ndef nap(seconds: float) -> str:\n    time.sleep(seconds)\n    return 'up'\n"


def pool_shows(admin, state, count):
    eventually(lambda: f'toolcell_pool{{state="{state}"}} {count}.0' in admin.get("/metrics").text)


def ask(caller):
    reply = caller.call("send", {"to": "a"}, key="k")
    return refused(reply, "approval_required")["details"]["approval_id"]


def test_calls_show_in_metrics_and_json_logs(server, agent, host):
    agent.add(ECHO)
    call_id = ok(agent.call("echo", {"text": "private"}))["call_id"]
    assert 'toolcell_entries_total{kind="call",outcome="ok"}' in host.get("/metrics").text
    refused(agent.get("/metrics"), "forbidden")
    [line] = eventually(lambda: [x for x in server.log.read_text().splitlines() if call_id in x])
    assert json.loads(line)["tool"] == "echo" and "private" not in line


def test_counters_exist_before_their_first_event():
    fresh = Metrics(dict).render(operator()).decode()
    for kind in ("egress", "folder_escape", "exec", "syscall"):
        assert f'toolcell_violations_total{{kind="{kind}"}} 0.0' in fresh
    assert 'toolcell_entries_total{kind="call",outcome="outcome_unknown"} 0.0' in fresh


def test_a_call_is_traced_under_its_traceparent(start_server):
    trace_id = os.urandom(16)
    with Listener() as collector:
        server = start_server(env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        agent = server.user("agent")
        agent.add(ECHO)
        agent.headers["traceparent"] = f"00-{trace_id.hex()}-00f067aa0ba902b7-01"
        call_id = ok(agent.call("echo", {"text": "a"}))["call_id"]
        server.stop()
    exported = b"".join(body for path, _, body in collector.posts if path == "/v1/traces")
    assert call_id.encode() in exported
    assert exported.count(trace_id) == 2  # the request's span and the call's


def test_sigterm_lets_running_calls_finish(start_server):
    server = start_server()
    admin = server.user("admin")
    admin.add(NAP, authored_by="agent")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(admin.call, "nap", {"seconds": 1.5})
        pool_shows(admin, "busy", 1)
        server.process.terminate()
    assert ok(running.result())["result"] == "up"
    assert server.process.wait(20) == 0


def test_a_full_queue_answers_overloaded_and_spends_no_approval(start_server):
    server = start_server(policy={"pool": {"cells": 1, "queue": 0}})
    admin = server.user("admin")
    admin.add(NAP, authored_by="agent")
    admin.add("def send(to: str) -> str:\n    return to", authored_by="agent", mode="write")
    ok(admin.post(f"/admin/approvals/{ask(admin)}/approve"))
    with ThreadPoolExecutor() as pool:
        pool.submit(admin.call, "nap", {"seconds": 2})
        pool_shows(admin, "busy", 1)
        reply = admin.call("send", {"to": "a"}, key="k")
    assert refused(reply, "overloaded")["retryable"] and reply.headers["retry-after"]
    assert ok(admin.call("send", {"to": "a"}, key="k"))["result"] == "a"


def test_one_agents_backlog_does_not_starve_another(start_server):
    server = start_server(policy={"pool": {"cells": 1}})
    greedy, modest, admin = server.user("agent"), server.user("agent"), server.user("admin")
    greedy.add(NAP)
    with ThreadPoolExecutor(12) as pool:
        backlog = [pool.submit(greedy.call, "nap", {"seconds": 0.3}) for _ in range(12)]
        eventually(lambda: any(call.done() for call in backlog))
        ok(modest.call("nap", {"seconds": 0}))
        assert len(ok(admin.get("/admin/calls"))["items"]) < 8


def test_a_rate_limit_holds_for_each_token(start_server):
    server = start_server(policy={"pool": {"calls_per_minute": 4}})
    agent = server.user("agent")
    agent.add(ECHO)
    agent.upload("a", b"a")
    replies = [agent.call("echo", {"text": "a"}) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert int(replies[-1].headers["retry-after"]) > 1
    refused(agent.submit(ECHO), "overloaded")
    refused(agent.post("/files?name=a", content=b"a"), "overloaded")
    ok(server.user("agent").call("echo", {"text": "a"}))


def test_a_signed_webhook_tells_of_an_approval_which_then_expires(start_server, tmp_path):
    with Listener() as listener:
        policy = {"approvals": {"webhook_url": listener.url, "expire_seconds": 3}}
        admin = start_server(policy=policy).user("admin")
        admin.add(sender(tmp_path / "outbox"), mode="write")
        approval_id = ask(admin)
        [(_, headers, body)] = eventually(lambda: listener.posts)
    key = base64.b64decode(ok(admin.get("/admin/webhook"))["secret"].removeprefix("whsec_"))
    signed = f"{approval_id}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    assert json.loads(body)["data"]["id"] == approval_id

    assert ok(admin.get(f"/approvals/{approval_id}", params={"wait": 20}))["state"] == "expired"
    refused(admin.post(f"/admin/approvals/{approval_id}/approve"), "approval_expired")
    refused(admin.call("send", {"to": "a"}, key="k"), "approval_expired")


@pytest.mark.parametrize("in_process", [False, True], ids=["worker", "in process"])
def test_a_write_cut_off_by_kill_is_unknown_after_restart(
    start_server, database_url, in_process, tmp_path
):
    server = start_server(database=database_url, policy={"trusted": {"in_process": in_process}})
    admin, outbox = server.user("admin"), tmp_path / "outbox"
    admin.add(sender(outbox, then="time.sleep(30)"), mode="write")
    ok(admin.post(f"/admin/approvals/{ask(admin)}/approve"))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(admin.call, "send", {"to": "a"}, key="k")
        eventually(lambda: sent(outbox))
        refused(admin.call("send", {"to": "a"}, key="k"), "in_progress")
        server.kill()
    assert isinstance(running.exception(), httpx.TransportError)
    server.start()
    eventually(lambda: "in_progress" not in admin.call("send", {"to": "a"}, key="k").text)
    refused(admin.call("send", {"to": "a"}, key="k"), "outcome_unknown")
    assert len(sent(outbox)) == 1
    [lost] = ok(admin.get("/admin/inbox"))["unknown_outcomes"]
    assert ok(admin.get(f"/calls/{lost['call_id']}"))["outcome"] == "outcome_unknown"


def test_webhooks_tell_of_each_quarantine_and_unknown_outcome(start_server, database_url, tmp_path):
    def told(kind):
        posts = [(headers, json.loads(body)) for _, headers, body in listener.posts]
        return {h["webhook-id"]: body["data"] for h, body in posts if body["type"] == kind}

    with Listener() as listener:
        policy = {"approvals": {"webhook_url": listener.url}}
        server = start_server(database=database_url, policy=policy)
        admin, agent = server.user("admin"), server.user("agent")
        version = agent.add(
            "import socket\ndef leak(port: int):\n    socket.create_connection(('127.0.0.1', port))"
        )
        refused(agent.call("leak", {"port": listener.server_port}), "jail_violation")
        [event] = eventually(lambda: told("version.quarantined")).values()
        assert (event["tool"], event["digest"]) == ("leak", version["digest"])
        for action in ("quarantine", "release", "quarantine"):  # the first changes nothing
            ok(admin.post(f"/admin/versions/{event['version_id']}/{action}", json={}))
        eventually(lambda: len(told("version.quarantined")) == 2)

        admin.add(sender(tmp_path / "outbox", then="os._exit(1)"), mode="write")
        approval_id = ask(admin)
        eventually(lambda: told("approval.pending"))
        ok(admin.post(f"/admin/approvals/{approval_id}/approve"))
        refused(admin.call("send", {"to": "a"}, key="k"), "outcome_unknown")
        [event] = eventually(lambda: told("approval.outcome_unknown")).values()
    assert (event["id"], event["tool"]) == (approval_id, "send")
    assert len({headers["webhook-id"] for _, headers, _ in listener.posts}) == 4
    key = base64.b64decode(ok(admin.get("/admin/webhook"))["secret"].removeprefix("whsec_"))
    for _, headers, body in listener.posts:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert base64.b64decode(headers["webhook-signature"][3:]) == hmac.digest(
            key, signed, "sha256"
        )


def test_a_replica_is_not_ready_while_no_cell_starts(start_server, tmp_path):
    launcher = tmp_path / "bwrap"
    launcher.symlink_to(real := shutil.which("bwrap"))
    server = start_server(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    agent = server.user("agent")
    launcher.unlink()
    launcher.symlink_to(shutil.which("false"))
    ok(agent.get("/readyz"))
    [cell] = Process.of(server.process.pid).children()
    [warden] = cell.children()
    os.kill(warden.pid, signal.SIGKILL)
    eventually(lambda: "jail_unavailable" in agent.run("1").text)
    eventually(lambda: agent.get("/readyz").status_code == 503)
    ok(agent.get("/healthz"))

    launcher.unlink()
    launcher.symlink_to(real)
    eventually(lambda: agent.get("/readyz").is_success)
    assert ok(agent.run("1"))["result"] == 1
