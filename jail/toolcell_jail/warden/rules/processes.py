"""Judging the syscalls that start programs or act on a process, which must be the call's own."""

import errno
import os
import resource
import struct
from functools import partial

from toolcell_jail.warden import kernel_limits
from toolcell_jail.warden.errors import Violation, forbidden_syscall
from toolcell_jail.warden.rules.base import CallState, Rule, Verdict
from toolcell_jail.warden.syscall import StoppedSyscall

MAX_ARGUMENTS = 32
F_SETOWN, F_SETOWN_EX = 8, 15
FIOSETOWN, SIOCSPGRP, TIOCSTI = 0x8901, 0x8902, 0x5412
FICLONE, FICLONERANGE = 0x40049409, 0x4020940D
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP = 1, 4, 22
FIRST_QUEUED_SIGNAL = 32  # a lower one is pending at most once


def _execute(path_at: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    """Never let through."""
    words: list[str] = []
    vector = attempt.arguments[path_at + 1]
    while vector and len(words) < MAX_ARGUMENTS:
        (pointer,) = struct.unpack("Q", attempt.read(vector + 8 * len(words), 8))
        if not pointer:
            break
        words.append(attempt.text(pointer))
    program = attempt.text(attempt.arguments[path_at])
    if words and os.path.basename(words[0]) == os.path.basename(program):
        program = words[0]  # as the tool spelt it, before any search of PATH
    command = " ".join(repr(word) if " " in word else word for word in (program, *words[1:]))
    if call.probes.is_harmless("run", command):
        return -errno.ENOENT
    advice = "A cell starts no programs, so use a library that does the work in the same process."
    raise Violation("exec", "run", command, advice)


def _own(pid: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    """`pid` may name a process group, as a negative number; those bear their leader's id."""
    if pid == 0 or abs(pid) in call.processes.started:
        return None
    raise forbidden_syscall(f"{attempt.name} on a process that is not its own")


def _on_process(pid_at: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    return _own(attempt.integer(pid_at), attempt, call)


def _signal(signal_at: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    pid = attempt.integer(0)
    if attempt.integer(signal_at) == 0 and pid and abs(pid) not in call.processes.started:
        return -errno.ESRCH  # only asks whether it exists
    if attempt.integer(signal_at) >= FIRST_QUEUED_SIGNAL:
        call.kernel_objects.spend(
            kernel_limits.SIGNALS, 1 if pid > 0 else len(call.processes.living)
        )
    return _own(pid, attempt, call)


def _set_limit(which_at: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    if attempt.name == "prlimit64":
        _on_process(0, attempt, call)
    return 0 if attempt.integer(which_at) == resource.RLIMIT_CORE else None  # the zygote's stands


def _spend(limit: kernel_limits.KernelLimit, attempt: StoppedSyscall, call: CallState) -> Verdict:
    call.kernel_objects.spend(limit)
    return None


def _set_priority(attempt: StoppedSyscall, call: CallState) -> Verdict:
    if attempt.integer(0) == os.PRIO_USER:
        raise forbidden_syscall("setpriority on every process of its user")
    return _on_process(1, attempt, call)


def _control_file(attempt: StoppedSyscall, call: CallState) -> Verdict:
    if attempt.integer(1) == F_SETOWN:
        return _on_process(2, attempt, call)
    if attempt.integer(1) == F_SETOWN_EX:
        _own(struct.unpack("ii", attempt.read(attempt.arguments[2], 8))[1], attempt, call)
    return -errno.EINVAL


def _control_device(attempt: StoppedSyscall, call: CallState) -> Verdict:
    if attempt.integer(1) in (FIOSETOWN, SIOCSPGRP, TIOCSTI):
        raise forbidden_syscall(f"ioctl {attempt.integer(1):#x}")
    if attempt.integer(1) in (FICLONE, FICLONERANGE):
        return -errno.EOPNOTSUPP  # as tmpfs would say; callers fall back to copying
    return -errno.ENOTTY


def _control_process(attempt: StoppedSyscall, call: CallState) -> Verdict:
    if attempt.integer(0) in (PR_SET_DUMPABLE, PR_SET_SECCOMP):  # either could blind the warden
        raise forbidden_syscall(f"prctl {attempt.integer(0)}")
    if attempt.integer(0) == PR_SET_PDEATHSIG and attempt.arguments[1] < FIRST_QUEUED_SIGNAL:
        return None
    return -errno.EINVAL


def _clone(attempt: StoppedSyscall, call: CallState) -> Verdict:
    raise forbidden_syscall(f"clone with flags {attempt.arguments[0]:#x}")


def _map(attempt: StoppedSyscall, call: CallState) -> Verdict:
    call.memory.charge_mapping(attempt.arguments[1])
    return None


RULES: dict[str, Rule] = {
    "execve": partial(_execute, 0),
    "execveat": partial(_execute, 1),
    **dict.fromkeys(("kill", "tkill", "rt_sigqueueinfo"), partial(_signal, 1)),
    **dict.fromkeys(("tgkill", "rt_tgsigqueueinfo"), partial(_signal, 2)),
    "timer_create": partial(_spend, kernel_limits.SIGNALS),
    "epoll_ctl": partial(_spend, kernel_limits.WATCHES),
    "setsid": partial(_spend, kernel_limits.SESSIONS),
    "setrlimit": partial(_set_limit, 0),
    "prlimit64": partial(_set_limit, 1),
    "sched_setaffinity": partial(_on_process, 0),
    "setpgid": partial(_on_process, 1),
    "setpriority": _set_priority,
    "fcntl": _control_file,
    "ioctl": _control_device,
    "prctl": _control_process,
    "clone": _clone,
    "mmap": _map,
    "madvise": lambda attempt, call: -errno.EINVAL,
}
