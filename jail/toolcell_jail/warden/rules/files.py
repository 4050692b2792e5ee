"""Judging the syscalls that open or change files.

Another thread can rewrite a path after the warden has read it. So a syscall is let through only
where Landlock stands behind it, and the warden itself makes the changes that Landlock misses.
"""

import errno
import os
import re
import struct
from collections.abc import Callable
from functools import partial

from toolcell_jail import layout
from toolcell_jail.warden import allowed_paths, kernel
from toolcell_jail.warden.allowed_paths import IN_HANDED, IN_LIBRARIES, IN_SCRATCH
from toolcell_jail.warden.errors import Violation
from toolcell_jail.warden.rules.base import Context, Fetch, Rule, Verdict
from toolcell_jail.warden.syscall import StoppedSyscall

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# SQLite opens every database this way first, and falls back to reading. No mode of `open` does.
HOPEFUL = os.O_RDWR | os.O_CREAT

# Which arguments name a file: its starting descriptor, and its path. Either may be absent.
Place = tuple[int | None, int | None]
PATH: Place = (None, 0)
AT: Place = (0, 1)
FD: Place = (0, None)


def _locate(attempt: StoppedSyscall, place: Place, follow: bool) -> str:
    start = kernel.AT_FDCWD if place[0] is None else attempt.integer(place[0])
    address = 0 if place[1] is None else attempt.arguments[place[1]]
    return attempt.resolve(attempt.text(address) if address else "", start, follow)


def _deny(action: str, target: str, call: Context) -> int:
    process = re.match(r"/proc/(\d+)", target)
    if process and int(process[1]) in call.processes.ever:
        target = "/proc/self" + target[process.end() :]
    if call.probes.excuses(action, target):
        return -errno.ENOENT if action == "read" else -errno.EACCES
    raise Violation("folder_escape", "read" if action == "read" else "change", target)


def _open(place: Place, flags_at: int | None, attempt: StoppedSyscall, call: Context) -> Verdict:
    flags = os.O_WRONLY | os.O_CREAT if flags_at is None else attempt.arguments[flags_at]
    return _judge_open(place, flags, attempt, call)


def _judge_open(place: Place, flags: int, attempt: StoppedSyscall, call: Context) -> Verdict:
    writing = flags & WRITING
    path = attempt.text(attempt.arguments[place[1] or 0])
    if not writing and path.startswith(IN_LIBRARIES) and "/.." not in path:
        return None  # most opens are imports
    start = kernel.AT_FDCWD if place[0] is None else attempt.integer(place[0])
    target = attempt.resolve(path, start, follow=path.endswith("/") or not flags & os.O_NOFOLLOW)
    folder = f"{target}/"
    if (
        folder.startswith(IN_SCRATCH)
        or target == allowed_paths.NULL
        or _is_own_pipe(target, attempt)
    ):
        call.wrote |= bool(writing)
        return None
    if flags & (WRITING | os.O_APPEND) == HOPEFUL and folder.startswith(IN_HANDED):
        if os.path.isfile(target):
            return -errno.EACCES
    elif not writing and target in call.files.unread:
        return Fetch(target)
    if writing:
        return _deny("write", target, call)
    if folder.startswith(IN_LIBRARIES + IN_HANDED) or target in allowed_paths.SUPPLIED:
        return None
    denial = _deny("read", target, call)
    # A library that has just seen the file there does not expect its open to fail.
    if attempt.name == "openat" and os.path.isfile(target):
        kernel.open_null_instead(attempt.tid)
        return None
    return denial


def _is_own_pipe(target: str, attempt: StoppedSyscall) -> bool:
    return os.path.dirname(target) == f"/proc/{attempt.tid}/fd"  # a file resolves further


def _openat2(attempt: StoppedSyscall, call: Context) -> Verdict:
    (flags,) = struct.unpack("Q", attempt.read(attempt.arguments[2], 8))
    _judge_open(AT, flags, attempt, call)
    return -errno.ENOSYS  # its flags are in memory, where they can change; callers fall back


def _access(place: Place, mode_at: int, attempt: StoppedSyscall, call: Context) -> Verdict:
    """A placeholder has no permissions, yet the file that it stands for is readable."""
    if attempt.integer(mode_at) == os.R_OK and _locate(attempt, place, True) in call.files.unread:
        return 0
    return None


def _change(places: tuple[Place, ...], attempt: StoppedSyscall, call: Context) -> Verdict:
    for place in places:
        target = _locate(attempt, place, follow=attempt.name == "truncate")
        if not f"{target}/".startswith(IN_SCRATCH):
            if attempt.name.startswith("mkdir") and os.path.isdir(target):
                return -errno.EEXIST  # `makedirs(..., exist_ok=True)` asks this of any parent
            return _deny("write", target, call)
    call.wrote = True
    return None


