"""What a rule may consult when it judges an attempt, and what it may answer."""

from collections.abc import Callable

from toolcell_jail.warden.given_files import GivenFiles
from toolcell_jail.warden.kernel_limits import KernelObjects
from toolcell_jail.warden.memory import Memory
from toolcell_jail.warden.probes import Probes
from toolcell_jail.warden.processes import Processes
from toolcell_jail.warden.syscall import StoppedSyscall


class CallState:
    """The state of one call."""

    def __init__(
        self, processes: Processes, files: GivenFiles, memory: Memory, probes: Probes
    ) -> None:
        self.processes = processes
        self.files = files
        self.memory = memory
        self.probes = probes
        self.kernel_objects = KernelObjects()
        self.wrote = False  # whether a syscall that could change the scratch space went ahead
        # Descriptors sent in a message can outlive the call, with their files and locks.
        self.sent_message = False


class Fetch:
    """Go ahead once the contents of these files are here."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


# None lets the syscall go ahead, to the kernel's own checks. A number is returned in its place,
# negative for an errno. A rule raises Violation to end the call.
Verdict = int | Fetch | None
Rule = Callable[[StoppedSyscall, CallState], Verdict]
