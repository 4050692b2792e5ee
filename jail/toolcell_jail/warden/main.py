"""The warden's main loop: set up the cell, then serve one call at a time."""

import contextlib
import os
import resource
from typing import TYPE_CHECKING, Any, cast

from toolcell_jail import layout, protocol
from toolcell_jail.protocol import Channel
from toolcell_jail.warden import kernel
from toolcell_jail.warden.errors import Broken
from toolcell_jail.warden.forks import Forks, start_zygote

if TYPE_CHECKING:
    from toolcell_jail.warden.cell_state import CellState
    from toolcell_jail.warden.snapshots.store import Store


def main() -> None:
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
    os.chdir(layout.WORK)


def _check_isolation() -> None:
    if os.getpid() != 1:
        raise SystemExit("The warden must be PID 1, so that the cell ends with it.")
    with open("/proc/net/route", "rb") as routes:
        if len(routes.readlines()) > 1:
            raise SystemExit("A cell must have no network, yet this one has a route.")


def _set_up() -> "tuple[CellState, Store]":
    setup: dict[str, Any] = Channel(0).receive()[1]
    # Passing a descriptor fails once the user, in all cells, has more in flight than this limit.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.umask(0o022)
    kernel.stop_merging_pages()
    zygote = start_zygote(setup, first=_give_up_root)
    # After that fork, since each page of the zygote slows every call's. And before giving up root,
    # which alone may be able to read them.
    from toolcell_jail.warden.cell_state import CellState
    from toolcell_jail.warden.snapshots.store import Store

    _give_up_root()
    forks = Forks(*zygote)
    cell = CellState(setup, forks, kernel.child_events())
    cell.to_service.send(protocol.READY, {"modules": forks.modules})
    return cell, Store(cell, setup["syscalls"])


def _serve(cell: "CellState", store: "Store") -> None:
    sound = True
    while sound:
        kind, head, body = cell.from_service.receive()
        if kind == protocol.START:
            try:
                sound = store.run(head, body)
            except Broken:
                cell.to_service.send(protocol.DECLINED, {})
                return
        elif kind == protocol.DROP:  # anything else was meant for a call that has ended
            cell.to_drop += cast(list[int], head["snapshots"])
        while sound and cell.to_drop:
            store.drop(cell.to_drop.pop())
