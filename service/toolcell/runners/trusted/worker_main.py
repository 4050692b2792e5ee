"""The program that a worker process runs: `worker CHANNEL_FD WORKING_DIR ENVIRONMENT HIDDEN...`.

Keeping it out of the data folder guards against a tool's mistakes, such as opening a path that an
agent chose. It is no jail: a trusted tool has the rest of the host.
"""

import contextlib
import ctypes
import importlib
import os
import sys
from pathlib import Path
from typing import TextIO

from toolcell_jail import guest, landlock, protocol, start_method
from toolcell_jail.guest import library_defaults
from toolcell_jail.guest.ending.leftovers import Leftovers

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 19


def main(channel_fd: int, working_dir: str, environment: str, hidden: list[Path]) -> None:
    if sys.platform == "linux":
        environment = _keep_out_of(hidden, Path(working_dir).parent, environment)
    if environment:
        sys.path.insert(0, environment)
    sys.argv[:] = ["tool"]
    start_method.default_to_fork()
    library_defaults.install()
    importlib.import_module("toolcell_jail.guest.compiling")  # now, not on a tool's clock

    # No child may hold the channel: its closing is how the service learns of a crash.
    os.set_inheritable(channel_fd, False)
    null = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(null, channel_fd, inheritable=False))

    channel, tool_cache = protocol.Channel(channel_fd), guest.LoadedToolCache()
    leftovers = Leftovers(working_dir)
    streams: dict[int, TextIO] = {}
    channel.send(protocol.READY, {})
    with contextlib.suppress(EOFError):
        while True:
            kind, head, body = channel.receive()
            if kind == protocol.JOB:  # and not a late answer to the last job's request
                os.chdir(working_dir)
                _restore_streams(streams)
                start_method.default_to_fork()  # the last tool may have set it
                guest.run(head, body, channel, tool_cache, leftovers.settle)


def _restore_streams(streams: dict[int, TextIO]) -> None:
    """The last tool may have closed or replaced them."""
    for fd, name in ((1, "stdout"), (2, "stderr")):
        if fd not in streams or streams[fd].closed:
            streams[fd] = os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)
        setattr(sys, name, streams[fd])


def _keep_out_of(hidden: list[Path], home: Path, environment: str) -> str:
    """Returns where the environment, which is in the data folder, can now be read."""
    libc = ctypes.CDLL(None)
    own_mounts = _enter_own_mounts(libc)
    if own_mounts and environment:
        environment = _mount_read_only(libc, environment, home / "environment")
    covered = own_mounts and all(_mount_over(libc, path) for path in hidden)
    if not landlock.abi():
        return environment
    if covered:
        # Even a ruleset that allows all stops unmounting, and looking in through /proc/PID/root.
        landlock.restrict({"/": landlock.EVERYTHING})
        return environment
    # Landlock can only allow, so allow all that is beside the way to the data folder. The folders
    # on that way then take no new files, and the temporary folder may be one of them.
    parents = {parent for path in hidden for parent in path.parents}
    way = parents.union(hidden)
    beside = (path for parent in parents for path in _entries(parent) if path not in way)
    rights = {str(path): landlock.EVERYTHING for path in beside if not path.is_symlink()}
    if environment:
        rights[environment] = landlock.READ
    landlock.restrict({**rights, "/": landlock.READ_DIR, str(home): landlock.EVERYTHING})
    os.environ["TMPDIR"] = str(home)
    return environment


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _enter_own_mounts(libc: ctypes.CDLL) -> bool:
    """Make later mounts hold for this process alone, where the host allows it."""
    user, group = os.getuid(), os.getgid()
    if user and not _can_map_user(libc, user, group):
        return False
    if user:
        _enter_user_namespace(libc, user, group)
    elif libc.unshare(_CLONE_NEWNS):
        return False
    return not libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)


def _mount_read_only(libc: ctypes.CDLL, source: str, target: Path) -> str:
    """Its files are shared with other environments, so a tool must not change them by mistake."""
    target.mkdir()
    # In a user namespace, the kernel refuses a remount that drops one of these.
    kept = os.statvfs(source).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    for flags in (_MS_BIND, _MS_BIND | _MS_REMOUNT | _MS_RDONLY | kept):
        if libc.mount(os.fsencode(source), bytes(target), None, ctypes.c_ulong(flags), None):
            raise OSError(f"{source} cannot be mounted")
    return str(target)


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
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3], [Path(each) for each in sys.argv[4:]])
