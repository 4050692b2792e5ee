"""From a stopped thread to its verdict. A syscall that has no rule is a violation."""

import errno

from toolcell_jail.warden import kernel, seccomp
from toolcell_jail.warden.errors import CallAborted, forbidden_syscall
from toolcell_jail.warden.rules import files, network, processes
from toolcell_jail.warden.rules.base import CallState, Fetch, Verdict
from toolcell_jail.warden.syscall import StoppedSyscall

RULES = files.RULES | network.RULES | processes.RULES


def judge(tid: int, call: CallState) -> Verdict:
    try:
        attempt = StoppedSyscall(tid)
        if kernel.filter_data() == seccomp.ONLY_SPOILS:
            return None
        if not attempt.name:  # newer than the policy, so its caller is ready for an older kernel
            call.probes.note(f"syscall {attempt.number}")
            return -errno.ENOSYS
        if attempt.name not in RULES:
            if call.probes.is_harmless("syscall", attempt.name):
                return -errno.ENOSYS
            raise forbidden_syscall(attempt.name)
        return RULES[attempt.name](attempt, call)
    except OSError as error:  # a bad descriptor, a missing file, a thread that was just killed
        return -(error.errno or errno.EINVAL)
    except CallAborted as abort:
        abort.thread = tid
        raise


def apply(tid: int, verdict: Verdict, call: CallState) -> None:
    if isinstance(verdict, Fetch):
        call.files.fetch(verdict.paths, tid)
        return
    if verdict is not None:
        try:
            kernel.skip_syscall(tid, verdict)
        except ProcessLookupError:
            return
    kernel.resume(tid)
