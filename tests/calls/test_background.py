"""Calls that outlast their request."""

import asyncio
import json
import re
import signal
import time
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import update

from support.cli import Shell
from support.console import Console
from support.mcp_client import bad, connect, good, manage
from support.mock_api import MockApi
from support.postgres import Postgres
from support.samples import ECHO, sender, sent
from support.server import User, eventually, ok, refused
from toolcell.client import Client, StillRunning, ToolFailed
from toolcell.store.database import Database
from toolcell.store.tables import background_calls

NAP = """
import time

def nap(ctx, seconds: float, fail: bool = False) -> str:
    "Sleep."
    ctx.progress("lying down", 10)
    time.sleep(seconds)
    ctx.progress("getting up", 90)
    if fail:
        raise ValueError("overslept")
    return "rested"
"""


def send(user, name, arguments, prefer="respond-async", **headers):
    body = {"arguments": arguments}
    return user.post(f"/tools/{name}/call", json=body, headers={"Prefer": prefer, **headers})


def start(user, name="nap", **arguments):
    return running(send(user, name, arguments))


def running(response):
    assert response.status_code == 202, response.text
    body = response.json()
    assert body["ok"] and body["state"] == "running"
    assert response.headers["location"] == f"/calls/{body['call_id']}/reply"
    return body["call_id"]


def reply(user, call_id, wait=30):
    return user.get(f"/calls/{call_id}/reply", params={"wait": wait})


def follow(user, call_id):
    text = user.get(f"/calls/{call_id}/reply", headers={"Accept": "text/event-stream"}).text
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]


def cancel(user, call_id):
    return ok(user.post(f"/calls/{call_id}/cancel"))["state"]


def start_write(admin, outbox, then):
    admin.add(sender(outbox, then=then), mode="write")
    asked = refused(
        send(admin, "send", {"to": "a"}, **{"Idempotency-Key": "k"}), "approval_required"
    )
    approval = asked["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{approval}/approve"))
    headers = {"Prefer": "respond-async"}
    call_id = running(admin.post(f"/approvals/{approval}/resume", headers=headers))
    eventually(lambda: sent(outbox))
    return call_id


def until_exists(path):
    return (
        f"import os\n    while not os.path.exists({str(path)!r}): time.sleep(0.02)\n    return to"
    )


@pytest.mark.parametrize("fail", [False, True])
def test_the_polled_reply_is_the_direct_one(agent, fail):
    agent.add(NAP)
    direct = agent.call("nap", {"seconds": 0, "fail": fail})
    call_id = start(agent, seconds=0.2, fail=fail)
    polled = reply(agent, call_id)
    assert polled.status_code == direct.status_code == (422 if fail else 200)
    assert polled.text == direct.text.replace(direct.json()["call_id"][5:], call_id[5:])
    assert ok(agent.get(f"/calls/{call_id}"))["outcome"] == ("execution_failed" if fail else "ok")
    assert reply(agent, call_id).content == polled.content
    assert cancel(agent, call_id) == "ended"


@pytest.mark.parametrize("prefer", ["wait=60", 'Respond-Async, WAIT="60"; x', "wait=soon", "x=1"])
def test_a_call_that_ends_within_its_wait_leaves_no_row(agent, prefer):
    agent.add(ECHO)
    answer = ok(send(agent, "echo", {"text": "a"}, prefer))
    assert answer["result"] == "a"
    refused(reply(agent, answer["call_id"]), "not_found")


def test_a_refusal_comes_at_once(agent):
    agent.add(NAP)
    refused(send(agent, "nap", {"seconds": "long"}), "invalid_input")


def test_only_its_caller_and_those_who_oversee_it_reach_a_call(server, agent, host, admin):
    session, stranger = host.session(), server.user("admin", workspace="elsewhere")
    session.add(NAP)
    call_id = start(session, seconds=50)
    for other in (agent, host.session(), stranger):
        refused(reply(other, call_id, 0), "not_found")
        refused(other.post(f"/calls/{call_id}/cancel"), "not_found")
        assert ok(other.get("/calls"))["items"] == []
    for own in (session, host, admin):
        running(reply(own, call_id, 0))
        assert [each["id"] for each in ok(own.get("/calls"))["items"]] == [call_id]
    assert cancel(host, call_id) == "cancelled"
    refused(reply(session, call_id, 0), "cancelled")
    assert ok(admin.get(f"/admin/calls/{call_id}"))["outcome"] == "cancelled"
    assert ok(admin.get("/calls"))["items"] == []


