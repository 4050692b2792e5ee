"""The event loop's own connections to PostgreSQL keep every promise that the pool's keep."""

import asyncio
import threading
import time
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import event
from sqlalchemy.exc import IntegrityError

from support.postgres import Relay, reconfigure
from toolcell.audit.verify import Audit
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import ToolcellError
from toolcell.store import postgres as driver
from toolcell.store.database import Database
from toolcell.store.keys import Keys


class Replica:
    """A database and its record, behind a relay."""

    def __init__(self, url, relay, database):
        self.url, self.relay, self.database = url, relay, database
        self.record, self.pool_uses = RecordWriter(database), []
        event.listen(database.engine, "checkout", lambda *_: self.pool_uses.append(1))

    def append(self, **fields):
        return self.record.append(Entry("call", "w", "agent:a", **fields))

    async def warm_up(self):
        """Until a call needs no connection from the pool."""
        async with asyncio.timeout(20):
            while True:
                self.pool_uses.clear()
                await self.database.refresh()
                await self.append()
                if not self.pool_uses:
                    return

    def run(self, check):
        async def warm_and_check():
            await self.warm_up()
            await check()

        asyncio.run(warm_and_check())
        assert Audit(self.database, Keys(self.database)).verify().problems == []

    def sql(self, text):
        with psycopg.connect(self.url) as connection:
            cursor = connection.execute(text)
            return cursor.fetchone()[0] if cursor.description else None

    def before_each_insert(self, table, action):
        self.sql(f"""
            CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN {action}; RETURN NEW; END $$;
            CREATE TRIGGER acts BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION act()
        """)

    def count(self, tool):
        return self.sql(f"SELECT count(*) FROM entries WHERE tool = '{tool}'")


@pytest.fixture
def replica(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE_SECONDS", 0.5)
    reconfigure(url := postgres.new_database(), "SET synchronous_commit = off")
    with (
        closing(Relay(postgres.port)) as relay,
        closing(Database(tmp_path, relay.way_to(url))) as database,
    ):
        yield Replica(url, relay, database)


def test_calls_at_once_need_no_thread_and_their_commits_are_synced(replica):
    replica.before_each_insert("entries", "ASSERT current_setting('synchronous_commit') = 'on'")

    async def call(number):
        await asyncio.sleep(number / 2000)
        await replica.database.refresh()
        await replica.append(tool="a", parents=["value_a"] * (number % 2), result=b'"%s\\\0"')

    async def check():
        await asyncio.gather(*map(call, range(40)))
        assert not replica.pool_uses

    replica.run(check)
    assert (replica.count("a"), replica.sql("SELECT count(*) FROM edges")) == (40, 20)


def test_a_refresh_never_shares_a_query_that_was_sent_before_it(replica):
    database = replica.database

    async def check():
        await database.cached("key", lambda _: "old")
        replica.relay.holds_answers = True
        earlier = asyncio.create_task(database.refresh())
        await asyncio.sleep(0.1)
        replica.sql("UPDATE install SET epoch = epoch + 1")
        later = asyncio.create_task(database.refresh())
        await asyncio.sleep(0)
        earlier.cancel()  # as when its caller hangs up
        replica.relay.holds_answers = False
        await later
        assert await database.cached("key", lambda _: "new") == "new"

    replica.run(check)


@pytest.mark.parametrize("first", ["refresh", "append"])
def test_a_failover_between_calls_fails_none_and_leaves_no_gap(replica, first):
    async def check():
        await replica.append(tool="lost")
        await replica.database.cached("key", lambda _: "old")
        replica.sql("DELETE FROM entries WHERE tool = 'lost'")
        reconfigure(replica.url, "RESET ALL")
        await asyncio.sleep(0.05)
        if first == "refresh":
            await replica.database.refresh()
        await replica.append(tool="a")
        await replica.warm_up()
        assert await replica.database.cached("key", lambda _: "new") == "new"

    replica.run(check)
    assert replica.count("a") == 1


def test_a_commit_whose_answer_never_comes_fails_its_call_and_breaks_no_chain(replica):
    async def check():
        replica.relay.holds_answers, since = True, time.monotonic()
        with pytest.raises(ToolcellError, match="out of reach"):
            await replica.append(tool="a")
        assert time.monotonic() - since < 20
        replica.relay.holds_answers = False
        await replica.warm_up()

    replica.run(check)
    assert replica.count("a") == 1


def test_a_slow_commit_is_waited_for(replica):
    async def check():
        await replica.append(tool="slow")
        assert not replica.pool_uses

    replica.before_each_insert("entries", "PERFORM pg_sleep(1.5) WHERE NEW.tool = 'slow'")
    replica.run(check)
    assert replica.count("slow") == 1


def test_an_entry_and_its_edges_commit_together_or_not_at_all(replica):
    async def check():
        with pytest.raises(ToolcellError, match="cannot be used just now"):
            await replica.append(tool="a", parents=["value_a"])
        await replica.append(tool="b")

    replica.before_each_insert("edges", "RAISE disk_full")
    replica.run(check)
    assert (replica.count("a"), replica.count("b")) == (0, 1)


def test_a_faulty_entry_or_a_locked_table_is_not_taken_for_an_outage(replica):
    async def check():
        with psycopg.connect(replica.url) as other:
            other.execute("LOCK install")
            asyncio.get_running_loop().call_later(1.5, other.rollback)
            await replica.database.refresh()
        with pytest.raises(IntegrityError):
            await replica.append(outcome=None)
        await replica.warm_up()
        assert replica.database.disconnects == 0

    replica.run(check)


@pytest.mark.parametrize("noticed", [False, True])
def test_a_write_is_not_sent_down_a_connection_that_died_without_a_word(replica, noticed):
    async def check():
        replica.relay.abandon_connections()
        if noticed:  # by another connection
            replica.database.note_disconnect()
        else:
            await asyncio.sleep(0.2)
        await replica.append(tool="a")

    replica.run(check)
    assert replica.count("a") == 1


def test_a_fenced_replica_writes_nothing(replica):
    async def check():
        replica.database.standby_reason = "it stands by"
        replica.database.fence()
        with pytest.raises(ToolcellError, match="it stands by"):
            await replica.append(tool="a")
        replica.database.is_fenced = False

    replica.run(check)
    assert replica.count("a") == 0


def test_the_loop_does_not_take_the_turn_of_a_thread_that_waits_to_write(replica):
    """Or calls that follow each other closely could keep it waiting until it gave up."""
    database, may_end = replica.database, threading.Event()

    def write():
        with database.write():
            may_end.wait()

    assert database.take_free_turn()
    (thread := threading.Thread(target=write)).start()
    time.sleep(0.5)
    database.write_lock.release()
    was_taken = database.take_free_turn()
    may_end.set()
    thread.join()
    assert not was_taken and database.take_free_turn()
    database.write_lock.release()
