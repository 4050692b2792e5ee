"""Landlock: the kernel's own check of which files a process and its descendants may use."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Mapping

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
MAKE_CHAR, MAKE_BLOCK, REFER, TRUNCATE = 1 << 6, 1 << 11, 1 << 13, 1 << 14
IOCTL_DEV, RESOLVE_UNIX = 1 << 15, 1 << 16

EVERYTHING = (1 << 17) - 1
READ = READ_FILE | READ_DIR
READ_WRITE = EVERYTHING & ~(EXECUTE | MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV)

_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_FIRST_ABI = {REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_TCP_BIND_AND_CONNECT, _TCP_ABI = 0b11, 4
_SCOPE_SOCKETS_AND_SIGNALS, _SCOPE_ABI = 0b11, 6

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def abi() -> int:
    """The kernel's Landlock version, or 0 where there is none."""
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def is_switched_off() -> bool:
    """Whether the kernel was built with Landlock, and booted without it."""
    return not abi() and ctypes.get_errno() == errno.EOPNOTSUPP


def restrict(rights: Mapping[str, int], *, isolate: bool = False) -> None:
    """From now on, allow this thread only `rights` beneath each path. Missing paths are skipped.

    With `isolate`, also deny TCP, and signals and abstract sockets that reach outside.
    """
    version = abi()
    handled = EVERYTHING - sum(right for right, first in _FIRST_ABI.items() if version < first)
    network = _TCP_BIND_AND_CONNECT if isolate and version >= _TCP_ABI else 0
    scope = _SCOPE_SOCKETS_AND_SIGNALS if isolate and version >= _SCOPE_ABI else 0
    attributes = struct.pack("QQQ", handled, network, scope)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, allowed in rights.items():
            if os.path.exists(path):
                _allow(ruleset, path, allowed & handled)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, allowed: int) -> None:
    fd = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            allowed &= _FILE_RIGHTS
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
    finally:
        os.close(fd)


def _call(function: str, *arguments: int | bytes) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Landlock: {os.strerror(code)}")
    return result
