"""SQLite's log is folded into the database only while no process can commit."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from toolcell.store import sqlite
from toolcell.store.database import Database

TRY_TO_WRITE = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE")
"""


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


def test_no_process_can_commit_during_a_checkpoint(database, monkeypatch):
    def try_to_write():
        command = [sys.executable, "-Ic", TRY_TO_WRITE, database.file]
        return subprocess.run(command, capture_output=True, text=True).stderr

    during, checkpoint = [], sqlite.checkpoint
    monkeypatch.setattr(
        sqlite, "checkpoint", lambda c: (during.append(try_to_write()), checkpoint(c))[1]
    )
    database.fold_log()
    assert "database is locked" in during[0]
    assert try_to_write() == ""


def test_no_connection_checkpoints_by_itself_and_each_syncs_fully(database):
    with database.read() as pooled:
        for connection in (database.direct, pooled.connection.driver_connection):
            assert connection.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
            assert connection.execute("PRAGMA fullfsync").fetchall() == [(1,)]


def test_bulk_writes_keep_the_log_short(database):
    for number in range(24):
        with database.write(bulk=1 << 20) as connection:
            connection.exec_driver_sql(
                f"INSERT INTO chunks VALUES ('a', {number}, zeroblob(1<<20))"
            )
    assert database.files[1].stat().st_size < 6 << 20
    with closing(sqlite3.connect(database.file)) as other:
        assert other.execute("SELECT count(*) FROM chunks").fetchall() == [(24,)]


def test_room_inside_a_file_that_cannot_shrink_counts_as_free(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "toolcell.db")) as old:
        old.executescript("CREATE TABLE a AS SELECT zeroblob(8 << 20); DROP TABLE a")
    monkeypatch.setattr(sqlite.shutil, "disk_usage", lambda _: SimpleNamespace(free=0, total=1))
    with closing(Database(tmp_path)) as database:
        assert 7 << 20 < database.free_space().free <= 8 << 20
