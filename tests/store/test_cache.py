"""Each process's cache follows what any process changes, and drops no more than it must."""

import asyncio
from contextlib import closing

import pytest

from toolcell.audit.writer import RecordWriter
from toolcell.auth.sessions import NewSession
from toolcell.auth.tokens import NewToken, Tokens
from toolcell.caller import operator
from toolcell.errors import ToolcellError
from toolcell.policy import make_policy
from toolcell.store import cache
from toolcell.store.database import Database, invalidate


@pytest.fixture
def replicas(tmp_path, database_url):
    with closing(Database(tmp_path, database_url)) as one:  # noqa: SIM117
        with closing(Database(tmp_path, database_url)) as other:
            yield one, other


async def cached(database, key, value):
    await database.refresh()
    return await database.cached(key, lambda connection: value)


def test_a_session_that_ends_drops_only_its_own_token(replicas):
    async def run():
        here, there = (Tokens(RecordWriter(each), make_policy()) for each in replicas)
        host = await here.authenticate(
            here.create(operator(), NewToken(role="host", name="a")).token
        )
        ended, other = (here.open_session(host, NewSession()) for _ in range(2))
        await there.authenticate(ended.token)
        await there.recheck(ended.id)
        await cached(replicas[1], "tool", "old")
        here.end_session(host, ended.id)
        for find, name in ((there.authenticate, ended.token), (there.recheck, ended.id)):
            with pytest.raises(ToolcellError, match="revoked"):
                await find(name)
        await there.authenticate(other.token)
        assert await cached(replicas[1], "tool", "new") == "old"
        here.revoke(operator(), host.token_id)
        with pytest.raises(ToolcellError, match="revoked"):
            await there.authenticate(other.token)

    asyncio.run(run())


def test_a_replica_that_is_too_far_behind_drops_everything(replicas, monkeypatch):
    monkeypatch.setattr(cache, "_NOTES_KEPT", 1)
    asyncio.run(cached(replicas[1], "a", "old"))
    with replicas[0].write() as connection:
        for key in "abcd":
            invalidate(connection, key)
    assert asyncio.run(cached(replicas[1], "a", "new")) == "new"


def test_a_value_that_went_stale_while_it_loaded_is_not_kept(replicas):
    def slow_load(connection):
        with replicas[0].write() as other:
            invalidate(other, "a")
        asyncio.run(replicas[1].refresh())
        return "old"

    asyncio.run(replicas[1].refresh())
    asyncio.run(replicas[1].cached("a", slow_load))
    assert asyncio.run(cached(replicas[1], "a", "new")) == "new"
