"""The service's cgroup, of version 1 or 2: the limits on it, and a group below it for cells."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_OWN_LEAF: Final = "toolcell-service"
_CELLS: Final = "toolcell-cells"

log = logging.getLogger(__name__)


def memory_limit() -> float:
    """In bytes; infinite if there is none."""
    found = (_numbers(each, "memory.max", "memory.limit_in_bytes") for each in _lineage("memory"))
    return min((numbers[0] for numbers in found if numbers), default=math.inf)


def cores_limit() -> float:
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    found = (_numbers(each, *names) for each in _lineage("cpu"))
    return min((each[0] / each[1] for each in found if len(each) == 2), default=math.inf)


def group_for_cells(memory: int) -> Path | None:
    """A group that holds all cells to this many bytes, if the service was given its own."""
    if not (own := next(_lineage("memory"), None)):
        return None
    try:
        own = own.parent if own.name == _OWN_LEAF else own
        if not _is_given(own):
            return None
        limit = "memory.limit_in_bytes"
        if (controllers := own / "cgroup.controllers").exists():
            limit, offered = "memory.max", controllers.read_text().split()
            if "memory" not in offered:
                return None
            (own / _OWN_LEAF).mkdir(exist_ok=True)  # in version 2, only leaves hold processes
            join(own / _OWN_LEAF, os.getpid())
            wanted = "+memory +cpu" if "cpu" in offered else "+memory"
            (own / "cgroup.subtree_control").write_text(wanted)
        (own / _CELLS).mkdir(exist_ok=True)
        (own / _CELLS / limit).write_text(str(memory))
    except OSError as error:
        log.warning("Cells get no cgroup of their own under %s: %s", own, error)
        return None
    return own / _CELLS


def join(group: Path, pid: int) -> None:
    (group / "cgroup.procs").write_text(str(pid))


def _is_given(group: Path) -> bool:
    """The service is alone in it, and owns it. Root owns all, so it needs systemd's mark too."""
    if not os.access(group, os.W_OK) or group.stat().st_uid != os.getuid():
        return False
    if os.getuid() == 0 and not {"trusted.delegate", "user.delegate"} & set(os.listxattr(group)):
        return False
    return set((group / "cgroup.procs").read_text().split()) <= {str(os.getpid())}


def _lineage(controller: str) -> Iterator[Path]:
    """The service's group for a controller, and then those above it."""
    with suppress(OSError):
        rows = [line.split(":", 2) for line in MEMBERSHIP.read_text().splitlines()]
        version_1 = [(MOUNT / names, at) for _, names, at in rows if controller in names.split(",")]
        version_2 = [(MOUNT, at) for _, names, at in rows if not names]
        for top, at in (version_1 + version_2)[:1]:
            own = Path(at.lstrip("/"))
            # A container may see its own group as the top, under the host's name for it.
            yield from filter(Path.is_dir, (top / each for each in (own, *own.parents)))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in whichever of these files exist. "max" and -1 mean no limit, and are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
