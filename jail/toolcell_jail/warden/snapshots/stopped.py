"""A process that the warden holds stopped, and has make syscalls without running its code."""

import os
import signal

from toolcell_jail.warden import kernel, seccomp
from toolcell_jail.warden.snapshots import registers
from toolcell_jail.warden.zygote import ROOM, ROOM_SIZE


class Unfit(Exception):
    """A process cannot be held, copied or rewound. The text says why."""


class Stopped:
    """Make one while the process is stopped in a syscall, or just after one."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.registers = registers.General(pid)
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self.child = 0  # that its last syscall made

    def close(self) -> None:
        os.close(self.memory)

    def check_instruction(self) -> None:
        """If the instruction changed, the process would run code of its own, and unwatched.

        A mapping can be marked to be wiped in a copy, and the warden itself writes to ROOM.
        """
        wanted, address = registers.SYSCALL_INSTRUCTION, self.registers.instruction
        if ROOM - len(wanted) < address < ROOM + ROOM_SIZE:
            raise Unfit("its code is in the warden's room")
        if os.pread(self.memory, len(wanted), address) != wanted:
            raise Unfit("its code has changed")

    def lend(self, data: bytes) -> None:
        """Put a syscall's arguments at ROOM."""
        if len(data) > ROOM_SIZE or os.pwrite(self.memory, data, ROOM) != len(data):
            raise Unfit("it has no room for arguments")

    def syscall(self, name: str, *arguments: int) -> int:
        """The syscall must be one that cannot block. No rule judges it, so no other may run."""
        number = seccomp.syscall_number(name)
        self.registers.put_syscall(self.pid, number, arguments)
        kernel.step(self.pid)
        if os.WSTOPSIG(wait_for_stop(self.pid)) != kernel.SYSCALL_STOP:
            raise Unfit("it was sent a signal")
        if kernel.stopped_syscall(self.pid)[2 : 3 + len(arguments)] != (number, *arguments):
            raise Unfit("it has made a syscall of its own")
        if (result := self.finish_syscall()) < 0:
            raise Unfit(f"{name} failed: {os.strerror(-result)}")
        return result

    def finish_syscall(self) -> int:
        while True:
            kernel.step(self.pid)
            status = wait_for_stop(self.pid)
            if status >> 16 == kernel.EVENT_FORK:
                self.child = kernel.new_thread(self.pid)
            elif os.WSTOPSIG(status) == kernel.SYSCALL_STOP:
                if (result := kernel.syscall_result(self.pid)) is not None:
                    return result
            elif status >> 16 != kernel.EVENT_SECCOMP:
                raise Unfit("it was sent a signal")


def wait_for_stop(pid: int) -> int:
    status = os.waitpid(pid, kernel.WAIT_ALL)[1]
    if not os.WIFSTOPPED(status):
        raise Unfit("it has died")
    return status


def end(pid: int) -> None:
    """Kill a held process and wait for it, unless that has been done."""
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_ALL)
    except ChildProcessError:
        return
    os.kill(pid, signal.SIGKILL)
    while os.WIFSTOPPED(os.waitpid(pid, kernel.WAIT_ALL)[1]):
        pass
