"""The folders that a tool may write: measuring them, handing back their files, and wiping them."""

import os
import stat
from collections.abc import Iterator

from toolcell_jail import layout
from toolcell_jail.warden.errors import CallAborted, over_limit

INODE_COST = 4096  # an empty file holds kernel memory too
MAX_OUTPUT_PATH = 1024
NOT_OUTPUT = ("__pycache__", ".cache")


def check(limit_mb: int) -> None:
    used = 0
    for folder in layout.SCRATCH:
        usage = os.statvfs(folder)
        used += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        used += (usage.f_files - usage.f_ffree - 1) * INODE_COST
    if used > limit_mb << 20:
        raise _full(limit_mb)


def outputs(limits: dict[str, int], warnings: list[str]) -> dict[str, str]:
    """The files to hand back, as name -> path. Call it once the call's processes are dead."""
    found: dict[str, str] = {}
    size = 0
    for folder in layout.KEPT:
        for entry in _regular_files(folder, warnings):
            if len(found) == limits["output_files"]:
                warnings.append(f"Only the first {len(found)} files that the tool wrote were kept.")
                return found
            size += entry.stat().st_size  # a sparse or linked file is larger than its blocks
            if size > limits["scratch_mb"] << 20:
                raise _full(limits["scratch_mb"])
            name = os.fsencode(entry.path[len(folder) + 1 :]).decode(errors="replace")
            while name in found:
                name = f"{folder[1:]}/{name}"
            os.chmod(entry.path, 0o400)
            found[name] = entry.path
    return found


def _regular_files(top: str, warnings: list[str]) -> Iterator[os.DirEntry[str]]:
    folders = [top]
    while folders:
        for entry in sorted(os.scandir(folders.pop()), key=lambda entry: entry.name):
            if len(os.fsencode(entry.path)) > MAX_OUTPUT_PATH:
                warning = f"Paths longer than {MAX_OUTPUT_PATH} bytes were not kept."
                warnings += [warning] if warning not in warnings else []
            elif entry.is_file(follow_symlinks=False):
                yield entry
            elif entry.is_dir(follow_symlinks=False) and entry.name not in NOT_OUTPUT:
                os.chmod(entry.path, stat.S_IRWXU)
                folders.append(entry.path)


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