def test_a_call_does_not_outlive_its_session(host):
    opened = ok(host.post("/sessions", json={}))
    session = User(host.base_url, opened["token"])
    session.add(NAP)
    call_id = start(session, seconds=50)
    ok(host.delete(f"/sessions/{opened['id']}"))
    assert "revoked" in refused(reply(host, call_id), "cancelled")["message"]


def test_a_dispatched_write_is_not_cancelled(admin, tmp_path):
    outbox, go = tmp_path / "outbox", tmp_path / "go"
    call_id = start_write(admin, outbox, until_exists(go))
    assert cancel(admin, call_id) == "running"
    go.touch()
    polled = reply(admin, call_id)
    assert ok(polled)["result"] == "a"
    assert admin.call("send", {"to": "a"}, key="k").content == polled.content
    assert len(sent(outbox)) == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_model_is_told_how_to_wait_and_to_cancel(agent, mode):
    agent.add(NAP)

    async def converse():
        async with connect(agent, mode, headers={"Prefer": "wait=0"}) as client:
            first = good(await client.call_tool("nap", {"seconds": 0.3}))
            assert first["state"] == "running" and "action resume" in first["note"]
            done = good(await manage(client, "resume", id=first["call_id"], wait=30))
            assert done["result"] == "rested" and done["call_id"] == first["call_id"]

            second = good(await manage(client, "call", name="nap", arguments={"seconds": 50}))
            assert good(await manage(client, "read", id=second["call_id"]))["state"] == "running"
            stopped = good(await manage(client, "resume", id=second["call_id"], cancel=True))
            assert stopped["state"] == "cancelled"
            bad(await manage(client, "resume", id=second["call_id"]), "cancelled")

    asyncio.run(converse())


def test_a_caller_has_a_bounded_number_of_calls_in_the_background(start_server):
    server = start_server(policy={"pool": {"cells": 1, "drain_seconds": 0}})
    agent, other = server.user("agent"), server.user("agent")
    agent.add(NAP)
    ids = [start(agent, seconds=50) for _ in range(32)]
    refused(send(agent, "nap", {"seconds": 0}), "overloaded")
    start(other, seconds=0)
    assert cancel(agent, ids[-1]) == "cancelled"
    eventually(lambda: send(agent, "nap", {"seconds": 0}).status_code == 202)


def test_any_replica_serves_a_call_and_tells_of_its_death(postgres, start_server, tmp_path):
    url, policy = postgres.new_database(), {"limits": {"max_timeout_ms": 3_600_000}}
    first, second = (start_server(database=url, policy=policy) for _ in range(2))
    here = first.user("admin")
    there = User(second.url, here.token)
    here.add(NAP, authored_by="agent", timeout_ms=3_600_000)

    *progress, last = follow(there, start(here, seconds=0.5))
    assert [each["message"] for each in progress] == ["lying down", "getting up"]
    assert last["result"] == "rested"
    assert cancel(there, start(here, seconds=3000)) == "cancelled"

    read = start(here, seconds=3000)
    eventually(lambda: reply(there, read, 0).json()["progress"])
    write = start_write(here, tmp_path / "outbox", "time.sleep(50)")
    run = start_run(here, code := "import time\ntime.sleep(50)\n")
    [source] = [each["source_id"] for each in ok(there.get("/calls"))["items"] if each["id"] == run]
    assert there.get(f"/files/{source}/content").text == code
    first.kill()
    refused(reply(there, run), "interrupted")
    with closing(Console(there)) as console:
        assert "sleep" in console.get(f"/calls/{run}").text
    assert refused(reply(there, read), "interrupted")["retryable"]
    refused(reply(there, write), "outcome_unknown")
    for call_id, outcome in ((read, "interrupted"), (write, "outcome_unknown")):
        assert ok(there.get(f"/admin/calls/{call_id}"))["outcome"] == outcome


def test_sigterm_stops_reads_after_a_while_and_waits_for_writes(start_server, tmp_path):
    server = start_server(policy={"pool": {"drain_seconds": 0}})
    admin, go = server.user("admin"), tmp_path / "go"
    admin.add(NAP, authored_by="agent")
    read, write = start(admin, seconds=50), start_write(admin, tmp_path / "out", until_exists(go))
    body, stream = {"arguments": {"seconds": 50}}, {"Accept": "text/event-stream"}
    with admin.stream("POST", "/tools/nap/call", json=body, headers=stream) as attached:
        lines = attached.iter_lines()
        assert next(lines) == "event: progress"
        server.process.terminate()
        assert '"interrupted"' in "".join(lines)
    time.sleep(0.5)
    assert server.process.poll() is None
    go.touch()
    server.process.wait(20)
    server.start()
    refused(reply(admin, read), "interrupted")
    assert ok(reply(admin, write))["result"] == "a"


