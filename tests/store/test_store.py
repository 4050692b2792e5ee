import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from support.server import TOOLCELL
from toolcell.errors import SetupError
from toolcell.policy import load_policy, make_policy
from toolcell.store.database import Database
from toolcell.store.keys import PASSPHRASE_VARIABLE, Keys
from toolcell.store.migrate import MIGRATIONS, NEWEST_REVISION
from toolcell.store.tables import metadata


def test_the_migrations_make_exactly_the_tables(tmp_path, database_url):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == NEWEST_REVISION
    with Database(tmp_path, database_url).read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_refused(tmp_path, database_url):
    with Database(tmp_path, database_url).write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer toolcell"):
        Database(tmp_path, database_url)


def test_processes_may_create_one_database_at_once(tmp_path, database_url):
    def create_token(number):
        where = ["--data", tmp_path / str(number), "--database", database_url]
        command = [*TOOLCELL, "token", "create", "--role", "agent", "--name", "a"]
        return subprocess.check_output(command + (where if database_url else ["--data", tmp_path]))

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(create_token, range(4)))) == 4


def test_the_key_opens_only_with_its_passphrase(tmp_path, database_url, monkeypatch):
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "right")
    sealed = Keys(Database(tmp_path, database_url)).seal(b"credential")
    assert Keys(Database(tmp_path, database_url)).unseal(sealed) == b"credential"
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "wrong")
    with pytest.raises(SetupError, match="another passphrase"):
        Keys(Database(tmp_path, database_url))
    with pytest.raises(SetupError, match="none was given"):
        Keys(Database(tmp_path, database_url), [""])


def test_a_policy_file_as_windows_saves_it_reads_the_same(tmp_path):
    (tmp_path / "policy.toml").write_bytes(b"\xef\xbb\xbf[pool]\r\ncells = 3")
    assert load_policy(tmp_path / "policy.toml") == make_policy(pool={"cells": 3})


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[pool]\ncels = 3", "cels"), ("[limits]\nmemory_mb = 0", "memory_mb"), ("[pool", "line")],
)
def test_a_bad_policy_names_its_fault(tmp_path, content, cause):
    (tmp_path / "policy.toml").write_text(content + "\n")
    with pytest.raises(SetupError, match=cause):
        load_policy(tmp_path / "policy.toml")
