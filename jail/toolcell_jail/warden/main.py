"""The warden's main loop: set up the cell, then serve one call at a time."""

import contextlib
import os
import resource
import select
from typing import Any

from toolcell_jail import layout, protocol
from toolcell_jail.protocol import Channel
from toolcell_jail.warden import kernel, memory, scratch
from toolcell_jail.warden.call import CallMonitor, CellState
from toolcell_jail.warden.forks import Fork, Forks


def main() -> None:
    _give_up_root()
    _check_isolation()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(*_set_up())
        # If the warden exited first, a write by the service could fail before it read the report.
        while os.read(0, protocol.CHUNK_SIZE):
            pass
    os._exit(0)


def _give_up_root() -> None:
    if os.getuid() == 0:
        os.setgroups([])
        os.setresgid(layout.NOBODY, layout.NOBODY, layout.NOBODY)
        os.setresuid(layout.NOBODY, layout.NOBODY, layout.NOBODY)
    kernel.set_traceable(False)


def _check_isolation() -> None:
    if os.getpid() != 1:
        raise SystemExit("The warden must be PID 1, so that the cell ends with it.")
    with open("/proc/net/route", "rb") as routes:
        if len(routes.readlines()) > 1:
            raise SystemExit("A cell must have no network, yet this one has a route.")


def _set_up() -> tuple[CellState, Fork]:
    setup: dict[str, Any] = Channel(0).receive()[1]
    # Passing a descriptor fails once the user, in all cells, has more in flight than this limit.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.umask(0o022)
    os.chdir(layout.WORK)
    forks = Forks(setup)
    for folder in layout.SCRATCH:
        scratch.wipe(folder)  # of the caches that the preloaded libraries wrote
    events = kernel.child_events()
    fork = forks.take()
    cell = CellState(setup, forks, events, memory.resident(fork.pid))
    cell.to_service.send(protocol.READY, {})
    return cell, fork


def _serve(cell: CellState, fork: Fork) -> None:
    while True:
        call = CallMonitor(cell, fork)
        start = _wait_for_start(cell, fork)
        if start is None:
            cell.to_service.send(protocol.DECLINED, {})
            return
        if not call.run(start, cell.from_service.receive_packed()[1]):
            return
        fork = cell.forks.take()


def _wait_for_start(cell: CellState, fork: Fork) -> dict[str, Any] | None:
    """None if the zygote or the waiting fork dies first: only then are their sockets readable."""
    service = cell.from_service
    watched = [service.fd, cell.forks.control.fileno(), fork.channel]
    while select.select(watched, [], [])[0] == [service.fd]:
        kind, head, _ = service.receive()
        if kind == protocol.START:  # anything else was meant for a call that has ended
            return head
    return None
