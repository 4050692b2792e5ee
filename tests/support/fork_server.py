"""Starts `toolcell` by forking a process that has already imported it.

Imports are four fifths of a server's start, and the tests start about eighty servers.
"""

import multiprocessing.forkserver
import os
import subprocess
import sys

# What `toolcell serve` imports as it starts, on a new database of either kind.
PRELOADED = ["toolcell.cli.server", "toolcell.server", "alembic.command", "psycopg"]
_CONTEXT = multiprocessing.get_context("forkserver")


def start_fork_server():
    _CONTEXT.set_forkserver_preload(PRELOADED)
    multiprocessing.forkserver.ensure_running()


class ForkedCommand:
    """Has the methods of `subprocess.Popen` that tests use. Its output goes to the file `log`.

    It gets the test's variables, but /proc shows the fork server's variables and command line.
    """

    def __init__(self, arguments, log):
        self._process = _CONTEXT.Process(target=_main, args=(arguments, log, dict(os.environ)))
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


def _main(arguments, log, variables):
    from toolcell.cli import main

    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["toolcell", *arguments]
    main()
