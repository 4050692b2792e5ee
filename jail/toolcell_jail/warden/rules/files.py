"""Judging the syscalls that open or change files.

Another thread can rewrite a path after the warden has read it. So a syscall is let through only
where Landlock stands behind it, and the warden itself makes the changes that Landlock misses.
"""

import contextlib
import errno
import os
import re
import stat
import struct
from collections.abc import Callable
from functools import partial

from toolcell_jail import layout
from toolcell_jail.warden import allowed_paths, kernel
from toolcell_jail.warden.allowed_paths import IN_GIVEN, IN_LIBRARIES, IN_SCRATCH
from toolcell_jail.warden.errors import Violation
from toolcell_jail.warden.rules.base import CallState, Fetch, Rule, Verdict
from toolcell_jail.warden.syscall import StoppedSyscall

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
EXCLUSIVE = os.O_CREAT | os.O_EXCL
RENAME_EXCHANGE = 2
WHERE_TO_WRITE = "Write to the working directory or beside an input, and the file is returned."

# Which arguments name a file: its starting descriptor, and its path. Either may be absent.
Place = tuple[int | None, int | None]
PATH: Place = (None, 0)
AT: Place = (0, 1)
FD: Place = (0, None)


def _locate(attempt: StoppedSyscall, place: Place, follow: bool) -> str:
    start = kernel.AT_FDCWD if place[0] is None else attempt.integer(place[0])
    address = 0 if place[1] is None else attempt.arguments[place[1]]
    return attempt.resolve(attempt.text(address) if address else "", start, follow)


def _deny(action: str, target: str, call: CallState) -> int:
    process = re.match(r"/proc/(\d+)", target)
    if process and int(process[1]) in call.processes.started:
        target = "/proc/self" + target[process.end() :]
    if call.probes.is_harmless(action, target):
        return -errno.ENOENT if action == "read" else -errno.EACCES
    if action == "read":
        raise Violation("folder_escape", "read", target)
    raise Violation("folder_escape", "change", target, WHERE_TO_WRITE)


def _may_change(target: str) -> bool:
    """Rewriting the tool's own code is reported, although it would change only a copy."""
    is_code = target.startswith(f"{layout.TOOL}/") and target.endswith(".py")
    return f"{target}/".startswith(IN_SCRATCH) and not is_code


def _after_fetching(paths: list[str]) -> Verdict:
    return Fetch(paths) if paths else None


def _open(place: Place, flags_at: int | None, attempt: StoppedSyscall, call: CallState) -> Verdict:
    flags = (
        os.O_WRONLY | os.O_CREAT | os.O_TRUNC if flags_at is None else attempt.arguments[flags_at]
    )
    return _judge_open(place, flags, attempt, call)


def _judge_open(place: Place, flags: int, attempt: StoppedSyscall, call: CallState) -> Verdict:
    writing = flags & WRITING
    path = attempt.text(attempt.arguments[place[1] or 0])
    if not writing and path.startswith(IN_LIBRARIES) and "/.." not in path:
        return None  # most opens are imports
    start = kernel.AT_FDCWD if place[0] is None else attempt.integer(place[0])
    target = attempt.resolve(path, start, follow=path.endswith("/") or not flags & os.O_NOFOLLOW)
    if target == allowed_paths.NULL or _is_own_pipe(target, attempt):
        call.wrote |= bool(writing)  # in case another thread changes the path
        return None
    if writing:
        if not _may_change(target):
            return _deny("write", target, call)
        call.wrote = True
        if flags & EXCLUSIVE == EXCLUSIVE:  # which fails if the file is there
            return None
        empties = flags & (os.O_TRUNC | os.O_PATH | os.O_DIRECTORY) == os.O_TRUNC
        return _after_fetching(call.files.will_change(target, empties))
    if f"{target}/".startswith(IN_SCRATCH + IN_LIBRARIES) or target in allowed_paths.SYSTEM_FILES:
        return _after_fetching(call.files.will_read(target))
    # Python's own `open` always sets O_CLOEXEC, and C's `fopen` does not.
    if not flags & os.O_CLOEXEC and call.probes.is_harmless("fopen", target):
        return -errno.ENOENT
    denial = _deny("read", target, call)
    # A library that has just seen the file there does not expect its open to fail.
    if attempt.name == "openat" and os.path.isfile(target):
        kernel.open_stand_in(attempt.tid, target)
        return None
    return denial


def _is_own_pipe(target: str, attempt: StoppedSyscall) -> bool:
    return os.path.dirname(target) == f"/proc/{attempt.tid}/fd"  # a file resolves further


def _openat2(attempt: StoppedSyscall, call: CallState) -> Verdict:
    (flags,) = struct.unpack("Q", attempt.read(attempt.arguments[2], 8))
    # It does not run, so it empties no file.
    _judge_open(AT, flags & ~os.O_TRUNC | (os.O_WRONLY if flags & os.O_TRUNC else 0), attempt, call)
    return -errno.ENOSYS  # its flags are in memory, where they can change; callers fall back


