"""The program that a worker process runs: `worker CHANNEL_FD WORKING_DIR HIDDEN_PATH...`.

Keeping it out of the data folder guards against a tool's mistakes, such as opening a path that an
agent chose. It is no jail: a trusted tool has the rest of the host.
"""

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import sys
from pathlib import Path
from typing import TextIO

from toolcell_jail import guest, landlock, protocol

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 1 << 12, 1 << 14, 1 << 19


def main(channel_fd: int, working_dir: str, hidden: list[Path]) -> None:
    if sys.platform == "linux":
        _keep_out_of(hidden, Path(working_dir).parent)
    sys.argv[:] = ["tool"]
    multiprocessing.set_start_method("fork")  # a new interpreter could not import the tool
    importlib.import_module("toolcell_jail.guest.compiling")  # now, not on a tool's clock

    # No child may hold the channel: its closing is how the service learns of a crash.
    os.set_inheritable(channel_fd, False)
    null = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(null, channel_fd, inheritable=False))

    channel, tool_cache = protocol.Channel(channel_fd), guest.LoadedToolCache()
    streams: dict[int, TextIO] = {}
    channel.send(protocol.READY, {})
    with contextlib.suppress(EOFError):
        while True:
            kind, head, body = channel.receive()
            if kind == protocol.JOB:  # and not a late answer to the last job's request
                os.chdir(working_dir)
                _restore_streams(streams)
                guest.run(head, body, channel, tool_cache)


def _restore_streams(streams: dict[int, TextIO]) -> None:
    """The last tool may have closed or replaced them."""
    for fd, name in ((1, "stdout"), (2, "stderr")):
        if fd not in streams or streams[fd].closed:
            streams[fd] = os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)
        setattr(sys, name, streams[fd])


def _keep_out_of(hidden: list[Path], home: Path) -> None:
    covered = _cover(hidden)
    if not landlock.abi():
        return
    if covered:
        # Even a ruleset that allows all stops unmounting, and looking in through /proc/PID/root.
        landlock.restrict({"/": landlock.EVERYTHING})
        return
    # Landlock can only allow, so allow all that is beside the way to the data folder. The folders
    # on that way then take no new files, and the temporary folder may be one of them.
    parents = {parent for path in hidden for parent in path.parents}
    way = parents.union(hidden)
    beside = (path for parent in parents for path in _entries(parent) if path not in way)
    rights = {str(path): landlock.EVERYTHING for path in beside if not path.is_symlink()}
    landlock.restrict({**rights, "/": landlock.READ_DIR, str(home): landlock.EVERYTHING})
    os.environ["TMPDIR"] = str(home)


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _cover(paths: list[Path]) -> bool:
    """Mount something empty over each path, for this process alone, where the host allows it."""
    libc = ctypes.CDLL(None)
    user, group = os.getuid(), os.getgid()
    if user and not _can_map_user(libc, user, group):
        return False
    if user:
        _enter_user_namespace(libc, user, group)
    elif libc.unshare(_CLONE_NEWNS):
        return False
    if libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None):
        return False
    return all(_mount_over(libc, path) for path in paths)


def _mount_over(libc: ctypes.CDLL, path: Path) -> bool:
    if path.is_dir():
        return not libc.mount(
            b"tmpfs", bytes(path), b"tmpfs", ctypes.c_ulong(_MS_RDONLY), b"mode=0"
        )
    return not libc.mount(os.devnull.encode(), bytes(path), None, ctypes.c_ulong(_MS_BIND), None)


def _can_map_user(libc: ctypes.CDLL, user: int, group: int) -> bool:
    # Tried in a child: some hosts let a process enter a user namespace, then refuse it an identity.
    if not (child := os.fork()):
        try:
            _enter_user_namespace(libc, user, group)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _enter_user_namespace(libc: ctypes.CDLL, user: int, group: int) -> None:
    if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS):
        raise PermissionError("user namespaces are not allowed")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], [Path(each) for each in sys.argv[3:]])
