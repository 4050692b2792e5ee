"""The few kernel calls that the standard library lacks, for x86-64 and arm64."""

import ctypes
import errno
import os
import signal
import struct
from typing import Any

from toolcell_jail import layout

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_SECCOMP = 1, 2, 3, 7
SYSCALL_STOP = signal.SIGTRAP | 0x80  # a thread that is stepped enters or leaves a syscall
WAIT_ALL = 0x40000000  # __WALL: threads too
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = -100, 0x100, 0x400

_POKETEXT, _CONT, _SYSCALL, _GETEVENTMSG, _GETREGSET, _SETREGSET = 4, 7, 24, 0x4201, 0x4204, 0x4205
_SEIZE, _GETSIGMASK, _SETSIGMASK, _GET_SYSCALL_INFO = 0x4206, 0x420A, 0x420B, 0x420E
_TRACESYSGOOD, _EXITKILL = 1, 1 << 20
_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_SECCOMP)
_OPTIONS = _TRACESYSGOOD | _EXITKILL | sum(1 << event for event in _EVENTS)
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404
_PR_SET_DUMPABLE, _PR_SET_MEMORY_MERGE = 4, 67
_AT_NO_SYSCALL, _AT_SYSCALL_EXIT, _AT_SECCOMP_STOP = b"\0", b"\2", b"\3"

# Positions in the general registers.
_X86 = os.uname().machine == "x86_64"
_REGISTERS = 27 if _X86 else 34
_RESULT, _SECOND_ARGUMENT = (10, 13) if _X86 else (0, 1)
X86_SYSCALL_NUMBER = 15
_TKILL = 200 if _X86 else 130

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p
_libc.ptrace.restype = ctypes.c_long

_SYSCALL_INFO = struct.Struct("=4xI8xQq6Q")
# Made before the zygote is forked, so they have the same address in every process of the cell.
_NULL_PATH = ctypes.create_string_buffer(b"/dev/null")
_STAND_INS = {"/proc/cpuinfo": ctypes.create_string_buffer(layout.CPU_INFO.encode())}
_syscall_info = ctypes.create_string_buffer(_SYSCALL_INFO.size + 8)

stepped: set[int] = set()  # threads that stop at every syscall when they are resumed


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def seize(pid: int) -> None:
    """Trace a process and all that it starts. They die if the tracer does."""
    _checked(_libc.ptrace(_SEIZE, pid, 0, _OPTIONS))


def resume(tid: int, deliver: int = 0) -> bool:
    """False only if the thread was killed meanwhile."""
    return not _libc.ptrace(_SYSCALL if tid in stepped else _CONT, tid, 0, deliver)


def step(tid: int) -> None:
    """Resume a thread until it next enters or leaves a syscall."""
    _checked(_libc.ptrace(_SYSCALL, tid, 0, 0))


def interrupt(tid: int, number: int) -> None:
    """Send a signal to one thread. If it waits at a syscall, that fails and does not run."""
    # One that has just forked may still be stopped, since its child can report first.
    was_held = _stop_of(tid) == _AT_NO_SYSCALL
    _checked(_libc.syscall(_TKILL, tid, number))
    if was_held:
        resume(tid)
    elif _stop_of(tid) == _AT_SECCOMP_STOP:
        skip_syscall(tid, -errno.EPERM)
        resume(tid)


def _stop_of(tid: int) -> object:
    try:
        stopped_syscall(tid)
    except ProcessLookupError:  # it is not stopped
        return None
    return _syscall_info[0]


def new_thread(tid: int) -> int:
    """The id of the process or thread that a stopped one has just started."""
    message = ctypes.c_ulong()
    _checked(_libc.ptrace(_GETEVENTMSG, tid, 0, ctypes.byref(message)))
    return message.value


def stopped_syscall(tid: int) -> tuple[int, ...]:
    """The architecture, stack pointer, number and six arguments of a syscall that was stopped."""
    _checked(_libc.ptrace(_GET_SYSCALL_INFO, tid, len(_syscall_info), _syscall_info))
    return _SYSCALL_INFO.unpack_from(_syscall_info)


def filter_data() -> int:
    """What the filter that stopped it says of the syscall last given by `stopped_syscall`."""
    return int(struct.unpack_from("I", _syscall_info, _SYSCALL_INFO.size)[0])


def syscall_result(tid: int) -> int | None:
    """None unless the thread is leaving a syscall."""
    result = stopped_syscall(tid)[2]
    return ctypes.c_long(result).value if _syscall_info[0] == _AT_SYSCALL_EXIT else None


