"""What changes while a request is under way."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.samples import ECHO, sender, sent
from support.server import User, eventually, ok, refused


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


def test_an_agent_cannot_act_on_a_name_that_a_human_is_taking_over(start_server, postgres):
    url = postgres.new_database()
    agent = start_server(database=url).user("agent", "bot")
    agent.add(ECHO)
    agent.add(ECHO + "# second\n")
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    for request in [("POST", "/tools/echo/rollback"), ("DELETE", "/tools/echo")]:
        with ThreadPoolExecutor() as pool, psycopg.connect(url) as other_replica:
            other_replica.execute("UPDATE tools SET owner = 'agent:bot'")
            other_replica.commit()
            other_replica.execute("UPDATE tools SET owner = 'human:dev'")
            reply = pool.submit(agent.request, *request, json={"version": 1})
            eventually(lambda: other_replica.execute(waiting).fetchone())
        refused(reply.result(), "forbidden")


def test_a_write_whose_files_cannot_be_stored_is_not_run_again(start_server, outbox):
    server = start_server()
    admin = server.user("admin")
    then = f"open('receipt.txt', 'w').write('a')\n    while not os.path.exists('{outbox}.go'): ..."
    admin.add(sender(outbox, then=f"{then}\n    return ''"), mode="write", timeout_ms=60_000)

    def call():
        return admin.call("send", {"to": "ops"}, key="k")

    approval_id = refused(call(), "approval_required")["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{approval_id}/approve"))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(call)
        eventually(lambda: sent(outbox))
        with sqlite3.connect(server.data / "toolcell.db", timeout=10) as database:
            database.execute("ALTER TABLE chunks RENAME TO away")
            outbox.with_suffix(".go").touch()
            assert not first.result().is_success
            database.execute("ALTER TABLE away RENAME TO chunks")
    refused(call(), "outcome_unknown")
    assert len(sent(outbox)) == 1


def test_a_session_that_ends_while_it_waits_cannot_resume(server, admin, outbox):
    admin.add(sender(outbox), mode="write")
    opened = ok(admin.post("/sessions", json={}))
    with User(server.url, opened["token"]) as session, ThreadPoolExecutor() as pool:
        asked = session.call("send", {"to": "ops"}, key="k")
        approval_id = refused(asked, "approval_required")["details"]["approval_id"]
        resume = {"action": "resume", "id": approval_id, "wait": 30}
        reply = pool.submit(
            session.post, "/dispatch", json={"name": "toolcell", "arguments": resume}
        )
        time.sleep(0.3)  # for it to start waiting
        ok(admin.delete(f"/sessions/{opened['id']}"))
        refused(admin.post(f"/admin/approvals/{approval_id}/approve"), "approval_expired")
        refused(reply.result(), "unauthorized")
    assert sent(outbox) == []
