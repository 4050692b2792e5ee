"""A job that loads something and is then kept as a snapshot. It is watched like any call."""

import os
import time

from toolcell_jail import layout, protocol
from toolcell_jail.protocol import Head
from toolcell_jail.warden import kernel, marks, memory, scratch
from toolcell_jail.warden.call import CallMonitor
from toolcell_jail.warden.cell_state import CellState
from toolcell_jail.warden.errors import CallAborted, printable
from toolcell_jail.warden.forks import Fork
from toolcell_jail.warden.memory import Allowance
from toolcell_jail.warden.snapshots import clocks
from toolcell_jail.warden.snapshots.snapshot import Snapshot
from toolcell_jail.warden.snapshots.stopped import Stopped, Unfit
from toolcell_jail.warden.syscall import StoppedSyscall

MAX_STEPS = 40_000  # syscalls of a tool's top-level code; each costs two stops
GRND_INSECURE = 4  # randomness that is only good for the keys of a hash table
PATH_ARGUMENT = {
    **dict.fromkeys(("open", "stat", "lstat", "access", "readlink", "chdir"), 0),
    **dict.fromkeys(("openat", "newfstatat", "statx", "faccessat", "faccessat2", "readlinkat"), 1),
}
DIFFERS_BY_CALL = (f"{layout.INPUTS}/", "/dev/random/", "/dev/urandom/", "/proc/")


class SnapshotMonitor(CallMonitor):
    """The checks in `_hold` and `Snapshot` keep calls apart, whatever the job did.

    Those in `_check_repeatable` only keep an honest tool from noticing that it was loaded earlier.
    """

    def __init__(self, cell: CellState, fork: Fork, allowance: Allowance, libraries: bool) -> None:
        super().__init__(cell, fork, allowance)
        self._allowance = allowance
        self._libraries = libraries
        self._processes.on_step = self._on_step
        self._mark = 0
        self._steps = 0
        self._clock_code: dict[int, bytes] = {}
        self._clone: list[int] = []
        self.snapshot: Snapshot | None = None

    def _is_over(self) -> bool:
        final = self._relay.final
        return bool(final and (self._clone or final[0] == protocol.FAILURE))

    def _on_attempt(self, tid: int) -> None:
        mark = marks.read(tid) if tid == self._fork.pid else 0
        if mark > self._mark:
            self._mark = mark
            kernel.stepped.clear()
            if mark != marks.LOADED:
                kernel.stepped.add(tid)
            try:
                if mark == marks.LOADING:
                    self._clock_code = clocks.use_syscalls(tid)
                elif self._clock_code:
                    clocks.restore(tid, self._clock_code)
            except (Unfit, OSError) as error:
                raise _refused(error) from error
        super()._on_attempt(tid)

    def _on_step(self, tid: int) -> None:
        try:
            if kernel.syscall_result(tid) is None:
                entered = StoppedSyscall(tid)
                if self._mark == marks.LOADING:
                    self._check_repeatable(entered)
                elif entered.name == "clone":
                    self._clone = entered.arguments
                    return
        except (Unfit, OSError) as error:
            raise _refused(error) from error
        kernel.resume(tid)

    def _check_repeatable(self, entered: StoppedSyscall) -> None:
        """Stop at whatever a tool's top-level code should do again on every call."""
        name, self._steps = entered.name, self._steps + 1
        if self._steps > MAX_STEPS:
            raise Unfit("it makes too many syscalls")
        if name in PATH_ARGUMENT:
            position = PATH_ARGUMENT[name]
            path = entered.text(entered.arguments[position])
            start = entered.integer(0) if position else kernel.AT_FDCWD
            if path and f"{entered.resolve(path, start)}/".startswith(DIFFERS_BY_CALL):
                raise Unfit(f"it looks at {printable(path)}")
        elif name in ("clock_gettime", "gettimeofday", "time"):
            # Python reads the monotonic one for every lock. The guest sees whether the tool does.
            if name != "clock_gettime" or entered.integer(0) != time.CLOCK_MONOTONIC:
                raise Unfit("it reads the clock")
        elif name == "getrandom":
            if not entered.arguments[2] & GRND_INSECURE and entered.arguments[1]:
                raise Unfit("it draws random bytes")
        elif name not in self._cell.repeatable and not marks.read(entered.tid):
            raise Unfit(f"it makes the syscall {name}")

    def _stop(self, abort: CallAborted | None) -> CallAborted | None:
        kernel.stepped.clear()
        if not abort and self._clone:
            try:
                self.snapshot = self._hold()
            except (Unfit, OSError) as error:
                self._processes.living.clear()  # one may have been waited for; /proc has the rest
                abort = _refused(error)
            except CallAborted as error:
                abort = error
            else:
                self._processes.living.clear()
                self._cell.held.add(self._fork.pid)
        return super()._stop(abort)

    def _hold(self) -> Snapshot:
        pid, state = self._fork.pid, self._state
        self._measure()
        if not self._processes.is_alone(self._cell.own_pids()):
            raise Unfit("it has a thread or a child")
        if state.sent_message or state.kernel_objects.holds_timers or state.memory.has_sockets:
            raise Unfit("it has used a timer or a socket")
        if os.getpriority(os.PRIO_PROCESS, pid) != os.getpriority(os.PRIO_PROCESS, 0):
            raise Unfit("its priority has been lowered")
        if os.readlink(f"/proc/{pid}/cwd") not in layout.SCRATCH:
            raise Unfit("it has changed its working directory")
        # Libraries keep caches at home, and do without them. The scratch space is wiped next.
        if state.wrote and not (self._libraries and _wrote_only_at_home()):
            raise Unfit("it writes a file")
        process, control = Stopped(pid), os.dup(self._fork.channel)
        try:
            snapshot = Snapshot(process, self._clone, control)
        except BaseException:
            process.close()
            os.close(control)
            raise
        snapshot.allowance = self._allowance
        if self._libraries:
            snapshot.allowance = memory.above(pid, self._cell.limits["memory_mb"])
        return snapshot

    def _report(self) -> Head:
        return {"snapshot": self.snapshot and self.snapshot.size}


def _wrote_only_at_home() -> bool:
    given = {layout.TOOL, layout.WORK}  # each holds the placeholder of the job's empty source
    in_use = set(scratch.in_use()) - {layout.HOME}
    return in_use <= given and all(len(os.listdir(folder)) == 1 for folder in in_use)


def _refused(reason: Exception) -> CallAborted:
    return CallAborted("execution_failed", f"It is not kept, since {reason}.", since=str(reason))
