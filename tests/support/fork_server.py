"""Starts `toolcell` by forking a process that has already imported it.

Imports are most of the time of a command or of a server's start, and the tests run hundreds.
"""

import gc
import multiprocessing.connection
import multiprocessing.forkserver
import os
import pkgutil
import runpy
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import toolcell.cli

TOOLCELL = [sys.executable, "-m", "toolcell"]
UNFORKED = [Path(sys.executable).with_name("toolcell")]  # for a test of what is imported when

# What `toolcell` imports only once it needs it.
PRELOADED = [
    *(each.name for each in pkgutil.iter_modules(toolcell.cli.__path__, "toolcell.cli.")),
    "toolcell.client",
    "toolcell.server",
    "toolcell.mcp.transport",
    "toolcell.mounts.client.http",
    "toolcell.mounts.client.session",
    "alembic.command",
    "alembic.config",
    "anyio._backends._asyncio",
    "httpcore",
    "psycopg",
    "sqlalchemy.dialects.postgresql.psycopg",
    "rich.console",
    "rich.table",
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(PRELOADED)
_running = threading.Event()
# A child's status can be read only once, and starting another child reads those of all.
_reading_status = threading.Lock()


@contextmanager
def running():
    """Outside this block, and so in benchmarks, nothing is forked."""
    multiprocessing.forkserver.ensure_running()
    _running.set()
    try:
        yield
    finally:
        _running.clear()
        for child in multiprocessing.active_children():  # or Python would wait for them at exit
            child.kill()


def start(command, stdout, stderr, *, cwd=".", env=None):
    """Start a command, whose outputs are added to these files. One of this Python is forked."""
    command, env = [*map(str, command)], dict(os.environ if env is None else env)
    if _running.is_set() and command[0] == sys.executable:
        return ForkedPython(command[1:], stdout, stderr, cwd, env)
    with open(stdout, "a") as out, open(stderr, "a") as err:
        return subprocess.Popen(command, stdout=out, stderr=err, cwd=cwd, env=env)


def run(command, *, check=False, **options):
    """As `subprocess.run`, with both outputs captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        process = start(command, *outputs, **options)
        try:
            status = process.wait()
        finally:
            process.kill()
        out, err = (each.read_text("utf-8") for each in outputs)
    assert status == 0 or not check, out + err
    return subprocess.CompletedProcess(command, status, out, err)


class ForkedPython:
    """Has the methods of `subprocess.Popen` that tests use.

    It gets the test's variables, but /proc shows the fork server's variables and command line.
    """

    def __init__(self, *settings):
        self._process = _CONTEXT.Process(target=_main, args=settings)
        with _reading_status:
            self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        with _reading_status:
            return self._process.exitcode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("toolcell", timeout)
        return self.poll()


def _main(arguments, stdout, stderr, cwd, env):
    gc.freeze()  # or its first collection would copy every page that it shares
    for descriptor, path in ((1, stdout), (2, stderr)):
        with open(path, "a") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    option, program, *rest = arguments
    sys.argv = [program, *rest]
    if option == "-c":
        exec(program, {"__name__": "__main__"})
    else:
        {"-m": runpy.run_module, "-P": runpy.run_path}[option](program, run_name="__main__")
