"""The folders that a tool may write: measuring them, and wiping them."""

import os
import resource
import stat
from collections.abc import Iterable

from toolcell_jail import layout
from toolcell_jail.warden.errors import CallAborted, over_limit

INODE_COST = 4096  # an empty file holds kernel memory too
PAGE_SIZE = resource.getpagesize()


def check(limit_mb: int, given: int) -> int:
    """Returns the space used, less `given`: that of the inputs and the tool's own files."""
    used = -given
    for folder in layout.SCRATCH:
        usage = os.statvfs(folder)
        used += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        used += (usage.f_files - usage.f_ffree - 1) * INODE_COST
    if used > limit_mb << 20:
        raise _full(limit_mb)
    return used


def in_use() -> list[str]:
    """The folders that hold anything. Asking is cheaper than listing each one."""
    usages = zip(layout.SCRATCH, map(os.statvfs, layout.SCRATCH), strict=True)
    return [folder for folder, usage in usages if usage.f_files - usage.f_ffree != 1]


def check_outputs(limit_mb: int, paths: Iterable[str]) -> None:
    """A sparse or linked file is larger than the space that it takes."""
    if sum(map(os.path.getsize, paths)) > limit_mb << 20:
        raise _full(limit_mb)


def wipe(top: str) -> None:
    """Empty a folder, however deep its tree and whatever its modes, with one descriptor."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    fd = os.open(top, flags)
    levels = [_unlink_files(fd)]  # at each depth, the folders that are left; the last is entered
    while levels[-1] or len(levels) > 1:
        descend = bool(levels[-1])
        if descend:
            os.chmod(levels[-1][-1], stat.S_IRWXU, dir_fd=fd)
        previous, fd = fd, os.open(levels[-1][-1] if descend else "..", flags, dir_fd=fd)
        os.close(previous)
        if descend:
            levels.append(_unlink_files(fd))
        else:
            levels.pop()
            os.rmdir(levels[-1].pop(), dir_fd=fd)
    os.close(fd)


def _unlink_files(fd: int) -> list[str]:
    """Remove all but the folders, and return their names."""
    folders = []
    for name in os.listdir(fd):
        try:
            os.unlink(name, dir_fd=fd)
        except IsADirectoryError:
            folders.append(name)
    return folders


def _full(limit_mb: int) -> CallAborted:
    return over_limit("scratch_mb", f"{limit_mb} MB of scratch space")