def _change(place: Place, attempt: StoppedSyscall, call: CallState) -> Verdict:
    target = _locate(attempt, place, follow=attempt.name == "truncate")
    if not _may_change(target):
        if attempt.name.startswith("mkdir") and os.path.isdir(target):
            return -errno.EEXIST  # `makedirs(..., exist_ok=True)` asks this of any parent
        return _deny("write", target, call)
    call.wrote = True
    return _after_fetching(call.files.will_change(target)) if attempt.name == "truncate" else None


def _rename(old: Place, new: Place, attempt: StoppedSyscall, call: CallState) -> Verdict:
    return _judge_new_name(
        _locate(attempt, old, False), _locate(attempt, new, False), attempt, call
    )


def _link(old: Place, new: Place, attempt: StoppedSyscall, call: CallState) -> Verdict:
    follow = attempt.name == "linkat" and bool(attempt.arguments[4] & kernel.AT_SYMLINK_FOLLOW)
    original = _locate(attempt, old, follow)
    if original.startswith(IN_LIBRARIES + IN_GIVEN) and not _may_change(original):
        return -errno.EXDEV  # as the kernel would say; callers fall back to copying
    return _judge_new_name(original, _locate(attempt, new, False), attempt, call)


def _judge_new_name(old: str, new: str, attempt: StoppedSyscall, call: CallState) -> Verdict:
    for target in (old, new):
        if not _may_change(target):
            return _deny("write", target, call)
    call.wrote = True
    same_mount = any(old.startswith(top) and new.startswith(top) for top in IN_SCRATCH)
    is_rename = attempt.name.startswith("rename")
    if is_rename and not same_mount and _is_written_elsewhere(old, attempt.tid, call):
        return -errno.EBUSY  # `renaming` must not copy it
    if not (same_mount and old.startswith(IN_GIVEN)):  # the kernel moves nothing between mounts
        return _after_fetching(call.files.behind_links(old))
    # Under another name, a placeholder would not be known for one.
    unread = call.files.will_move(old)
    if attempt.name == "renameat2" and attempt.arguments[4] & RENAME_EXCHANGE:
        unread += call.files.will_move(new)
    return _after_fetching(unread)


def _is_written_elsewhere(path: str, tid: int, call: CallState) -> bool:
    """Whether a mapping, or another process, can write to a file at or beneath the path."""
    in_use = []
    for other in call.processes.living:
        with contextlib.suppress(OSError):  # it has ended
            with open(f"/proc/{other}/maps", "rb") as maps:
                rows = (line.rstrip(b"\n").split(maxsplit=5) for line in maps)
                in_use += [os.fsdecode(row[-1]) for row in rows if row[1] == b"rw-s"]
            if not os.path.exists(f"/proc/{tid}/task/{other}"):
                links = (entry.path for entry in os.scandir(f"/proc/{other}/fd"))
                in_use += [os.readlink(fd) for fd in links if os.lstat(fd).st_mode & stat.S_IWUSR]
    return any(f"{each}/".startswith(f"{path}/") for each in in_use)


def _lock(attempt: StoppedSyscall, call: CallState) -> Verdict:
    """All cells share the library files and devices, so a lock on one only seems to be taken."""
    device = os.stat(attempt.descriptor(attempt.integer(0))).st_dev
    own = any(os.stat(folder).st_dev == device for folder in layout.SCRATCH)
    return None if own else 0


Change = Callable[[StoppedSyscall, int], None]


def _metadata(
    change: Change, place: Place, flags_at: int | None, attempt: StoppedSyscall, call: CallState
) -> Verdict:
    flags = 0 if flags_at is None else attempt.arguments[flags_at]
    follow = not (flags & kernel.AT_SYMLINK_NOFOLLOW or attempt.name.startswith("l"))
    target = _locate(attempt, place, follow)
    if _is_own_pipe(target, attempt):
        return -errno.EPERM
    if not _may_change(target):
        return _deny("write", target, call)
    if place[0] is not None and not (place[1] and attempt.arguments[place[1]]):
        fd = os.open(attempt.descriptor(attempt.integer(place[0])), os.O_PATH)
    else:
        fd = os.open(target, os.O_PATH | os.O_NOFOLLOW)
    try:
        opened = os.readlink(f"/proc/self/fd/{fd}")  # judged again, by what it really is
        if opened in layout.SCRATCH:
            return 0  # these outlive the call, so stay as they are; `copytree` sets their times
        if not opened.startswith(IN_SCRATCH):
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
    **dict.fromkeys(("mkdir", "rmdir", "unlink", "mknod", "truncate"), partial(_change, PATH)),
    **dict.fromkeys(("mkdirat", "unlinkat", "mknodat"), partial(_change, AT)),
    "rename": partial(_rename, PATH, (None, 1)),
    **dict.fromkeys(("renameat", "renameat2"), partial(_rename, AT, (2, 3))),
    "symlink": partial(_change, (None, 1)),
    "symlinkat": partial(_change, (1, 2)),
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
