"""Putting a copy back to the instant after its `clone`, instead of killing it.

That is sound only if the call has changed nothing in the kernel. So a second filter stops the copy
at every syscall but a few that leave nothing behind, and any such stop or any signal spoils it.
A copy `with_files` may also use files, if it closes them all.
"""

import fcntl
import os
import re
import select
import struct
import time
from typing import Any

from toolcell_jail.warden import kernel, marks
from toolcell_jail.warden.call import CallMonitor
from toolcell_jail.warden.cell_state import CellState
from toolcell_jail.warden.errors import CallAborted
from toolcell_jail.warden.rules import dispatch
from toolcell_jail.warden.snapshots import registers
from toolcell_jail.warden.snapshots.pages import Pages
from toolcell_jail.warden.snapshots.snapshot import Copy
from toolcell_jail.warden.snapshots.stopped import Unfit
from toolcell_jail.warden.zygote import ROOM

PATIENCE = 0.05  # seconds from a copy's answer to its last mark
SECCOMP_SET_MODE_FILTER, SIOCOUTQ = 1, 0x5411
BPF_INSTRUCTION = 8
_NOTHING = bytes(4)
# The table of descriptors never shrinks, and `select` can tell its size. A file that grows too
# large raises SIGXFSZ, which the warden does not see while the process blocks it.
_LEFT_BY_FILES = re.compile(rb"\n(?:FDSize|SigPnd|ShdPnd):.*")


class Rewinder:
    """Make one before the copy first runs. It must have no huge pages."""

    def __init__(self, copy: Copy, second_filter: bytes, with_files: bool) -> None:
        self._copy = copy
        self.with_files = with_files
        process, pid = copy.process, copy.pid
        program = struct.pack("HP", len(second_filter) // BPF_INSTRUCTION, ROOM + 16)
        process.lend(program + second_filter)
        process.syscall("seccomp", SECCOMP_SET_MODE_FILTER, 0, ROOM)
        kernel.cancel_syscall(pid)
        process.registers.put(pid)
        self._registers = [process.registers, *registers.other_sets(pid)]
        self._signal_mask = kernel.signal_mask(pid)
        self._file_state = _file_state(pid) if with_files else None
        self.pages = Pages(copy)

    def rewind(self, room: int) -> None:
        """The copy must be stopped at its last mark. Keeping it may take `room` bytes."""
        pid = self._copy.pid
        if fcntl.ioctl(self._copy.channel, SIOCOUTQ, _NOTHING) != _NOTHING:
            raise Unfit("it has left bytes unread")
        if self.with_files:
            if _file_state(pid) != self._file_state:
                raise Unfit("its use of files has left something in the kernel")
            os.fchmod(self._copy.logs, 0)  # as in a new copy, so that no other call can open them
        self.pages.write_back(room)
        kernel.cancel_syscall(pid)
        for each in self._registers:
            each.put(pid)
            if not each.is_in(pid):
                raise Unfit("a register cannot be put back")
        kernel.set_signal_mask(pid, self._signal_mask)


def _file_state(pid: int) -> tuple[list[str], list[bytes]]:
    """All that the `on_files` syscalls can leave in a process."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as status:
        return os.listdir(f"/proc/{pid}/fd"), _LEFT_BY_FILES.findall(status.read())


class RewindMonitor(CallMonitor):
    def __init__(self, cell: CellState, copy: Copy, rewinder: Rewinder) -> None:
        super().__init__(cell, copy, copy.snapshot.allowance)
        self._rewinder = rewinder
        self._spoiled = False
        self._at_last_mark = False
        self._start: dict[str, Any] | None = None
        self.rewound = self.used_files = False

    def _is_at_last_mark(self, tid: int) -> bool:
        """For a thread that a filter has stopped. Any other syscall spoils the copy."""
        self._at_last_mark = not self._is_spoiled() and marks.read(tid) == marks.DONE
        self._spoiled = not self._at_last_mark
        if self._spoiled:
            self._lay_out_now()
        return self._at_last_mark

    def _lay_out(self, start: dict[str, Any]) -> None:
        """Put off, since no stateless syscall takes a path."""
        self._start = start
        if self._rewinder.with_files:
            self._lay_out_now()

    def _lay_out_now(self) -> None:
        if self._start:
            start, self._start = self._start, None
            super()._lay_out(start)

    def _stop(self, abort: CallAborted | None) -> CallAborted | None:
        if abort:
            self._spoiled = True
            self._lay_out_now()  # for the names of the tool's files
        return super()._stop(abort)

    def _is_spoiled(self) -> bool:
        return self._spoiled or self._processes.disturbed

    def _is_on_files(self, tid: int) -> bool:
        try:
            architecture, _, number, *_ = kernel.stopped_syscall(tid)
        except OSError:  # it was killed
            return False
        return (architecture, number) in self._cell.on_files

    def _on_attempt(self, tid: int) -> None:
        if self._rewinder.with_files and not self._spoiled and self._is_on_files(tid):
            self.used_files = True
        elif self._is_at_last_mark(tid):
            return
        super()._on_attempt(tid)

    def _on_last_attempt(self, tid: int) -> None:
        if not self._is_at_last_mark(tid):
            dispatch.judge(tid, self._state)

    def _kill(self, abort: CallAborted | None) -> None:
        """An unspoiled copy may live until the reply is out: it is never resumed from a stop."""
        self._spoiled |= abort is not None
        if self._state.wrote:  # its outputs are read next, and must not change meanwhile
            self._spoiled |= not self._wait_for_last_mark()
        if self._is_spoiled():
            super()._kill(abort)

    def _clean_up(self) -> None:
        if self._wait_for_last_mark() and self._relay.is_drained():
            try:
                self._rewinder.rewind(self._cell.room)
                self.rewound = True
            except (Unfit, OSError):
                pass
        if not self.rewound:
            super()._clean_up()
        elif self._rewinder.with_files:
            self._remove_files()

    def _wait_for_last_mark(self) -> bool:
        deadline = time.monotonic() + PATIENCE
        while not (self._at_last_mark or self._is_spoiled()):
            seconds = max(0, deadline - time.monotonic())
            if not select.select([self._cell.events], [], [], seconds)[0]:
                return False
            self._processes.clear_events()
            for tid in self._processes.last_attempts():
                self._is_at_last_mark(tid)
        return not self._is_spoiled()
