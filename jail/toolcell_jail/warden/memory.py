"""The memory of a whole call, measured from outside while it runs.

RLIMIT_DATA stops one process at once. This adds them up, with what no rlimit covers.
"""

import contextlib
import errno
import re
import resource
from typing import NamedTuple

from toolcell_jail.warden.errors import over_limit

SOCKET_BUFFER = 512 << 10  # the most that a Unix socket holds under the kernel's default settings
MAPPING_OVERHEAD = 2 * resource.getpagesize()  # the rest of its last page, and its inode
LEAST_FOR_LIBRARIES_MB = 512
_FIELD = re.compile(rb"\n(Tgid|RssAnon|VmData|VmPTE|VmSwap|Private_Dirty|Pss_Anon):\s+(\d+)")


class Allowance(NamedTuple):
    """How much memory a job may use, above what the zygote or its libraries hold."""

    limit_mb: int
    baseline: int = 0
    data_limit: int = 0  # for RLIMIT_DATA; 0 sets none

    def for_libraries(self) -> "Allowance":
        """A limit could not be raised again for the calls, which get theirs on top."""
        return Allowance(max(self.limit_mb, LEAST_FOR_LIBRARIES_MB), self.baseline)

    def impose(self, pid: int) -> None:
        if self.data_limit:
            with contextlib.suppress(PermissionError):  # it has a lower one
                resource.prlimit(pid, resource.RLIMIT_DATA, (self.data_limit,) * 2)


def above(pid: int, limit_mb: int) -> Allowance:
    status = _fields(f"/proc/{pid}/status")
    return Allowance(limit_mb, status["RssAnon"], status["VmData"] + (limit_mb << 20))


def own(pid: int) -> int:
    """What a process holds that no other shares."""
    status, rollup = (_fields(f"/proc/{pid}/{name}") for name in ("status", "smaps_rollup"))
    if not (rollup and "VmPTE" in status):
        raise ProcessLookupError(errno.ESRCH, "It has been killed.")
    return rollup["Private_Dirty"] + status["VmSwap"] + status["VmPTE"]


def page_tables(pid: int) -> int:
    return _fields(f"/proc/{pid}/status").get("VmPTE", 0)


class Memory:
    def __init__(self, allowance: Allowance) -> None:
        self._limit_mb, self._baseline, _ = allowance
        self._mapped = 0
        self.has_sockets = False

    def charge_mapping(self, size: int) -> None:
        """Memory that no rlimit covers. It can outlive its mapping, so it counts until the end."""
        self._mapped += size + MAPPING_OVERHEAD
        self.check(set())

    def check(self, tids: set[int]) -> int:
        """Returns the bytes that count towards the limit."""
        room = (self._limit_mb << 20) - self._mapped
        if self.has_sockets:
            room -= _unix_sockets() * SOCKET_BUFFER
        # By thread, since a process whose main thread has exited reports no memory of its own.
        statuses = {tid: _fields(f"/proc/{tid}/status") for tid in tids}
        processes = {fields["Tgid"]: tid for tid, fields in statuses.items() if "VmPTE" in fields}
        room -= sum(statuses[tid]["VmPTE"] + statuses[tid]["VmSwap"] for tid in processes.values())
        used = sum(statuses[tid]["RssAnon"] for tid in processes.values())
        if used - self._baseline > room and len(processes) > 1:
            # That sum counts a page once for each fork that shares it. This one is exact but slow.
            rollups = (_fields(f"/proc/{tid}/smaps_rollup") for tid in processes.values())
            used = sum(fields.get("Pss_Anon", 0) for fields in rollups)
        if max(0, used - self._baseline) > room:
            raise over_limit("memory_mb", f"{self._limit_mb} MB of memory")
        return (self._limit_mb << 20) - room + max(0, used - self._baseline)


def _fields(path: str) -> dict[str, int]:
    """The numbers of `_FIELD` in a file of /proc, taken as kilobytes. Empty if it is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            found = _FIELD.findall(file.read())
    except OSError:
        return {}
    return {name.decode(): int(number) << 10 for name, number in found}


def _unix_sockets() -> int:
    with open("/proc/net/protocols", "rb") as table:
        return sum(int(line.split()[2]) for line in table if line.startswith(b"UNIX"))
