import asyncio
from contextlib import closing

import pytest
from sqlalchemy import event

from support.server import ok, refused
from toolcell.audit.writer import RecordWriter
from toolcell.caller import operator
from toolcell.store import blobs
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.database import Database
from toolcell.store.liveness import Liveness

TEXT = "".join(f"{number:09}\n" for number in range(350_000)).encode()


@pytest.mark.each_database
def test_a_page_can_start_anywhere_in_a_file(server, agent):
    file_id = agent.upload("long.txt", TEXT)["id"]

    def read(offset):
        arguments = {"action": "read", "id": file_id, "offset": offset}
        return agent.post("/dispatch", json={"name": "toolcell", "arguments": arguments})

    for offset in (
        0,
        7,
        blobs.CHUNK_SIZE - 1,
        blobs.CHUNK_SIZE,
        2_500_003,
        len(TEXT) - 5,
        len(TEXT),
    ):
        assert ok(read(offset))["text"].encode() == TEXT[offset : offset + 16_000]
    refused(read(len(TEXT) + 1), "invalid_request")


def test_a_page_that_starts_inside_a_character_starts_after_it(agent):
    agent.upload("names.txt", "€uro".encode())
    read = {"action": "read", "id": "names.txt", "offset": 1, "code": "", "dry_run": False}
    assert (
        ok(agent.post("/dispatch", json={"name": "toolcell", "arguments": read}))["text"] == "uro"
    )


def test_an_argument_in_the_wrong_place_is_refused_even_if_it_is_false(agent):
    call = {"action": "call", "name": "price", "tax": False}
    refused(
        agent.post("/dispatch", json={"name": "toolcell", "arguments": call}), "invalid_request"
    )


def test_the_chunks_before_an_offset_are_not_fetched(tmp_path):
    async def pieces():
        for start, end in [(0, 1_100_000), (1_100_000, 2_400_000), (2_400_000, None)]:
            yield TEXT[start:end]

    async def check(database):
        writer = BlobWriter(database, Liveness(database), RecordWriter(database).quotas)
        batch = writer.batch(operator())
        blob = await batch.put(pieces())
        with database.write() as connection:
            batch.keep(connection, checked=True)
        fetched = []
        event.listen(database.engine, "before_cursor_execute", lambda *sql: fetched.append(sql[2]))
        for offset, needed in [(1_099_999, 3), (1_100_000, 2), (2_399_999, 2), (2_400_000, 1)]:
            fetched.clear()
            rest = [part async for part in blobs.stream(database, blob, offset)]
            assert b"".join(rest) == TEXT[offset:]
            assert sum(sql.startswith("SELECT chunks.data") for sql in fetched) == needed

    with closing(Database(tmp_path, None)) as database:
        asyncio.run(check(database))
