"""The program that a worker process runs.

Its arguments are `CHANNEL_FD WORKING_DIR ENVIRONMENT HIDDEN_MODULES HIDDEN_PATH...`.
"""

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import TextIO

from toolcell.runners.trusted.keep_out import keep_out_of
from toolcell_jail import guest, hidden_modules, protocol, start_method
from toolcell_jail.guest import library_defaults
from toolcell_jail.guest.ending.leftovers import Leftovers


def main(channel_fd: int, working_dir: str, environment: str, hidden: list[Path]) -> None:
    if sys.platform == "linux":
        environment = keep_out_of(hidden, Path(working_dir).parent, environment)
    if environment:
        sys.path.insert(0, environment)
    sys.argv[:] = ["tool"]
    start_method.default_to_fork()
    library_defaults.install()

    # No child may hold the channel: its closing is how the service learns of a crash.
    os.set_inheritable(channel_fd, False)
    null = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(null, channel_fd, inheritable=False))

    channel, tool_cache = protocol.Channel(channel_fd), guest.LoadedToolCache()
    leftovers = Leftovers(working_dir)
    streams: dict[int, TextIO] = {}
    channel.send(protocol.READY, {})
    with contextlib.suppress(EOFError):
        while True:
            kind, head, body = channel.receive()
            if kind == protocol.SETUP:
                importlib.import_module("toolcell_jail.guest.compiling")
                channel.send(protocol.READY, {})
            elif kind == protocol.JOB:  # and not a late answer to the last job's request
                os.chdir(working_dir)
                _restore_streams(streams)
                start_method.forget_choice()  # of the last tool
                guest.run(head, body, channel, tool_cache, leftovers.settle)


def _restore_streams(streams: dict[int, TextIO]) -> None:
    """The last tool may have closed or replaced them."""
    for fd, name in ((1, "stdout"), (2, "stderr")):
        if fd not in streams or streams[fd].closed:
            streams[fd] = os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)
        setattr(sys, name, streams[fd])


if __name__ == "__main__":
    hidden_modules.hide(sys.argv[4].split())
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3], [Path(each) for each in sys.argv[5:]])
