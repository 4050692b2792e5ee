"""How a fork tells the warden where it has got to: a syscall that stops it, and does nothing.

A tool can make a mark too, and so change only when its own process is held or rewound.
"""

import contextlib
import ctypes
from collections.abc import Iterator

from toolcell_jail.warden import kernel, seccomp

LOADING = 1  # the tool's top-level code runs next
LOADED = 2
READY = 3  # its next `clone` is the one to hold it at
DONE = 4  # it has answered, and may be rewound

_OPTION = 0x746F6F6C  # of `prctl`, which has no such option
_PRCTL = seccomp.syscall_number("prctl")
_prctl = ctypes.PyDLL(None).prctl


def make(mark: int) -> None:
    _prctl(_OPTION, mark)


@contextlib.contextmanager
def watched() -> Iterator[None]:
    make(LOADING)
    try:
        yield
    finally:
        make(LOADED)


def read(tid: int) -> int:
    """The mark at which a thread is stopped, or 0."""
    try:
        architecture, _, number, option, mark, *_ = kernel.stopped_syscall(tid)
    except OSError:  # it was killed
        return 0
    is_mark = (architecture, number, option) == (seccomp.NATIVE_ARCHITECTURE, _PRCTL, _OPTION)
    return mark if is_mark and mark <= DONE else 0
