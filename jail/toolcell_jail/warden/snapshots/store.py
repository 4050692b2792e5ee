"""A cell's snapshots, and the copies that wait for a call. The service says which to keep."""

import select
from typing import Any, NamedTuple

from toolcell_jail.warden import memory, seccomp
from toolcell_jail.warden.call import CallMonitor
from toolcell_jail.warden.cell_state import CellState
from toolcell_jail.warden.errors import Broken
from toolcell_jail.warden.forks import Fork
from toolcell_jail.warden.snapshots import stopped
from toolcell_jail.warden.snapshots.making import SnapshotMonitor
from toolcell_jail.warden.snapshots.rewinding import Rewinder, RewindMonitor
from toolcell_jail.warden.snapshots.snapshot import Copy, Snapshot
from toolcell_jail.warden.snapshots.stopped import Unfit

IDLE_SECONDS = 0.002  # between calls that come back to back, warming a fork would only add work
MAX_WAITING = 8
MAX_SPOILS = 8  # after n spoiled copies in a row, the next 2**n - 2 calls get plain ones
# After a copy is spoiled or opens a file, so many calls get copies that may use files. Those cost
# a little more, since the tool's files must be in place before it starts.
CALLS_WITH_FILES = 32


class Waiting(NamedTuple):
    copy: Copy
    rewinder: Rewinder | None

    @property
    def size(self) -> int:
        return self.rewinder.pages.size if self.rewinder else self.copy.snapshot.page_tables


class Store:
    def __init__(self, cell: CellState, syscalls: dict[str, Any]) -> None:
        self._cell = cell
        self._syscalls = syscalls
        self._second_filters: dict[bool, bytes] = {}  # by whether a copy may use files
        self._snapshots: dict[int, Snapshot] = {}
        # By snapshot and owner, oldest first. A copy with no owner has never run.
        self._waiting: dict[tuple[int, str], Waiting] = {}

    def run(self, start: dict[str, Any], job: bytes) -> bool:
        """Run a job in the process that it asks for. Returns whether the cell may serve another."""
        cell, source, owner = self._cell, start["from"], start["owner"]
        if cell.broken or not (owner or cell.forks.are_alive()):
            raise Broken
        cell.room = start["room"]
        if not source:
            sound = self._run_once(start, job, cell.forks.take(), cell.allowance)
            if sound and not select.select([cell.from_service.fd], [], [], IDLE_SECONDS)[0]:
                cell.forks.warm_spare()
            return sound
        snapshot = self._snapshots[source]
        if owner and snapshot.pause and (source, owner) not in self._waiting:
            snapshot.pause, owner = snapshot.pause - 1, ""
        copy, rewinder = self._take(source, owner)
        if rewinder:
            return self._run_and_rewind(start, job, Waiting(copy, rewinder), rewinder)
        if not self._run_once(start, job, copy, snapshot.allowance):
            return False
        if "keep_as" not in start and not select.select([cell.from_service.fd], [], [], 0)[0]:
            self._keep((source, ""), self._new(snapshot, rewindable=False))  # for the next call
        return True

    def drop(self, number: int) -> None:
        """Number 0 ends the waiting copies of every snapshot."""
        for key in [key for key in self._waiting if number in (0, key[0])]:
            self._discard(key)
        if snapshot := self._snapshots.pop(number, None):
            self._end(snapshot.pid)
            snapshot.close()

    def _run_once(
        self, start: dict[str, Any], job: bytes, fork: Fork, allowance: memory.Allowance
    ) -> bool:
        cell, libraries = self._cell, start.get("libraries", False)
        if libraries:
            allowance = cell.allowance.for_libraries()
        allowance.impose(fork.pid)
        if not start.get("keep_as"):
            return CallMonitor(cell, fork, allowance).run(start, job)
        monitor = SnapshotMonitor(cell, fork, allowance, libraries)
        sound = monitor.run(start, job)
        if monitor.snapshot:
            self._snapshots[start["keep_as"]] = monitor.snapshot
        return sound

    def _run_and_rewind(
        self, start: dict[str, Any], job: bytes, taken: Waiting, rewinder: Rewinder
    ) -> bool:
        snapshot = taken.copy.snapshot
        monitor = RewindMonitor(self._cell, taken.copy, rewinder)
        sound = monitor.run(start, job)
        if monitor.used_files or not monitor.rewound:
            snapshot.calls_with_files = CALLS_WITH_FILES
        elif snapshot.calls_with_files:
            snapshot.calls_with_files -= 1
        if monitor.rewound:
            snapshot.spoils = 0
            self._keep(key := (start["from"], start["owner"]), taken)
            if rewinder.with_files and not snapshot.calls_with_files and key in self._waiting:
                self._discard(key)
        else:
            rewinder.pages.close()
            snapshot.spoils = min(snapshot.spoils + 1, MAX_SPOILS)
            snapshot.pause = 2**snapshot.spoils - 2
        return sound

    def _take(self, source: int, owner: str) -> Waiting:
        taken = self._waiting.pop((source, owner), None)
        taken = taken or self._new(self._snapshots[source], rewindable=bool(owner))
        self._cell.held.discard(taken.copy.pid)
        return taken

    def _new(self, snapshot: Snapshot, rewindable: bool) -> Waiting:
        try:
            copy = snapshot.copy(huge_pages=not rewindable)
        except (Unfit, OSError) as error:
            raise Broken from error
        if not rewindable:
            return Waiting(copy, None)
        with_files = snapshot.calls_with_files > 0
        if with_files not in self._second_filters:
            self._second_filters[with_files] = seccomp.second_filter(self._syscalls, with_files)
        try:
            return Waiting(copy, Rewinder(copy, self._second_filters[with_files], with_files))
        except (Unfit, OSError):
            self._end(copy.pid)
            copy.close()
            snapshot.pause = 2**MAX_SPOILS
            return self._new(snapshot, rewindable=False)

    def _keep(self, key: tuple[int, str], waiting: Waiting) -> None:
        self._waiting[key] = waiting
        self._cell.held.add(waiting.copy.pid)
        while len(self._waiting) > MAX_WAITING or self._size() > self._cell.room:
            self._discard(next(iter(self._waiting)))

    def _size(self) -> int:
        return sum(each.size for each in self._waiting.values())

    def _discard(self, key: tuple[int, str]) -> None:
        copy, rewinder = self._waiting.pop(key)
        self._end(copy.pid)
        copy.close()
        if rewinder:
            rewinder.pages.close()

    def _end(self, pid: int) -> None:
        self._cell.held.discard(pid)
        stopped.end(pid)
