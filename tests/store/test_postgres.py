"""A PostgreSQL that is set up carelessly, turns read-only, goes silent or loses commits."""

import asyncio
import socket
import threading
import time
from contextlib import closing, suppress

import psycopg
import pytest
from sqlalchemy import make_url

from support.samples import ECHO
from support.server import eventually, ok, refused
from toolcell.audit.verify import Audit
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import ToolcellError
from toolcell.store import postgres as driver
from toolcell.store.database import Database
from toolcell.store.keys import Keys


def reconfigure(url, change):
    """Change the database's settings, and end its sessions so that the change holds."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET default_transaction_read_only = off")
        connection.execute(f"ALTER DATABASE {make_url(url).database} {change}")
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


class Relay:
    """Carries connections to a port on 127.0.0.1. While `silent`, it swallows all that it gets."""

    def __init__(self, port):
        self.silent, self._target = False, ("127.0.0.1", port)
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.create_connection(self._target)]
                self._sockets += ends
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.silent:
                    target.sendall(data)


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


def test_a_silent_server_is_given_up_and_a_slow_query_is_not(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE_SECONDS", 0.3)
    with closing(Relay(postgres.port)) as relay:
        url = make_url(postgres.new_database()).set(port=relay.port).render_as_string(False)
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