def test_long_calls_leave_half_of_the_pool_to_the_rest(start_server):
    pool = {"cells": 2, "queue_seconds": 1, "drain_seconds": 0}
    server = start_server(policy={"pool": pool, "limits": {"max_timeout_ms": 3_600_000}})
    one, two, three = (server.user("agent") for _ in range(3))
    version = one.add(NAP, timeout_ms=3_600_000)
    one.add(ECHO)
    refused(one.submit(NAP, timeout_ms=3_600_001), "invalid_request")
    first, second = start(one, seconds=3000), start(two, seconds=3000)
    assert ok(three.call("echo", {"text": "a"}))["result"] == "a"
    refused(reply(two, second), "overloaded")
    assert cancel(one, first) == "cancelled"
    third = start(two, seconds=3000)
    ok(server.user("admin").post(f"/admin/versions/{version['id']}/quarantine"))
    refused(reply(two, third), "quarantined")


def test_an_old_reply_is_dropped(server, agent):
    agent.add(NAP)
    ok(reply(agent, call_id := start(agent, seconds=0.1)))
    with closing(Database(server.data, server.database)) as database, database.write() as sql:
        sql.execute(update(background_calls).filter_by(id=call_id).values(expires_at=0))
    eventually(lambda: reply(agent, call_id, 0).status_code == 404)


def test_the_client_starts_follows_and_cancels(server, agent):
    agent.add(NAP)
    with Client(server.url, agent.token) as client:
        seen = []
        done = client.wait(client.start("nap", {"seconds": 0.2}), on_progress=seen.append)
        assert done.result == "rested" and [each.percent for each in seen] == [10, 90]
        with pytest.raises(ToolFailed, match="overslept"):
            client.wait(client.start("nap", {"seconds": 0.1, "fail": True}).call_id)
        started = client.start("nap", {"seconds": 50})
        with pytest.raises(StillRunning):
            client.wait(started, timeout=0)
        assert client.cancel(started) == "cancelled"


def test_ctrl_c_stops_only_the_waiting_of_the_command_line(server, agent, tmp_path):
    agent.add(NAP)
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=agent.token)
    assert shell.out("wait", shell.out("call", "nap", "seconds=0.1", "--detach")) == '"rested"'
    run_id = shell.out("run", "-c", "tools.nap(0.1)", "--detach")
    assert shell.out("wait", run_id) == "rested"
    assert "--dry-run" in shell.err("call", "nap", "--detach", "--dry-run", exits=2)
    call_id = shell.out("call", "nap", "seconds=50", "--detach")
    with shell.start("wait", call_id) as waiting:
        assert "lying down" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert f"cancel {call_id}" in waiting.communicate()[1]
    assert waiting.returncode == 130 and call_id in shell.out("running")
    shell.run("cancel", call_id)
    assert "cancelled" in shell.err("wait", call_id, exits=1)


def test_the_console_lists_and_cancels_a_running_call(agent, admin):
    agent.add(NAP)
    call_id = start(agent, seconds=50)
    with closing(Console(admin)) as console:
        assert f"/calls/{call_id}/cancel" in console.get("/calls").text
        assert console.send_form(f"/calls/{call_id}/cancel").is_redirect
        assert "Running in the background" not in console.get("/calls").text
    refused(reply(agent, call_id, 0), "cancelled")
    assert cancel(agent, call_id) == "cancelled"
    entries = ok(admin.get("/admin/record?kind=cancel"))["items"]
    [who] = [each["actor"] for each in entries if each["detail"]["call"] == call_id]
    assert who == f"admin:{admin.name}"


def test_the_console_shows_the_code_of_a_running_run(agent, admin):
    call_id = start_run(agent, "import time\ntime.sleep(50)  # counting sheep")
    with closing(Console(admin)) as console:
        [link] = re.findall(r'"/console(/files/\w+)">Read its code', console.get("/calls").text)
        assert "counting sheep" in console.get(link).text
    assert cancel(agent, call_id) == "cancelled"


def start_run(user, code, **headers):
    headers["Prefer"] = "respond-async"
    return running(user.post("/run", json={"code": code}, headers=headers))


def cancelled_reply(admin, code, **headers):
    """Of a run that is cancelled once that code has run."""
    name = f"done_{len(code)}"
    admin.add(f"def {name}() -> None: ...", mode="read_only", static_result=True)
    code = f"import os, threading\n{code}\ntools.{name}()\nthreading.Event().wait(50)"
    call_id = start_run(admin, code, **headers)
    eventually(lambda: ok(admin.get(f"/admin/calls?tool={name}"))["items"])
    assert cancel(admin, call_id) == "cancelled"
    refused(stopped := reply(admin, call_id, 0), "cancelled")
    return stopped.json()


