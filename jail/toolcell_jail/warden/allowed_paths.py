"""The files that a tool may use. Landlock enforces this list, and the warden judges by it."""

import os
import sys

from toolcell_jail import landlock, layout

LIBRARIES = (
    "/opt",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    *layout.FONTS,
    "/nix/store",
    f"{sys.base_prefix}/lib",
)
SYSTEM_FILES = (
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
)
NULL = "/dev/null"

# Prefixes for `str.startswith`. Add a slash to a path to match the folders themselves too.
IN_LIBRARIES = tuple(f"{folder}/" for folder in LIBRARIES)
IN_SCRATCH = tuple(f"{folder}/" for folder in layout.SCRATCH)
IN_GIVEN = tuple(f"{folder}/" for folder in layout.GIVEN)


def enforce() -> None:
    """Restrict this process, and check that the kernel holds it to that."""
    rights = dict.fromkeys((*LIBRARIES, *SYSTEM_FILES), landlock.READ)
    rights |= dict.fromkeys((*layout.SCRATCH, NULL), landlock.READ_WRITE)
    landlock.restrict(rights, isolate=True)
    for path, flags in (("/proc/self/status", os.O_RDONLY), ("/dev/zero", os.O_WRONLY)):
        try:
            os.open(path, flags)
        except PermissionError:
            continue
        raise RuntimeError(f"Landlock is on, yet {path} can be opened")
