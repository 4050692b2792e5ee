"""Each caller has quotas, which hold across replicas and which sessions cannot multiply at will."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import event

from support.packages import push
from support.samples import ECHO, sender, sent
from support.server import Server, eventually, ok, refused
from toolcell.audit.writer import RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.policy import MB, make_policy
from toolcell.store import quotas
from toolcell.store.database import Database
from toolcell.store.ids import DAY_MS, now_ms

SMALL = {"files_mb": 2, "record_mb_per_day": 1, "tools": 2, "pending_approvals": 2}
SPILL = "def spill(size: int) -> None:\n    open('out.bin', 'wb').write(bytes(size))"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def server(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None
    started = Server(tmp_path_factory.mktemp("q") / "data", policy={"quotas": SMALL}, database=url)
    yield started
    started.stop()


def over(response, quota):
    error = refused(response, "quota_exceeded")
    assert error["details"]["quota"] == quota and f"quotas.{quota}" in error["message"]
    return error["message"]


def upload(user, size):
    return user.post("/files?name=a", content=bytes(size))


def test_uploads_and_outputs_share_a_quota_and_deleting_gives_it_back(agent, host):
    agent.add(SPILL)
    file = ok(upload(agent, MB))["file"]
    assert "DELETE /files/ID" in over(upload(agent, MB + 1), "files_mb")
    over(agent.post("/files?name=a", content=iter([bytes(MB)] * 3)), "files_mb")  # no stated size
    over(agent.call("spill", {"size": 3 * MB}), "files_mb")
    ok(agent.call("spill", {"size": MB}))  # so those refusals kept nothing
    over(agent.call("spill", {"size": 1}), "files_mb")
    over(upload(agent, 1), "files_mb")
    ok(upload(host, 2 * MB))
    ok(agent.delete(f"/files/{file['id']}"))
    ok(upload(agent, MB))


def test_uploads_at_the_same_time_cannot_pass_the_quota(agent):
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(upload, [agent] * 6, [MB // 2] * 6))
    assert sum(reply.is_success for reply in replies) == 4


def test_a_hosts_sessions_have_a_quota_each_and_a_larger_one_together(user, host):
    for _ in range(quotas.SESSIONS):
        with closing(host.session()) as session:
            ok(upload(session, 2 * MB))
            assert "This caller's" in over(upload(session, 1), "files_mb")
    with closing(host.session()) as session, closing(user("host").session()) as stranger:
        assert "sessions share 20 MB" in over(upload(session, 1), "files_mb")
        ok(upload(stranger, 1))
        ok(host.delete(f"/files/{ok(host.get('/files'))['items'][0]['id']}"))
        ok(upload(session, 1))


def test_an_approved_write_keeps_its_files_past_the_quota(admin, tmp_path):
    spill = "open('out.bin', 'wb').write(bytes(3 << 20)); return to"
    admin.add(sender(tmp_path / "outbox", then=spill), mode="write")
    asked = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    assert ok(admin.call("send", {"to": "a"}, key="k"))["files"][0]["size"] == 3 * MB
    over(upload(admin, 1), "files_mb")


def test_what_the_record_keeps_has_a_daily_quota(user, agent, admin, tmp_path):
    agent.add(ECHO)
    admin.add(sender(tmp_path / "outbox"), mode="write")
    asked = refused(agent.call("send", {"to": "a"}, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    first = ok(agent.call("send", {"to": "a"}, key="k"))
    ok(agent.call("echo", {"text": "a" * (MB // 2)}))  # its arguments and its result
    assert "00:00 UTC" in over(agent.call("echo", {"text": "a"}), "record_mb_per_day")
    over(agent.submit(SPILL), "record_mb_per_day")
    assert ok(agent.call("send", {"to": "a"}, key="k")) == first
    assert len(sent(tmp_path / "outbox")) == 1
    ok(user("agent").call("echo", {"text": "a"}))


def test_what_an_approval_stores_counts_towards_that(agent):
    agent.add("def note(text: str) -> None: pass", mode="write")
    # The call's own entry takes a third of the quota, and its approval has the text twice.
    refused(agent.call("note", {"text": "a" * (MB // 3)}, key="k"), "approval_required")
    over(agent.call("note", {"text": "a"}, key="l"), "record_mb_per_day")


def test_tools_files_and_skills_count_towards_that(user):
    author, packager = user("agent"), user("agent")
    author.add(SPILL, files=[{"path": "data.txt", "content": "a" * MB}])
    over(author.call("spill", {"size": 0}), "record_mb_per_day")
    skill = {"skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\n" + "a " * 50_000}
    eventually(lambda: not push(packager, "", skill).is_success)
    over(push(packager, "", skill), "record_mb_per_day")


def test_only_tools_that_are_served_count(agent):
    def submit(name):
        return agent.submit(f"def {name}() -> int:\n    return 1")

    ok(submit("one")), ok(submit("two"))
    assert "DELETE /tools/NAME" in over(submit("three"), "tools")
    ok(agent.submit("def two() -> int:\n    return 2"))
    ok(agent.delete("/tools/one"))
    ok(submit("three"))
    over(agent.post("/tools/one/rollback", json={"version": 1}), "tools")
    over(submit("one"), "tools")


def test_pending_approvals_are_limited_for_a_session_and_for_all_of_a_hosts(host, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write", static_params=["to"])

    def ask(session, key):
        return session.call("send", key=key)

    for _ in range(quotas.SESSIONS):
        with closing(host.session(bind={"send.to": "a"})) as session:
            for key in "aba":
                asked = refused(ask(session, key), "approval_required")
            assert "This caller's" in over(ask(session, "c"), "pending_approvals")
    with closing(host.session(bind={"send.to": "a"})) as session:
        assert "sessions share 20" in over(ask(session, "a"), "pending_approvals")
        ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/deny"))
        refused(ask(session, "a"), "approval_required")


def test_replicas_share_the_days_count_with_no_query_for_a_call(
    tmp_path, database_url, monkeypatch
):
    caller = Caller("w", "agent", "agent:a", frozenset())
    with closing(Database(tmp_path, database_url)) as database:
        here, there = (RecordWriter(database, make_policy(quotas=SMALL)).quotas for _ in range(2))
        queries = []
        event.listen(database.engine, "before_cursor_execute", lambda *sql: queries.append(sql))
        for replica in (here, there):
            replica.add_recorded("w", "agent:a", MB // 2 + 1)
            replica.admit(caller)
        assert queries == []
        for replica in (here, there, here):
            replica.sync()
        for replica in (here, there):
            with pytest.raises(ToolcellError, match="1 MB a day"):
                replica.admit(caller)
        monkeypatch.setattr(quotas, "now_ms", lambda: now_ms() + DAY_MS)
        here.sync()
        here.admit(caller)
