"""A real PostgreSQL of the tests' own, on 127.0.0.1."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psycopg
import pytest


class Postgres:
    def __init__(self, also_on=None, fsync=True):
        self._fsync = fsync
        self._addresses = ",".join(filter(None, ["127.0.0.1", also_on]))
        found = shutil.which("initdb") or max(
            glob("/usr/lib/postgresql/*/bin/initdb"), default=None
        )
        assert found, "PostgreSQL is not installed; `make test` installs it"
        self.bin = Path(found).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="toolcell-postgres-"))
        self.password = secrets.token_hex(8)
        (self.folder / "password").write_text(self.password)
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-Utoolcell", "-Ascram-sha-256", "--pwfile=password", "-EUTF8", "-N")
        if also_on:
            with (self.folder / "data/pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet scram-sha-256\n")
        self.start()

    def start(self):
        options = f"-h {self._addresses} -p {self.port} -k ''{'' if self._fsync else ' -F'}"
        self._run("pg_ctl", "-w", "-l", "log", "-o", options, "start")

    def crash(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)

    def _url(self, name):
        return f"postgresql://toolcell:{self.password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self.bin / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def postgres():
    started = Postgres(fsync=False)  # which matters only if the machine itself crashes
    yield started
    started.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """An empty database of each kind; None stands for the data folder's own SQLite."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
