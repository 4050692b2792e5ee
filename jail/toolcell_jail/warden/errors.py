"""The ways in which the warden ends a call before the tool does."""

import signal

from toolcell_jail.protocol import Head

MAX_TARGET = 500
_HINTS = {
    "SIGSEGV": (
        " Native code crashed, or deep recursion filled the stack of 8 MB. For a larger stack, "
        "call `threading.stack_size` and do the work in a new thread."
    ),
    "SIGALRM": " An alarm went off with no handler. Set one with `signal.signal` first.",
}


class Broken(Exception):
    """The job cannot have the process that it asked for, and has not started."""


class CallAborted(Exception):
    def __init__(self, code: str, message: str, **details: object) -> None:
        self.error: Head = {"code": code, "message": message, "details": details}
        self.details = details
        self.thread: int | None = None  # the one that is to blame

    def add_place(self, place: dict[str, object]) -> None:
        if place:
            self.details.update(place)
            where = f"{place['file']}, line {place['line']}"
            self.error["message"] = f"{self.error['message']} It was at {where}."


class Violation(CallAborted):
    """`action` completes "The tool tried to ...", and is followed by the target."""

    def __init__(self, kind: str, action: str, target: str, advice: str = "") -> None:
        target = printable(target)
        message = f"The tool tried to {action} {target}, which the jail does not allow. {advice}"
        super().__init__("jail_violation", message.rstrip(), kind=kind, target=target)


def forbidden_syscall(what: str) -> Violation:
    return Violation("syscall", "use the system call", what)


def over_limit(limit: str, what: str) -> CallAborted:
    return CallAborted("resource_limit", f"The tool passed the limit of {what}.", limit=limit)


def timed_out(timeout_ms: int) -> CallAborted:
    message = f"The tool passed its time limit of {timeout_ms} ms."
    return CallAborted("timeout", message, limit="timeout_ms", timeout_ms=timeout_ms)


def died(exit_code: int) -> CallAborted:
    if exit_code >= 0:
        message = f"The tool's process exited with status {exit_code} before it returned."
        return CallAborted("execution_failed", message, exit_status=exit_code)
    name = {known.value: known.name for known in signal.Signals}.get(-exit_code, str(-exit_code))
    message = f"The tool's process was ended by signal {name} ({signal.strsignal(-exit_code)})."
    return CallAborted("execution_failed", message + _HINTS.get(name, ""), signal=name)


def printable(text: str) -> str:
    """Text that a tool chose, made short and safe for a record or a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:MAX_TARGET])
