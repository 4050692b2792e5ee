"""A PostgreSQL that is set up carelessly, turns read-only, goes silent or loses commits."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from support.postgres import Relay, reconfigure
from support.samples import ECHO
from support.server import User, eventually, ok, refused
from toolcell.audit.verify import Audit
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import SetupError, ToolcellError
from toolcell.store import liveness
from toolcell.store import postgres as driver
from toolcell.store.database import Database, invalidate
from toolcell.store.keys import Keys


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synced_whatever_the_servers_default(postgres, tmp_path, default, used):
    reconfigure(url := postgres.new_database(), f"SET synchronous_commit = {default}")
    with closing(Database(tmp_path, url)) as database, database.write(synced=True) as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used


def test_a_read_only_server_is_unavailable_and_not_ready_until_it_is_mended(postgres, start_server):
    admin = start_server(database=(url := postgres.new_database())).user("admin")
    admin.add(ECHO)
    ok(admin.get("/readyz"))
    reconfigure(url, "SET default_transaction_read_only = on")
    eventually(lambda: admin.get("/readyz").status_code == 503)
    refused(admin.call("echo", {"text": "a"}), "store_unavailable")
    refused(admin.post("/files?name=a", content=b"a"), "store_unavailable")
    ok(admin.get("/healthz"))
    reconfigure(url, "RESET ALL")
    eventually(lambda: admin.get("/readyz").is_success)
    ok(admin.call("echo", {"text": "a"}))


def test_a_pooler_must_keep_sessions(postgres, start_server, tmp_path):
    with (
        postgres.behind_pgbouncer("transaction") as url,
        closing(Database(tmp_path, url)) as database,
        pytest.raises(SetupError, match="pool_mode"),
    ):
        database.check_keeps_sessions()
    with postgres.behind_pgbouncer("session") as url:
        agent = start_server(database=url).user("agent")
        agent.add(ECHO)
        assert [ok(agent.run(f"tools.echo('{n}')"))["result"] for n in range(9)] == [*"012345678"]


def test_a_replica_that_freezes_in_a_write_holds_up_no_probe_and_fails_no_call(
    postgres, start_server, tmp_path
):
    admin = start_server(database=(url := postgres.new_database())).user("admin")
    admin.add(ECHO)
    with (
        closing(Database(tmp_path, url)) as other,
        pytest.raises(ToolcellError, match="out of reach"),
        other.write() as frozen,
    ):
        invalidate(frozen)  # which locks a row that every change of a tool needs
        ok(admin.get("/readyz"))
        ok(admin.delete("/tools/echo"))


def test_a_replica_whose_lock_is_missing_only_briefly_is_alive(postgres, tmp_path, monkeypatch):
    with closing(Database(tmp_path, postgres.new_database())) as database:
        own, other = liveness.Liveness(database), liveness.Liveness(database)

        def is_alive():
            with database.read() as connection:
                return own.is_alive(connection, other.process)

        now = [0]
        monkeypatch.setattr(liveness, "monotonic", lambda: now[0])
        assert is_alive()
        other.announce()
        now[0] = 10
        assert is_alive()
        other.withdraw()
        time.sleep(0.2)  # for the server to free its lock
        assert is_alive()
        now[0] = 20
        assert not is_alive()


def test_one_caller_uploads_on_one_replica_while_it_runs_on_another(postgres, start_server):
    url = postgres.new_database()
    first, second = (start_server(database=url) for _ in range(2))
    here = first.user("agent")
    with User(second.url, here.token) as there, ThreadPoolExecutor() as threads:
        runs = threads.submit(lambda: [there.run("open('r', 'w').write('x')") for _ in range(40)])
        while not runs.done():
            here.upload("u", b"x")
        assert {each.status_code for each in runs.result()} == {200}


def test_a_silent_server_is_given_up_and_a_slow_query_is_not(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE_SECONDS", 0.3)
    with closing(Relay(postgres.port)) as relay:
        url = relay.way_to(postgres.new_database())
        with closing(Database(tmp_path, url)) as database:
            with pytest.raises(ToolcellError, match="out of reach"), database.read() as connection:
                assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(0.8)").scalar() == 1
                relay.silent, since = True, time.monotonic()
                connection.exec_driver_sql("SELECT 1")
            assert time.monotonic() - since < 10
            relay.silent = False
            with database.read() as connection:
                assert connection.exec_driver_sql("SELECT 1").scalar() == 1


def test_a_failover_that_loses_the_last_entries_leaves_no_gap(postgres, tmp_path):
    with closing(Database(tmp_path, url := postgres.new_database())) as database:
        record = RecordWriter(database)
        for _ in range(2):
            asyncio.run(record.append(Entry("call", "w", "agent:a")))
        with psycopg.connect(url) as connection:
            connection.execute("DELETE FROM entries WHERE position = 2")
        reconfigure(url, "RESET ALL")
        asyncio.run(record.append(Entry("call", "w", "agent:a")))
        verdict = Audit(database, Keys(database)).verify()
        assert (verdict.problems, verdict.entries) == ([], 2)
