import asyncio
import json

import pytest
from sqlalchemy import delete, select, text, update

from support import fork_server
from support.server import TOOLCELL
from toolcell.audit.verify import Audit
from toolcell.audit.writer import Entry, RecordWriter, link
from toolcell.caller import operator
from toolcell.errors import ToolcellError
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import checkpoints, entries


@pytest.fixture
def database(tmp_path, database_url):
    opened = Database(tmp_path / "data", database_url)
    yield opened
    opened.close()


@pytest.fixture
def audit(database):
    """Over a record of two chains, of five entries each."""

    async def write():
        for record in (RecordWriter(database), RecordWriter(database)):
            calls = [Entry("call", "w", "agent:a", result=b"%d" % n) for n in range(5)]
            await asyncio.gather(*map(record.append, calls))

    asyncio.run(write())
    return Audit(database, Keys(database))


def tamper(database, *statements):
    with database.write() as connection:
        for statement in statements:
            connection.execute(statement)


def at(position):
    return entries.c.position == position


TAMPERING = {
    "an edited fact": [update(entries).where(at(2)).values(actor="agent:b")],
    "an edited result": [update(entries).where(at(2)).values(result=b"7")],
    "a result of another type": [text("UPDATE entries SET result = '7' WHERE position = 2")],
    "a removed result": [update(entries).where(at(2)).values(result=None)],
    "a deleted entry": [delete(entries).where(at(3))],
    "a deleted first entry": [delete(entries).where(at(1))],
    "a swap": [
        update(entries).where(at(old)).values(position=new) for old, new in [(2, 9), (3, 2), (9, 3)]
    ],
}


def test_an_intact_record_verifies(audit):
    verdict = audit.verify([audit.checkpoint()])
    assert (verdict.ok, verdict.entries, verdict.chains) == (True, 10, 2)


@pytest.mark.parametrize("statements", TAMPERING.values(), ids=TAMPERING)
def test_tampering_shows(audit, database, statements):
    tamper(database, *statements)
    assert not audit.verify().ok


@pytest.mark.parametrize("cut", [at(5), entries.c.position > 0], ids=["tail", "everything"])
def test_a_cut_shows_against_a_kept_checkpoint(audit, database, cut):
    kept = audit.checkpoint()
    tamper(database, delete(entries).where(cut))
    with pytest.raises(ToolcellError, match="cut or rewritten"):
        audit.checkpoint()
    tamper(database, delete(checkpoints))
    assert audit.verify().ok
    assert "cut or rewritten" in audit.verify([kept]).problems[0]


def test_an_edit_that_was_hashed_anew_shows_against_a_kept_checkpoint(audit, database):
    kept = audit.checkpoint()
    tamper(database, update(entries).where(at(5)).values(actor="agent:b"), delete(checkpoints))
    with database.write() as connection:
        for row in connection.execute(select(entries).where(at(5))).all():
            before = connection.scalar(
                select(entries.c.hash).filter_by(chain=row.chain, position=4)
            )
            forged = link(before, row.id, row.chain, 5, row[4:-3])
            connection.execute(update(entries).filter_by(id=row.id).values(hash=forged))
    assert audit.verify().ok and not audit.verify([kept]).ok


def test_a_checkpoint_from_another_install_is_not_trusted(audit, tmp_path):
    other = Database(tmp_path / "other")
    foreign = Audit(other, Keys(other)).checkpoint()
    for bad in (foreign, {}, [], {"payload": 1}):
        assert "cannot be trusted" in audit.verify([bad]).problems[0]


def test_a_forged_retention_entry_excuses_nothing(audit, database):
    tamper(database, update(entries).values(result=None))
    forged = Entry("retention", "", "retention", {"before": now_ms() + 1, "seal": "00"})
    asyncio.run(RecordWriter(database).append(forged))
    assert "not by retention" in audit.verify().problems[0]


def test_every_admin_is_told_of_a_changed_entry_that_is_in_no_workspace(audit, database):
    asyncio.run(RecordWriter(database).append(entry := Entry("retention", "", "retention")))
    tamper(database, update(entries).filter_by(id=entry.id).values(actor="agent:b"))
    assert audit.verify_for(operator("w"), []).problems == [f"{entry.id} was changed or moved."]


def test_audit_verify_exits_by_what_it_finds(audit, database, database_url, tmp_path):
    where = ["--data", database.data_dir, *(["--database", database_url] if database_url else [])]

    def verify(*more):
        return fork_server.run([*TOOLCELL, "audit", "verify", *where, *more]).returncode

    (tmp_path / "kept.json").write_text(json.dumps(audit.checkpoint()))
    assert verify() == 0
    tamper(database, delete(entries).where(at(5)), delete(checkpoints))
    assert verify("--checkpoint", tmp_path / "kept.json") == 1
    tamper(database, *TAMPERING["an edited fact"])
    assert verify() == 1
