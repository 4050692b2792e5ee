"""The memory of a whole call, measured from outside while it runs.

RLIMIT_DATA stops one process at once. This adds them up, with what no rlimit covers.
"""

import resource

from toolcell_jail.warden.errors import over_limit

SOCKET_BUFFER = 512 << 10  # the most that a Unix socket holds under the kernel's default settings
MAPPING_OVERHEAD = 2 * resource.getpagesize()  # the rest of its last page, and its inode


class Memory:
    def __init__(self, limit_mb: int, baseline: int) -> None:
        self._limit_mb = limit_mb
        self._baseline = baseline
        self._mapped = 0
        self.has_sockets = False

    def charge_mapping(self, size: int) -> None:
        """Memory that no rlimit covers. It can outlive its mapping, so it counts until the end."""
        self._mapped += size + MAPPING_OVERHEAD
        self.check(set())

    def check(self, tids: set[int]) -> None:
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


def resident(pid: int) -> int:
    return _fields(f"/proc/{pid}/status").get("RssAnon", 0)


def _fields(path: str) -> dict[str, int]:
    """The numbers in a file of /proc, taken as kilobytes. Empty once the process is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            rows = [line.split() for line in file.read().split(b"\n")]
    except OSError:
        return {}
    return {r[0][:-1].decode(): int(r[1]) << 10 for r in rows if len(r) > 1 and r[1].isdigit()}


def _unix_sockets() -> int:
    with open("/proc/net/protocols", "rb") as table:
        return sum(int(line.split()[2]) for line in table if line.startswith(b"UNIX"))