def cancel_syscall(tid: int) -> None:
    """For a thread whose general registers are replaced next. On x86-64, those hold the number."""
    if not _X86:
        _transfer(_SETREGSET, tid, _NT_ARM_SYSTEM_CALL, (ctypes.c_int * 1)(-1))


def skip_syscall(tid: int, result: int) -> None:
    """Make a stopped syscall return `result` without running."""
    cancel_syscall(tid)
    _set_registers(tid, {X86_SYSCALL_NUMBER: -1, _RESULT: result} if _X86 else {_RESULT: result})


def set_second_argument(tid: int, value: int) -> None:
    _set_registers(tid, {_SECOND_ARGUMENT: value})


def open_stand_in(tid: int, path: str) -> None:
    """Turn a stopped `openat` of this path to a made-up file, or else to /dev/null."""
    set_second_argument(tid, ctypes.addressof(_STAND_INS.get(path, _NULL_PATH)))


def _set_registers(tid: int, values: dict[int, int]) -> None:
    registers = (ctypes.c_long * _REGISTERS)()
    _transfer(_GETREGSET, tid, _NT_PRSTATUS, registers)
    for position, value in values.items():
        registers[position] = value
    _transfer(_SETREGSET, tid, _NT_PRSTATUS, registers)


def _transfer(request: int, tid: int, which: int, data: "ctypes.Array[Any]") -> None:
    _checked(_libc.ptrace(request, tid, which, vector_of(data, ctypes.sizeof(data))))


def vector_of(data: "ctypes.Array[Any]", size: int) -> "ctypes.Array[ctypes.c_size_t]":
    """A struct iovec. It does not keep `data` alive."""
    return (ctypes.c_size_t * 2)(ctypes.addressof(data), size)


def get_registers(tid: int, which: int, vector: "ctypes.Array[ctypes.c_size_t]") -> None:
    """`vector` is an address and a size. The kernel lowers the size to that of the set."""
    _checked(_libc.ptrace(_GETREGSET, tid, which, vector))


def set_registers(tid: int, which: int, vector: "ctypes.Array[ctypes.c_size_t]") -> None:
    _checked(_libc.ptrace(_SETREGSET, tid, which, vector))


def signal_mask(tid: int) -> bytes:
    mask = ctypes.create_string_buffer(8)
    _checked(_libc.ptrace(_GETSIGMASK, tid, len(mask), mask))
    return mask.raw


def set_signal_mask(tid: int, mask: bytes) -> None:
    _checked(_libc.ptrace(_SETSIGMASK, tid, len(mask), mask))


def write_code(tid: int, address: int, code: bytes) -> None:
    """Write whole words to memory that is read-only. The process gets its own copy of the page."""
    for index, (word,) in enumerate(struct.iter_unpack("Q", code)):
        _checked(_libc.ptrace(_POKETEXT, tid, address + 8 * index, word))


class MemoryWrite:
    """Bytes for up to 1,024 stretches of another process's memory, each an address and a size."""

    def __init__(self, stretches: list[tuple[int, int]]) -> None:
        self._size = sum(size for _, size in stretches)
        self.data = ctypes.create_string_buffer(self._size)
        ours = vector_of(self.data, self._size)
        theirs = (ctypes.c_size_t * (2 * len(stretches)))(*(n for pair in stretches for n in pair))
        one, count, no_flags = map(ctypes.c_ulong, (1, len(stretches), 0))
        self._arguments = ours, one, theirs, count, no_flags

    def read(self, pid: int) -> None:
        self._check(_libc.process_vm_readv(pid, *self._arguments))

    def write(self, pid: int) -> None:
        self._check(_libc.process_vm_writev(pid, *self._arguments))

    def _check(self, done: int) -> None:
        if _checked(done) != self._size:
            raise OSError(errno.EFAULT, "a page is missing")


def child_events() -> int:
    """A descriptor that is readable when a child or a traced thread has something to report."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    mask = struct.pack("Q120x", 1 << signal.SIGCHLD - 1)
    return _checked(_libc.signalfd(-1, mask, os.O_NONBLOCK))


def set_traceable(traceable: bool) -> None:
    _checked(_libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (traceable, 0, 0, 0))))


def stop_merging_pages() -> None:
    """A host may have switched that on, and a page that a call wrote would then look shared."""
    _libc.prctl(_PR_SET_MEMORY_MERGE, *map(ctypes.c_ulong, (0, 0, 0, 0)))  # unknown before 6.4


def set_times(fd: int, times: bytes | None) -> None:
    """`utimensat` on a descriptor that was opened with O_PATH."""
    _checked(_libc.utimensat(AT_FDCWD, b"/proc/self/fd/%d" % fd, times, 0))
