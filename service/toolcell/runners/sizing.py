"""How large a pool may grow, from the memory and the cores that the service has."""

import math
import os
from typing import Final, NamedTuple

from toolcell import policy
from toolcell.policy import MB
from toolcell.runners import cgroups

_CORES_ALLOWED: Final = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
CORES: Final = math.ceil(min(_CORES_ALLOWED, cgroups.cores_limit()))
MEMORY: Final = int(
    min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cgroups.memory_limit())
)
MEMBER_BYTES: Final = 16 * MB  # about what an idle cell or worker takes
PLACE_BYTES: Final = 2 * MEMBER_BYTES  # with a small job, or a cell's waiting copies
_MOST_PLACES: Final = 128


class Size(NamedTuple):
    places: int  # for jobs at once
    working: int  # of those, for jobs that are not asleep
    memory: int  # for the members and their jobs


def size_of(places: int, settings: policy.PoolSection) -> Size:
    """`places` is the policy's own number, or 0."""
    memory = settings.memory_mb * MB or max(
        MEMORY * 3 // 4 - settings.snapshots_mb * MB, MEMORY // 2
    )
    if places:
        return Size(places, places, memory)
    working = 4 * CORES
    return Size(max(working, min(memory // PLACE_BYTES, _MOST_PLACES)), working, memory)
