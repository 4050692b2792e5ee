"""The line at which a tool was when it passed its time limit or made a forbidden attempt.

A signal makes Python's fault handler print the stack, and then stop the thread again. The tool can
interfere with that, so the line is only a help to its author. How the call ends is already settled.
"""

import contextlib
import faulthandler
import os
import re
import select
import signal
import time
from collections.abc import Collection

from toolcell_jail import layout
from toolcell_jail.warden import kernel, seccomp

SIGNAL = signal.SIGSYS
PATIENCE = 0.25  # seconds, in all
MAX_DUMP = 1 << 20
_FRAME = re.compile(rf'^  File "({layout.TOOL}/[^"]+)", line (\d{{1,7}}) in ', re.MULTILINE)


def prepare() -> None:
    """In the zygote, for all its forks."""
    faulthandler.register(SIGNAL, file=2, all_threads=True, chain=True)


def find(threads: list[int], logs: int, files: Collection[str]) -> dict[str, object]:
    """Ask each thread in turn. `logs` is the tool's stderr, and `files` are its own."""
    deadline = time.monotonic() + PATIENCE
    for tid in dict.fromkeys(threads):
        with contextlib.suppress(OSError):  # it is gone
            others, _, own = _dump(tid, logs, deadline).partition("Current thread")
            for path, line in _FRAME.findall(own + others):  # innermost first
                if path in files:
                    return {"file": path.removeprefix(f"{layout.TOOL}/"), "line": int(line)}
    return {}


def _dump(tid: int, logs: int, deadline: float) -> str:
    """The thread is left at its next watched syscall or fork, where the warden still finds it."""
    kernel.interrupt(tid, SIGNAL)
    text, done = b"", False
    while not done and time.monotonic() < deadline and len(text) < MAX_DUMP:
        flags = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_ALL
        if report := os.waitid(os.P_PID, tid, flags):
            event, number = divmod(report.si_status, 256)
            done = report.si_code != os.CLD_TRAPPED or _must_stay(tid, event)
            if not done:
                kernel.resume(tid, 0 if event else number)
        if select.select([logs], [], [], 0 if report else 0.001)[0]:
            text += os.read(logs, MAX_DUMP)
    return text.decode(errors="replace")


def _must_stay(tid: int, event: int) -> bool:
    """A copy that may be rewound also stops at syscalls that are allowed."""
    if event != kernel.EVENT_SECCOMP:
        return event != 0
    kernel.stopped_syscall(tid)
    return kernel.filter_data() != seccomp.ONLY_SPOILS
