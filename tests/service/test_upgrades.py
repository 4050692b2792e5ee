"""A newer release migrates the database only once the older replicas have finished their calls."""

import fcntl
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import text

from support.mock_api import MockApi, as_json
from support.plans import approve, connect
from support.server import eventually, ok, refused
from toolcell.errors import SetupError
from toolcell.store import migrate, upgrade_lock
from toolcell.store.database import Database
from toolcell.store.liveness import Liveness

# It takes away tables that every request and every write of this release needs.
BREAKING = "op.rename_table('tokens', 'tokens_2'); op.rename_table('steps', 'steps_2')"


@pytest.fixture
def newer_release(tmp_path, monkeypatch):
    """Gives this process, but not its servers, one more migration."""

    def install(body):
        folder = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
        (folder / "versions/9000_next.py").write_text(
            f"from alembic import op\nrevision, down_revision = '9000', {migrate.NEWEST_REVISION!r}"
            f"\ndef upgrade(): {body}\n"
        )
        monkeypatch.setattr(migrate, "MIGRATIONS", folder)
        monkeypatch.setattr(migrate, "NEWEST_REVISION", "9000")

    return install


def is_ready(user):
    return user.get("/readyz").status_code == 200


def test_older_replicas_finish_their_writes_and_then_stand_by(
    start_server, database_url, newer_release
):
    busy = start_server(database=database_url)
    idle = start_server(database=database_url, data=busy.data)
    admin, agent, answer = idle.user("admin"), busy.user("agent", "analyst"), threading.Event()
    with MockApi() as api, ThreadPoolExecutor() as pool:
        code = connect(api, admin) + "for n in range(3): post(n=n)"
        api.routes["/v1/notes"] = lambda seen: answer.wait(60) and as_json(200, {})
        approve(admin, agent.run(code, key="k"))
        running = pool.submit(agent.run, code, key="k")
        eventually(lambda: api.writes)

        newer_release(BREAKING)
        upgrading = pool.submit(Database, busy.data, database_url)
        for user in (admin, agent):
            eventually(lambda: not is_ready(user))  # noqa: B023
            assert refused(user.run("1"), "store_unavailable")["retryable"]
        assert not upgrading.done()
        answer.set()
        reply = running.result()
    ok(reply)
    assert [json.loads(each.body)["n"] for each in api.writes] == [0, 1, 2]
    with closing(upgrading.result()) as upgraded, upgraded.read() as connection:
        assert connection.scalars(text("SELECT state FROM steps_2")).all() == ["sent"] * 3
        assert bytes(connection.scalar(text("SELECT reply FROM approvals"))) == reply.content
    eventually(lambda: "has upgraded" in admin.get("/tools").text)
    assert not is_ready(admin) and admin.get("/healthz").is_success
    for server in (busy, idle):
        server.process.terminate()
        assert server.process.wait(20) == 0 and "Traceback" not in server.log.read_text()


def test_they_serve_again_if_the_migration_fails(start_server, database_url, newer_release):
    server = start_server(database=database_url)
    agent = server.user("agent")
    newer_release(f"{BREAKING}; op.execute('no such statement')")
    with pytest.raises(SetupError):
        Database(server.data, database_url)
    eventually(lambda: is_ready(agent))
    eventually(lambda: "serves again" in server.log.read_text())
    assert ok(agent.run("import time; time.sleep(0.3); 1"))["result"] == 1


def test_a_replica_that_missed_the_upgrade_notices_it(start_server, database_url):
    server = start_server(database=database_url)
    agent = server.user("agent")
    with closing(Database(server.data, database_url)) as database, database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9000'"))
        connection.execute(text("UPDATE install SET epoch = epoch + 1"))
    refused(agent.run("1"), "store_unavailable")
    assert not is_ready(agent)
    with pytest.raises(SetupError, match="newer toolcell"):
        Database(server.data, database_url)


def test_nothing_is_migrated_under_a_replica_that_does_not_let_go(
    tmp_path, database_url, newer_release, monkeypatch
):
    monkeypatch.setattr(upgrade_lock, "WAIT_SECONDS", 0.2)
    with closing(Database(tmp_path, database_url)) as database, ExitStack() as replica:
        if database_url:
            (liveness := Liveness(database)).announce()
            replica.callback(liveness.withdraw)
        else:  # where 0.1.0 keeps its lock
            (tmp_path / "processes").mkdir()
            fcntl.flock(replica.enter_context(open(tmp_path / "processes/1", "w")), fcntl.LOCK_EX)
        newer_release("pass")
        with pytest.raises(SetupError, match="still using it"):
            Database(tmp_path, database_url)
    Database(tmp_path, database_url).close()