def _link(source: Place, name: Place, attempt: StoppedSyscall, call: Context) -> Verdict:
    follow = attempt.name == "linkat" and bool(attempt.arguments[4] & kernel.AT_SYMLINK_FOLLOW)
    original = _locate(attempt, source, follow)
    if original.startswith(IN_LIBRARIES + IN_HANDED):
        return -errno.EXDEV  # as the kernel would say; callers fall back to copying
    if not f"{original}/".startswith(IN_SCRATCH):
        return _deny("write", original, call)
    return _change((name,), attempt, call)


def _lock(attempt: StoppedSyscall, call: Context) -> Verdict:
    """All cells share the library files and devices, so a lock on one only seems to be taken."""
    device = os.stat(attempt.descriptor(attempt.integer(0))).st_dev
    own = any(os.stat(folder).st_dev == device for folder in layout.SCRATCH + layout.READ_ONLY)
    return None if own else 0


Change = Callable[[StoppedSyscall, int], None]


def _metadata(
    change: Change, place: Place, flags_at: int | None, attempt: StoppedSyscall, call: Context
) -> Verdict:
    flags = 0 if flags_at is None else attempt.arguments[flags_at]
    follow = not (flags & kernel.AT_SYMLINK_NOFOLLOW or attempt.name.startswith("l"))
    target = _locate(attempt, place, follow)
    if _is_own_pipe(target, attempt):
        return -errno.EPERM
    if not f"{target}/".startswith(IN_SCRATCH):
        return _deny("write", target, call)
    if place[0] is not None and not (place[1] and attempt.arguments[place[1]]):
        fd = os.open(attempt.descriptor(attempt.integer(place[0])), os.O_PATH)
    else:
        fd = os.open(target, os.O_PATH | os.O_NOFOLLOW)
    try:
        # Judged again by what was really opened. The folders themselves outlive the call.
        if not os.readlink(f"/proc/self/fd/{fd}").startswith(IN_SCRATCH):
            return -errno.EPERM
        call.wrote = True
        change(attempt, fd)
        return 0
    finally:
        os.close(fd)


def _set_mode(mode_at: int, attempt: StoppedSyscall, fd: int) -> None:
    os.chmod(f"/proc/self/fd/{fd}", attempt.arguments[mode_at] & 0o7777)


def _set_times(attempt: StoppedSyscall, fd: int) -> None:
    address = attempt.arguments[2]
    kernel.set_times(fd, attempt.read(address, 32) if address else None)


def _keep_owner(user_at: int, attempt: StoppedSyscall, fd: int) -> None:
    user, group = attempt.integer(user_at), attempt.integer(user_at + 1)
    if user not in (-1, os.getuid()) or group not in (-1, os.getgid()):
        raise OSError(errno.EPERM, "a cell has one user")


def _unsupported(attempt: StoppedSyscall, fd: int) -> None:
    raise OSError(errno.ENOTSUP, "not in a cell")


RULES: dict[str, Rule] = {
    "open": partial(_open, PATH, 1),
    "openat": partial(_open, AT, 2),
    "creat": partial(_open, PATH, None),
    "openat2": _openat2,
    "flock": _lock,
    "access": partial(_access, PATH, 1),
    **dict.fromkeys(("faccessat", "faccessat2"), partial(_access, AT, 2)),
    **dict.fromkeys(("mkdir", "rmdir", "unlink", "mknod", "truncate"), partial(_change, (PATH,))),
    **dict.fromkeys(("mkdirat", "unlinkat", "mknodat"), partial(_change, (AT,))),
    "rename": partial(_change, (PATH, (None, 1))),
    **dict.fromkeys(("renameat", "renameat2"), partial(_change, (AT, (2, 3)))),
    "symlink": partial(_change, ((None, 1),)),
    "symlinkat": partial(_change, ((1, 2),)),
    "link": partial(_link, PATH, (None, 1)),
    "linkat": partial(_link, AT, (2, 3)),
    "chmod": partial(_metadata, partial(_set_mode, 1), PATH, None),
    "fchmod": partial(_metadata, partial(_set_mode, 1), FD, None),
    "fchmodat": partial(_metadata, partial(_set_mode, 2), AT, None),
    "fchmodat2": partial(_metadata, partial(_set_mode, 2), AT, 3),
    "utimensat": partial(_metadata, _set_times, AT, 3),
    **dict.fromkeys(("chown", "lchown"), partial(_metadata, partial(_keep_owner, 1), PATH, None)),
    "fchown": partial(_metadata, partial(_keep_owner, 1), FD, None),
    "fchownat": partial(_metadata, partial(_keep_owner, 2), AT, 4),
    "futimesat": partial(_metadata, _unsupported, AT, None),
    **dict.fromkeys(
        ("utime", "utimes", "setxattr", "lsetxattr", "removexattr", "lremovexattr"),
        partial(_metadata, _unsupported, PATH, None),
    ),
    **dict.fromkeys(("fsetxattr", "fremovexattr"), partial(_metadata, _unsupported, FD, None)),
}
