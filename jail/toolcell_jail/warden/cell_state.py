"""What the warden keeps from one call to the next."""

from typing import Any

from toolcell_jail.protocol import Channel
from toolcell_jail.warden import memory, seccomp
from toolcell_jail.warden.forks import Forks


class CellState:
    def __init__(self, setup: dict[str, Any], forks: Forks, events: int) -> None:
        self.from_service, self.to_service = Channel(0), Channel(1)
        self.limits: dict[str, int] = setup["limits"]
        self.probes: list[dict[str, Any]] = setup["probes"]
        self.forks = forks
        self.events = events
        self.allowance = memory.above(forks.zygote, self.limits["memory_mb"])
        groups = setup["syscalls"]["repeatable"]
        self.repeatable = {name for group in groups for name in group["names"]}
        self.on_files = {  # the watched syscalls that need not spoil a copy
            (seccomp.NATIVE_ARCHITECTURE, seccomp.syscall_number(name))
            for group in setup["syscalls"]["on_files"]
            for name in group["names"]
            if group.get("watched") and seccomp.syscall_number(name) >= 0
        }
        self.held: set[int] = set()  # snapshots, and copies that wait for a call
        self.room = 0  # bytes for the copies that wait; each job says anew
        self.broken = False
        self.to_drop: list[int] = []  # snapshots that the service gave up during a call

    def own_pids(self) -> set[int]:
        """The processes that belong to the cell and not to a call."""
        return self.forks.cell_pids() | self.held
