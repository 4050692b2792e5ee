"""A snapshot, and the making of its copies."""

import _socket
import os
import signal
import struct

from toolcell_jail.warden import forks, kernel, memory, zygote
from toolcell_jail.warden.errors import Broken
from toolcell_jail.warden.forks import Fork
from toolcell_jail.warden.memory import Allowance
from toolcell_jail.warden.snapshots import stopped
from toolcell_jail.warden.snapshots.mappings import Mappings
from toolcell_jail.warden.snapshots.stopped import Stopped, Unfit
from toolcell_jail.warden.zygote import ROOM

# As glibc's `fork` passes them. Any other flag might make a copy share something.
FORK_FLAGS = 0x01200000 | signal.SIGCHLD
CLONE_PARENT = 0x8000  # the zygote reaps each copy, and the snapshot never hears of it
CONTROL_FD = zygote.CHANNEL_FD + 1
PR_SET_THP_DISABLE, PR_GET_THP_DISABLE = 41, 42

# A struct msghdr, then its one iovec, its byte, and room for the copy's four descriptors.
_CONTROL_SIZE = _socket.CMSG_SPACE(4 * 4)
_MESSAGE = struct.pack("10Q", 0, 0, ROOM + 56, 1, ROOM + 80, _CONTROL_SIZE, 0, ROOM + 72, 1, 0)


class Copy(Fork):
    """It stays stopped, at the instant after its `clone`, until it has a job."""

    process: Stopped
    snapshot: "Snapshot"

    def start(self) -> None:
        if not kernel.resume(self.pid):
            raise Broken

    def close(self) -> None:
        super().close()
        self.process.close()


class Snapshot:
    def __init__(self, process: Stopped, clone: list[int], control: int) -> None:
        """`process` is entering a `clone` with these arguments, and `control` is its channel."""
        self.process = process
        self.pid = process.pid
        if clone[0] != FORK_FLAGS:
            raise Unfit("it did not make a plain fork")
        if sorted(os.listdir(f"/proc/{self.pid}/fd")) != ["0", "1", "2", "3"]:
            raise Unfit("it has opened or closed a descriptor")
        self._clone = (FORK_FLAGS | CLONE_PARENT, *clone[1:])
        self._control = control
        self.mappings = Mappings(self.pid)
        self.size = memory.own(self.pid)
        self.page_tables = memory.page_tables(self.pid)  # which each copy has again
        self.allowance = Allowance(0)
        self.spoils = self.pause = self.calls_with_files = 0  # see `Store`
        process.check_instruction()
        kernel.skip_syscall(self.pid, 0)
        process.finish_syscall()
        # Copies would share any descriptor. This one is closed in each before its code runs.
        process.syscall("dup3", zygote.CHANNEL_FD, CONTROL_FD, 0)
        for fd in range(CONTROL_FD):
            process.syscall("close", fd)
        # The kernel merges pages into huge ones in the background. A snapshot would outgrow its
        # size that way, and a rewound copy could write to a page with no fault.
        self._had_huge_pages = not process.syscall("prctl", PR_GET_THP_DISABLE, 0, 0, 0, 0)
        process.syscall("prctl", PR_SET_THP_DISABLE, 1, 0, 0, 0)

    def close(self) -> None:
        os.close(self._control)
        self.process.close()

    def copy(self, huge_pages: bool) -> Copy:
        self.process.child = 0
        try:
            self.process.syscall("clone", *self._clone)
            stopped.wait_for_stop(self.process.child)
            return self._equip(self.process.child, huge_pages and self._had_huge_pages)
        except BaseException:
            if self.process.child:
                stopped.end(self.process.child)
            raise

    def _equip(self, pid: int, huge_pages: bool) -> Copy:
        """Give a new copy its own descriptors and process group."""
        process = Stopped(pid)
        channel, logs, (stdin, log_writer, theirs) = forks.descriptors()
        copy = Copy(channel, logs)
        copy.pid, copy.process, copy.snapshot = pid, process, self
        try:
            process.check_instruction()
            process.lend(_MESSAGE)
            forks.pass_descriptors(self._control, (stdin, log_writer, log_writer, theirs))
            process.syscall("recvmsg", CONTROL_FD, ROOM, _socket.MSG_DONTWAIT)
            process.syscall("close", CONTROL_FD)
            process.syscall("setpgid", 0, 0)
            if huge_pages:
                process.syscall("prctl", PR_SET_THP_DISABLE, 0, 0, 0, 0)
            received = os.stat(f"/proc/{pid}/fd/{zygote.CHANNEL_FD}")
            if not os.path.samestat(received, os.fstat(theirs)):
                raise Unfit("its copy has another channel")
            process.registers.put(pid)
        except BaseException:
            copy.close()
            raise
        finally:
            for fd in (stdin, log_writer, theirs):
                os.close(fd)
        return copy
