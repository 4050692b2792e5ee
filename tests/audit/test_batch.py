"""Entries that are committed late are committed all the same, or their failure is not missed."""

import asyncio

import pytest
from sqlalchemy import select

from toolcell.audit import batch
from toolcell.audit.batch import EntryBatch
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import ToolcellError
from toolcell.store import database as database_module
from toolcell.store.database import Database
from toolcell.store.tables import entries


@pytest.fixture
def record(tmp_path):
    database = Database(tmp_path)
    yield RecordWriter(database)
    database.close()


def stored(record):
    with record.database.read() as connection:
        return list(connection.scalars(select(entries.c.id).order_by(entries.c.position)))


def test_they_are_committed_in_order_when_full_or_asked_or_late(record):
    sent = [Entry("call", "w", "a") for _ in range(batch.MOST_ENTRIES + 2)]
    ids = [entry.id for entry in sent]

    async def check():
        held = EntryBatch(record)
        for entry in sent[:-1]:
            await held.add(entry)
        assert stored(record) == ids[:-2]
        await held.commit()
        assert stored(record) == ids[:-1]
        await held.add(sent[-1])
        await asyncio.sleep(2 * batch.MOST_SECONDS)
        assert stored(record) == ids

    asyncio.run(check())


def test_a_failure_that_nobody_waited_for_is_raised_later(record, monkeypatch):
    monkeypatch.setattr(database_module, "LOCK_SECONDS", 0)

    async def check():
        held = EntryBatch(record)
        with record.database.write_lock:
            await held.add(Entry("call", "w", "a"))
            await asyncio.sleep(2 * batch.MOST_SECONDS)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        for _ in range(2):
            with pytest.raises(ToolcellError, match="it is busy"):
                await held.commit()

    asyncio.run(check())