def test_a_cancelled_run_keeps_what_it_printed_with_the_labels_of_what_it_saw(admin):
    admin.upload("b.txt", b"b", flow="fluid")
    assert "fluid" not in cancelled_reply(admin, "print(1)")["provenance"]["labels"]
    stopped = cancelled_reply(admin, "print(os.listdir())")
    assert "b.txt" in stopped["stdout"] and "fluid" in stopped["provenance"]["labels"]


def test_a_long_run_reports_the_last_line_that_it_printed_unless_it_is_planning(
    admin, agent, tmp_path
):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    code = "import threading\nprint('first\\n 10%|#  |\\r 40%|## |')\nthreading.Event().wait(50)"
    planning = start_run(admin, "tools.send('a')\n" + code, **{"Idempotency-Key": "k"})
    call_id = start_run(agent, code)
    progress = eventually(lambda: reply(agent, call_id, 2).json()["progress"])
    assert progress == {"message": " 40%|## |", "percent": 40}
    assert reply(admin, planning, 1).json()["progress"] is None
    assert cancel(admin, planning) == "cancelled"
    stop = {"name": "toolcell", "arguments": {"action": "resume", "id": call_id, "cancel": True}}
    stopped = ok(agent.post("/dispatch", json=stop))
    assert stopped["state"] == "cancelled" and stopped["stdout"].startswith("first\n")
    assert stopped["provenance"]["tainted"]


def test_a_cancelled_run_does_not_tell_of_a_write_that_was_only_planned(admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    stopped = cancelled_reply(admin, "print(tools.send('a'), 'sent')", **{"Idempotency-Key": "k"})
    assert stopped["stdout"] == "" and not sent(tmp_path / "outbox")


def test_cancelling_a_run_reaches_its_inner_call(agent, admin):
    agent.add(NAP)
    assert ok(reply(agent, start_run(agent, "print(1); tools.nap(0.1)")))["stdout"] == "1\n"
    with MockApi() as api:
        api.connect(admin)
        api.add_tool(agent, "requests.get(API + '/t'); time.sleep(50)", imports="requests, time")
        call_id = start_run(agent, "tools.use()")
        eventually(lambda: api.seen)
    assert cancel(agent, call_id) == "cancelled"
    [inner] = ok(admin.get(f"/admin/calls/{call_id}"))["detail"]["inner_calls"]
    assert ok(admin.get(f"/admin/calls/{inner}"))["outcome"] == "cancelled"


def test_a_run_that_is_cancelled_after_its_write_says_so(admin, tmp_path):
    outbox = tmp_path / "outbox"
    admin.add(sender(outbox), mode="write", static_params=[], fluid_params=["to"])
    code, key = (
        "import time\nif tools.send('a') == 'sent': time.sleep(50)",
        {"Idempotency-Key": "k"},
    )
    asked = refused(reply(admin, start_run(admin, code, **key)), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    call_id = start_run(admin, code, **key)
    eventually(lambda: sent(outbox))
    assert cancel(admin, call_id) == "ended"
    polled = reply(admin, call_id)
    assert refused(polled, "cancelled")["details"]["write_sent"]
    assert admin.run(code, key="k").content == polled.content and len(sent(outbox)) == 1


def test_a_running_call_loses_a_connection_that_is_removed(agent, admin):
    with MockApi() as api:
        api.connect(admin)
        body = "while True: requests.get(API + '/t'); time.sleep(0.3)"
        api.add_tool(agent, body, imports="requests, time")
        call_id = start(agent, "use")
        eventually(lambda: api.seen)
        ok(admin.delete("/admin/connections/helpdesk"))
        refused(reply(agent, call_id), "grant_required")


def test_a_call_that_ends_while_the_database_is_away_is_recorded_as_lost(start_server, tmp_path):
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).remove)
        server, go = start_server(database=postgres.new_database()), tmp_path / "go"
        admin = server.user("admin")
        admin.add(sender(tmp_path / "log", then=until_exists(go)), mode="read_only")
        call_id = start(admin, "send", to="a")
        postgres.crash()
        go.touch()
        eventually(lambda: "has no reply" in server.log.read_text())
        postgres.start()
        eventually(lambda: reply(admin, call_id).status_code != 503)
        refused(reply(admin, call_id), "interrupted")
        assert ok(admin.get(f"/admin/calls/{call_id}"))["outcome"] == "interrupted"
