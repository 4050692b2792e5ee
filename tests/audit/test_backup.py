"""A backup restores whole, in little memory, or is refused and leaves nothing."""

import asyncio
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.cli import Shell
from support.samples import ECHO, sender, sent
from support.server import User, ok, refused
from toolcell.audit.backup import back_up, restore
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import SetupError
from toolcell.store.database import Database
from toolcell.store.keys import PASSPHRASE_VARIABLE, Keys

FIRST_FORMAT = Path(__file__).parents[1] / "store/formats/0001/backup.sql"


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "a made-up passphrase")


def run_sql(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("into_postgres", [False, True], ids=["to sqlite", "to postgresql"])
def test_a_backup_made_under_load_restores(
    start_server, database_url, postgres, into_postgres, tmp_path
):
    server = start_server(database=database_url)
    admin = server.user("admin")
    admin.add(ECHO)
    admin.add(sender(tmp_path / "outbox"), mode="write")
    file = admin.upload("a.bin", bytes(range(256)) * 10_000)
    asked = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    with ThreadPoolExecutor() as pool, closing(Database(server.data, database_url)) as database:
        backing_up = pool.submit(back_up, database, tmp_path / "backup")
        while not backing_up.done():
            ok(admin.call("echo", {"text": "a"}))
        backing_up.result()
    ok(admin.call("send", {"to": "a"}, key="k"))

    url = postgres.new_database() if into_postgres else None
    restore(tmp_path / "backup", tmp_path / "restored", url)
    with pytest.raises(SetupError, match="in use"):
        restore(tmp_path / "backup", tmp_path / "restored", url)
    again = User(start_server(data=tmp_path / "restored", database=url).url, admin.token)
    assert ok(again.call("echo", {"text": "b"}))["result"] == "b"
    assert again.get(f"/files/{file['id']}/content").content == bytes(range(256)) * 10_000
    assert ok(again.post("/admin/audit/verify"))["ok"]
    refused(again.call("send", {"to": "a"}, key="k"), "outcome_unknown")
    assert len(sent(tmp_path / "outbox")) == 1


def unrelated(file):
    file.unlink()
    run_sql(file, "CREATE TABLE alembic_version (version_num); CREATE TABLE orders (id)")


ZEROED = "UPDATE chunks SET data = zeroblob(length(data)) WHERE blob_id LIKE 'blob%'"
FAULTS = {
    "empty": (lambda file: file.write_bytes(b""), "not a toolcell backup"),
    "text": (lambda file: file.write_text("CREATE TABLE a;" * 99), "not a toolcell backup"),
    "unrelated": (unrelated, "not a toolcell backup"),
    "half": (lambda file: file.write_bytes(file.read_bytes()[:150_000]), "damaged"),
    "a file": (lambda file: run_sql(file, ZEROED), "sheet.txt.* do not match their digest"),
    "a result": (lambda file: run_sql(file, "UPDATE entries SET result = x'31'"), "were changed"),
    "newer": (lambda file: run_sql(file, "UPDATE alembic_version SET version_num = 9"), "newer"),
}


@pytest.mark.parametrize(("spoil", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_bad_backup_is_refused_and_leaves_nothing(tmp_path, spoil, cause):
    run_sql(backup := tmp_path / "backup", FIRST_FORMAT.read_text())
    spoil(backup)
    with pytest.raises(SetupError, match=cause):
        restore(backup, tmp_path / "new/data", None)
    assert list(tmp_path.iterdir()) == [backup]


def test_a_change_to_any_table_shows_and_can_be_accepted(tmp_path):
    run_sql(tmp_path / "toolcell.db", FIRST_FORMAT.read_text())
    with closing(Database(tmp_path)) as database:
        back_up(database, tmp_path / "backup")
    run_sql(tmp_path / "backup", "UPDATE tokens SET role = 'admin'")
    shell, command = Shell(tmp_path), ("restore", "--data", "new", "backup")
    shell.env[PASSPHRASE_VARIABLE] = "a made-up passphrase"
    assert "has changed since it was made" in shell.run(*command, exits=1)[1]
    assert not (tmp_path / "new").exists()
    assert "Restored" in shell.out(*command, "--accept-damage")


def test_large_results_are_copied_one_at_a_time(tmp_path, database_url):
    size, count = 4 << 20, 12
    with closing(Database(tmp_path / "data", database_url)) as database:
        Keys(database)
        record = RecordWriter(database)
        for _ in range(count):
            asyncio.run(record.append(Entry("call", "w", "agent:a", result=bytes(size))))
        tracemalloc.start()
        try:
            back_up(database, tmp_path / "backup")
            restore(tmp_path / "backup", tmp_path / "restored", None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "restored/toolcell.db").stat().st_size > size * count
    assert peak < size * count / 2
