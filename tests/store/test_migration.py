"""Rows of 0.1.0 whose meaning the upgrade must work out."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import select

from toolcell.store.database import Database
from toolcell.store.tables import approval_inputs, approvals, grants, reviews

RELEASED = Path(__file__).parent / "formats" / "0001"
MORE_ROWS = """
    INSERT INTO grants VALUES ('default', 'helpdesk', 'tool:later', TRUE, 'admin:root', 1);
    INSERT INTO grants VALUES ('default', 'helpdesk', 'agent:triage', TRUE, 'admin:root', 1);
    UPDATE approvals SET request = '{"refs":{"a":"file_1","b":"file_1"}}';
    DELETE FROM reviews;
    INSERT INTO reviews VALUES ('default', 'unseen', NULL, NULL, 1, 1);
    INSERT INTO reviews VALUES ('default', 'held', NULL, '"Held."', 0, 1);
    INSERT INTO reviews VALUES ('default', 'released', NULL, NULL, 0, 1);
    INSERT INTO reviews VALUES ('default', 'endorsed since', 'admin:root', NULL, 1, 1);
    INSERT INTO reviews VALUES ('default', 'endorsed before', 'admin:root', NULL, 1, 1);
    UPDATE tools SET flagged = TRUE WHERE name = 'quote';
    UPDATE versions SET digest = 'endorsed before' WHERE tool_id IN (
        SELECT id FROM tools WHERE flagged
    );
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_flags_grants_and_approvals_inputs_are_worked_out(request, tmp_path, kind):
    dump, url = (RELEASED / f"{kind}.sql").read_text(), None
    if kind == "sqlite":
        with closing(sqlite3.connect(tmp_path / "toolcell.db")) as connection:
            connection.executescript(dump + MORE_ROWS)
    else:
        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as connection:
            connection.execute(f"{dump}; SET search_path = public; {MORE_ROWS}")
    with closing(Database(tmp_path, url)) as database, database.read() as connection:
        flagged = set(connection.scalars(select(reviews.c.digest).where(reviews.c.flagged)))
        owners = {row.grantee: row.owner for row in connection.execute(select(grants))}
        inputs = {tuple(row) for row in connection.execute(select(approval_inputs))}
        is_open = approvals.c.state.in_(("pending", "approved", "running"))
        still_open = connection.scalars(select(approvals.c.id).where(is_open)).all()
    assert still_open and inputs == {("file_1", each) for each in still_open}
    assert flagged == {"unseen", "held", "endorsed before"}
    assert owners == {"tool:use": None, "tool:later": "admin:root", "agent:triage": None}
