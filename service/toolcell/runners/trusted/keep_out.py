"""Keeping an unjailed process out of the data folder, and of the service's environment.

This guards against mistakes, such as opening a path that an agent chose. It is no jail: the
process has the rest of the host.
"""

import ctypes
import os
from pathlib import Path

from toolcell_jail import landlock

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 19
_CAP_SYS_ADMIN, _CAP_PERFMON, _CAPABILITY_VERSION_3, _PR_CAPBSET_DROP = 21, 38, 0x20080522, 24


def keep_out_of(hidden: list[Path], home: Path, environment: str) -> str:
    """Returns where the environment, which is in the data folder, can now be read."""
    libc = ctypes.CDLL(None)
    own_mounts = _enter_own_mounts(libc)
    if own_mounts and environment:
        environment = _mount_read_only(libc, environment, home / "environment")
    covered = own_mounts and all(_mount_over(libc, path) for path in hidden)
    _drop_capabilities(libc)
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


def _drop_capabilities(libc: ctypes.CDLL) -> None:
    """With either, root could read the service's environment in /proc, Landlock or not."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    held = (ctypes.c_uint32 * 3 * 2)()  # effective, permitted and inheritable, 32 at a time
    if libc.capget(header, held):
        raise OSError("capabilities cannot be read")
    for capability in (_CAP_SYS_ADMIN, _CAP_PERFMON):
        # So that no program regains it. Only root may ask, and only root would regain it.
        libc.prctl(_PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0)))
        word, bit = divmod(capability, 32)
        held[word][:] = [each & ~(1 << bit) for each in held[word]]
    if libc.capset(header, held):
        raise OSError("capabilities cannot be dropped")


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
