"""`os.rename` and `os.replace` between a cell's folders, which the kernel keeps on separate mounts.

Ordinary code writes a file in /tmp and then renames it into its working folder.
"""

import errno
import os
from typing import Any

from toolcell_jail import layout

_rename = os.rename


def allow_across_mounts() -> None:
    vars(os).update(rename=rename, replace=rename)  # they differ only on Windows
    os.supports_dir_fd.add(rename)


def rename(src: Any, dst: Any, **start_folders: int | None) -> None:
    try:
        _rename(src, dst, **start_folders)
        return
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY):
            raise
        old = _absolute(src, start_folders.get("src_dir_fd"))
        new = _absolute(dst, start_folders.get("dst_dir_fd"))
        if error.errno == errno.EXDEV:
            move = _move
        elif os.path.isfile(old):
            move = _hide_and_link
        else:
            raise
    move(old, new)


def _absolute(path: Any, start: int | None) -> str:
    folder = "" if start is None else f"/proc/self/fd/{start}"
    parent, name = os.path.split(os.path.join(folder, os.fsdecode(path).rstrip("/")))
    return os.path.join(os.path.realpath(parent), name)


def _move(old: str, new: str) -> None:
    import shutil
    import tempfile

    is_folder = os.path.isdir(old) and not os.path.islink(old)
    # A real rename comes last, so that `new` appears whole or the kernel says why it cannot.
    with tempfile.TemporaryDirectory(dir=os.path.dirname(new)) as staging:
        copy = f"{staging}/copy"
        if is_folder:
            shutil.copytree(old, copy, symlinks=True)
        else:
            shutil.copy2(old, copy, follow_symlinks=False)
        _rename(copy, new)
    _reopen(old, new)
    (shutil.rmtree if is_folder else os.unlink)(old)


def _hide_and_link(old: str, new: str) -> None:
    """For a file that a mapping or another process writes to, which a copy would not follow."""
    import tempfile

    top = next(folder for folder in layout.SCRATCH if old.startswith(f"{folder}/"))
    os.makedirs(hidden := f"{top}/__pycache__", exist_ok=True)  # which is never returned
    kept = f"{tempfile.mkdtemp(dir=hidden)}/{os.path.basename(new)}"
    with tempfile.TemporaryDirectory(dir=os.path.dirname(new)) as staging:
        os.symlink(kept, f"{staging}/link")
        _rename(f"{staging}/link", new)
    _rename(old, kept)


def _reopen(old: str, new: str) -> None:
    """Point open files at their copies, or what is still in their buffers would be lost."""
    import fcntl

    for fd in range(os.sysconf("SC_OPEN_MAX")):
        try:
            path = os.readlink(f"/proc/self/fd/{fd}")
        except FileNotFoundError:
            continue
        if f"{path}/".startswith(f"{old}/") and os.fstat(fd).st_nlink:
            copy = os.open(new + path.removeprefix(old), fcntl.fcntl(fd, fcntl.F_GETFL))
            os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(copy, fd, os.get_inheritable(fd))
            os.close(copy)
