"""Starts `toolcell` by forking a process that has already imported it.

Imports are most of the time of a command or of a server's start, and the tests run hundreds.
"""

import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile

# What `toolcell serve` imports as it starts, on a new database of either kind.
PRELOADED = ["toolcell.cli.server", "toolcell.server", "alembic.command", "psycopg"]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(PRELOADED)


def start_fork_server():
    multiprocessing.forkserver.ensure_running()


class ForkedCommand:
    """Has the methods of `subprocess.Popen` that tests use. Its outputs are added to files.

    It gets the test's variables, but /proc shows the fork server's variables and command line.
    """

    def __init__(self, arguments, stdout, stderr, *, cwd=".", env=os.environ):
        settings = (arguments, stdout, stderr, cwd, dict(env))
        self._process = _CONTEXT.Process(target=_main, args=settings)
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("toolcell", timeout)
        return self.poll()


def _main(arguments, stdout, stderr, cwd, env):
    from toolcell.cli import main

    for descriptor, path in ((1, stdout), (2, stderr)):
        with open(path, "a") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.argv = ["toolcell", *arguments]
    main()
