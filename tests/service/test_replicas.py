"""Two replicas, each with a data folder of its own, on one PostgreSQL."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support import fork_server
from support.postgres import Postgres
from support.samples import ECHO, sender, sent
from support.server import TOOLCELL, User, eventually, ok, refused


@pytest.fixture
def own_postgres():
    started = Postgres()
    yield started
    started.remove()


@pytest.fixture
def replicas(own_postgres, start_server):
    url = own_postgres.new_database()
    return start_server(database=url), start_server(database=url)


def on_both(replicas, role):
    first = replicas[0].user(role)
    return first, User(replicas[1].url, first.token)


def test_a_change_on_one_replica_holds_on_the_other_at_its_next_request(replicas):
    admin = replicas[0].user("admin")
    here, there = on_both(replicas, "agent")
    here.add(ECHO)
    assert ok(there.call("echo", {"text": "a"}))["result"] == "a"
    here.add("import idna\n" + ECHO)
    ok(there.call("echo", {"text": "a"}))
    ok(admin.post("/admin/dependencies/idna/deny"))
    refused(there.call("echo", {"text": "a"}), "approval_denied")
    version = here.add(ECHO.replace("return text", "return open(text).read()"))
    file = here.upload("a.txt", b"shared")
    assert ok(there.call("echo", refs={"text": file["id"]}))["result"] == "shared"
    ok(admin.post(f"/admin/versions/{version['id']}/quarantine"))
    refused(there.call("echo", {"text": "a"}), "quarantined")
    [token] = [each for each in ok(admin.get("/admin/tokens"))["items"] if each["role"] == "agent"]
    ok(admin.delete(f"/admin/tokens/{token['id']}"))
    refused(there.get("/tools"), "unauthorized")


def test_nothing_is_lost_or_repeated_when_a_replica_and_postgres_die(
    replicas, own_postgres, tmp_path
):
    outbox, admins = tmp_path / "outbox", on_both(replicas, "admin")
    admins[0].add(ECHO, authored_by="agent")
    admins[0].add(sender(outbox, then="time.sleep(0.02); return to"), mode="write")
    acknowledged, written, statuses = [], set(), Counter()
    stop, numbers = threading.Event(), itertools.count()

    def step(admin, key):
        """True once this key needs no more tries."""
        is_write = key % 3 == 0
        if is_write:
            reply = admin.call("send", {"to": str(key)}, key=str(key))
        else:
            reply = admin.call("echo", {"text": str(key)})
        statuses[reply.status_code] += 1
        body = reply.json()
        if body["ok"]:
            assert body["result"] == str(key)
            acknowledged.append(body["call_id"])
            written.update([key] if is_write else [])
            return random.random() < 0.7  # else repeat it, perhaps on the other replica
        if body["error"]["code"] == "approval_required":
            admin.post(f"/admin/approvals/{body['error']['details']['approval_id']}/approve")
        return body["error"]["code"] == "outcome_unknown"

    def load():
        key = next(numbers)
        while not stop.is_set():
            try:
                key = next(numbers) if step(random.choice(admins), key) else key
            except httpx.TransportError:
                stop.wait(0.02)

    def after_more_calls():
        target = len(acknowledged) + 200
        eventually(lambda: len(acknowledged) > target, 90)

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(load) for _ in range(6)]
        try:
            after_more_calls()
            replicas[0].kill()
            after_more_calls()
            own_postgres.crash()
            eventually(lambda: statuses[503])
            own_postgres.start()
            after_more_calls()
            replicas[0].start()
            after_more_calls()
        finally:
            stop.set()
    for worker in workers:
        worker.result()

    assert 500 not in statuses
    effects = Counter(int(line.partition("|")[0]) for line in sent(outbox))
    assert max(effects.values()) == 1 and written <= effects.keys()
    recorded, after = set(), ""
    while after is not None:
        page = ok(admins[1].get("/admin/calls", params={"after": after, "limit": 1000}))
        recorded |= {call["id"] for call in page["items"]}
        after = page["next"]
    assert set(acknowledged) <= recorded
    fork_server.run([*TOOLCELL, "audit", "verify", *replicas[1].options], check=True)
