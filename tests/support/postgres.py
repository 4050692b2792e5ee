"""A real PostgreSQL of the tests' own, on 127.0.0.1."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url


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

    @contextmanager
    def behind_pgbouncer(self, mode):
        """The URL of a new database."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (self.folder / "users").write_text(f'"toolcell" "{self.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\npool_mode = {mode}\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
        )
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        options = {"cwd": self.folder, "user": self.user, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([program, "pgbouncer.ini"], **options) as pooler:
            try:
                assert any("process up" in line for line in pooler.stderr)
                yield make_url(self.new_database()).set(port=port).render_as_string(False)
            finally:
                pooler.kill()

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)

    def _url(self, name):
        return f"postgresql://toolcell:{self.password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self.bin / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True)
        assert done.returncode == 0, done.stderr


def reconfigure(url, change):
    """Change the database's settings, and end its sessions so that the change holds."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET default_transaction_read_only = off")
        connection.execute(f"ALTER DATABASE {make_url(url).database} {change}")
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


class Relay:
    """Carries connections to a port on 127.0.0.1. While `silent`, it swallows all that it gets.

    While `holds_answers`, it keeps back what the server sends.
    """

    def __init__(self, port):
        self.silent = self.holds_answers = False
        self._abandoned = set()
        self._target = "127.0.0.1", port
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def way_to(self, url):
        return make_url(url).set(port=self.port).render_as_string(False)

    def abandon_connections(self):
        """Swallow all on those that are open, as a firewall that has forgotten them does."""
        self._abandoned = set(self._sockets)

    def close(self):
        self.holds_answers = False
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.create_connection(self._target)]
                self._sockets += ends
                for way in ((*ends, False), (*ends[::-1], True)):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, target, is_answer):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                while is_answer and self.holds_answers:
                    time.sleep(0.005)
                if not (self.silent or source in self._abandoned):
                    target.sendall(data)


@pytest.fixture(scope="session")
def postgres():
    started = Postgres(fsync=False)  # which matters only if the machine itself crashes
    yield started
    started.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """An empty database of each kind; None stands for the data folder's own SQLite."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
