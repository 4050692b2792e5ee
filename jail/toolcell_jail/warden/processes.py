"""The processes and threads of one call. As their tracer, the warden knows every one."""

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator

from toolcell_jail.activity import state_of
from toolcell_jail.warden import kernel
from toolcell_jail.warden.errors import CallAborted, over_limit

_STARTS = (kernel.EVENT_FORK, kernel.EVENT_VFORK, kernel.EVENT_CLONE)
_TURN_SECONDS = 0.005  # so that the warden checks the time limit even in a flood of signals
_FULL_SHARES = 8  # a call gets at most the CPU share of this many threads
_NICE_STEP = 1.25  # by which each step of niceness divides a thread's weight


class Processes:
    def __init__(self, first: int, limit: int, events: int, held: set[int]) -> None:
        """`held` are the cell's snapshots and waiting copies."""
        self._first = first
        self._limit = limit
        self._events = events
        self.living = {first}
        self.started = {first}  # including those that have ended
        self.exit_code: int | None = None  # of the first process
        self.backlog = False
        self.disturbed = False  # whether anything happened but a stop at a watched syscall
        self.lost_held = False
        self._held = held
        self.on_step: Callable[[int], object] = kernel.resume  # see `kernel.stepped`

    def attempts(self) -> Iterator[int]:
        """Deal with what has happened, and yield each thread that waits at a watched syscall."""
        self.clear_events()
        self.backlog, until = True, time.monotonic() + _TURN_SECONDS
        while time.monotonic() < until:
            tid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
            self.backlog = tid != 0
            if not tid:
                return
            if not os.WIFSTOPPED(status):
                self._ended(tid, status)
                continue
            self._add(tid)  # a new thread may report before its parent does
            event = status >> 16
            if event == kernel.EVENT_SECCOMP:
                yield tid
                continue
            self.disturbed = True
            if os.WSTOPSIG(status) == kernel.SYSCALL_STOP:
                self.on_step(tid)
                continue
            if event in _STARTS:
                with contextlib.suppress(ProcessLookupError):
                    self._note_start(kernel.new_thread(tid))
            kernel.resume(tid, 0 if event else os.WSTOPSIG(status))

    def last_attempts(self) -> Iterator[int]:
        """Yield the threads that wait at a watched syscall right now, and resume none."""
        while (report := os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL))[0]:
            tid, status = report
            if not os.WIFSTOPPED(status):
                self._ended(tid, status)
            elif status >> 16 == kernel.EVENT_SECCOMP:
                yield tid
            else:
                self.disturbed = True

    def is_alone(self, cell_pids: set[int]) -> bool:
        """Whether the first process has no other thread, and the call no other process."""
        threads = os.listdir(f"/proc/{self._first}/task")
        return threads == [str(self._first)] and _listed() - cell_pids == {self._first}

    def count_zombies(self) -> None:
        """A process that has ended keeps its id until its parent waits for it."""
        if len(self.started) > self._limit and len(_listed() & self.started) > self._limit:
            raise self._too_many()

    def limit_cpu_share(self) -> None:
        """Lower the priority of many busy threads, which would starve other calls."""
        if len(self.living) <= _FULL_SHARES:
            return
        busy = [tid for tid in self.living if state_of(tid) == b"R"]
        if len(busy) > _FULL_SHARES:
            steps = math.ceil(math.log(len(busy) / _FULL_SHARES, _NICE_STEP))
            nice = os.getpriority(os.PRIO_PROCESS, 0) + steps
            self.lower_priority(busy, nice)

    def lower_priority(self, tids: Iterable[int], nice: int) -> None:
        self.disturbed = True
        for tid in tids:
            with contextlib.suppress(OSError):  # it is gone, or nicer already
                os.setpriority(os.PRIO_PROCESS, tid, nice)

    def kill(self) -> None:
        _kill(self.living)

    def kill_and_wait(self, cell_pids: set[int]) -> None:
        """Wait until only `cell_pids` are left, killing any process that was still starting."""
        if self.living == self.started == {self._first}:  # the usual case, which needs no polling
            self.kill()
            self._ended(*os.waitpid(-1, kernel.WAIT_ALL))  # any: a new thread would end first
        while left := _listed() - cell_pids:
            _kill(left)
            select.select([self._events], [], [], 0.01)
            self.clear_events()
            with contextlib.suppress(ChildProcessError):
                while (report := os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL))[0]:
                    self._ended(*report)
        self.living.clear()

    def _note_start(self, tid: int) -> None:
        if tid not in self.started:  # or it has reported already, and may even be gone
            self._add(tid)

    def _add(self, tid: int) -> None:
        self.living.add(tid)
        self.started.add(tid)
        if len(self.living) > self._limit:
            raise self._too_many()

    def _too_many(self) -> CallAborted:
        return over_limit("processes", f"{self._limit} processes and threads")

    def _ended(self, tid: int, status: int) -> None:
        if os.WIFSTOPPED(status):
            return
        self.disturbed = True
        self.lost_held |= tid in self._held
        self.living.discard(tid)
        if tid == self._first and self.exit_code is None:
            self.exit_code = os.waitstatus_to_exitcode(status)

    def clear_events(self) -> None:
        try:  # noqa: SIM105 (this is on every watched syscall's path)
            os.read(self._events, 128)
        except BlockingIOError:
            pass


def _listed() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
