"""The few kernel calls that the standard library lacks, for x86-64 and arm64."""

import contextlib
import ctypes
import errno
import os
import signal
import struct

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_SECCOMP = 1, 2, 3, 7
WAIT_ALL = 0x40000000  # __WALL: threads too
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = -100, 0x100, 0x400

_CONT, _GETEVENTMSG, _GETREGSET, _SETREGSET = 7, 0x4201, 0x4204, 0x4205
_SEIZE, _GET_SYSCALL_INFO = 0x4206, 0x420E
_EXITKILL = 1 << 20
_OPTIONS = _EXITKILL | sum(1 << e for e in (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_SECCOMP))
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404
_PR_SET_DUMPABLE = 4
_AT_SECCOMP_STOP = b"\3"

# Positions in the general registers.
_X86 = os.uname().machine == "x86_64"
_REGISTERS = 27 if _X86 else 34
_RESULT, _SECOND_ARGUMENT = (10, 13) if _X86 else (0, 1)
_X86_SYSCALL_NUMBER = 15
_TKILL = 200 if _X86 else 130

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p
_libc.ptrace.restype = ctypes.c_long

_SYSCALL_INFO = struct.Struct("=4xI8xQq6Q")
# Made before the zygote is forked, so it has the same address in every process of the cell.
_NULL_PATH = ctypes.create_string_buffer(b"/dev/null")
_syscall_info = ctypes.create_string_buffer(_SYSCALL_INFO.size)


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def seize(pid: int) -> None:
    """Trace a process and all that it starts. They die if the tracer does."""
    _checked(_libc.ptrace(_SEIZE, pid, 0, _OPTIONS))


def resume(tid: int, deliver: int = 0) -> None:
    _libc.ptrace(_CONT, tid, 0, deliver)  # fails only if the thread was killed meanwhile


def interrupt(tid: int, number: int) -> None:
    """Send a signal to one thread. If it waits at a syscall, that fails and does not run."""
    _checked(_libc.syscall(_TKILL, tid, number))
    with contextlib.suppress(ProcessLookupError):  # it is not stopped
        stopped_syscall(tid)
        if _syscall_info[0] == _AT_SECCOMP_STOP:
            skip_syscall(tid, -errno.EPERM)
            resume(tid)


def new_thread(tid: int) -> int:
    """The id of the process or thread that a stopped one has just started."""
    message = ctypes.c_ulong()
    _checked(_libc.ptrace(_GETEVENTMSG, tid, 0, ctypes.byref(message)))
    return message.value


def stopped_syscall(tid: int) -> tuple[int, ...]:
    """The architecture, stack pointer, number and six arguments of a syscall that was stopped."""
    _checked(_libc.ptrace(_GET_SYSCALL_INFO, tid, _SYSCALL_INFO.size, _syscall_info))
    return _SYSCALL_INFO.unpack_from(_syscall_info)


def skip_syscall(tid: int, result: int) -> None:
    """Make a stopped syscall return `result` without running."""
    if _X86:
        _set_registers(tid, {_X86_SYSCALL_NUMBER: -1, _RESULT: result})
    else:
        _transfer(_SETREGSET, tid, _NT_ARM_SYSTEM_CALL, (ctypes.c_int * 1)(-1))
        _set_registers(tid, {_RESULT: result})


def set_second_argument(tid: int, value: int) -> None:
    _set_registers(tid, {_SECOND_ARGUMENT: value})


def open_null_instead(tid: int) -> None:
    """Turn a stopped `openat` to /dev/null."""
    set_second_argument(tid, ctypes.addressof(_NULL_PATH))


def _set_registers(tid: int, values: dict[int, int]) -> None:
    registers = (ctypes.c_long * _REGISTERS)()
    _transfer(_GETREGSET, tid, _NT_PRSTATUS, registers)
    for position, value in values.items():
        registers[position] = value
    _transfer(_SETREGSET, tid, _NT_PRSTATUS, registers)


def _transfer(
    request: int,
    tid: int,
    which: int,
    data: "ctypes.Array[ctypes.c_long] | ctypes.Array[ctypes.c_int]",
) -> None:
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(data), ctypes.sizeof(data))
    _checked(_libc.ptrace(request, tid, which, vector))


def child_events() -> int:
    """A descriptor that is readable when a child or a traced thread has something to report."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    mask = struct.pack("Q120x", 1 << signal.SIGCHLD - 1)
    return _checked(_libc.signalfd(-1, mask, os.O_NONBLOCK))


def set_traceable(traceable: bool) -> None:
    _checked(_libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (traceable, 0, 0, 0))))


def set_times(fd: int, times: bytes | None) -> None:
    """`utimensat` on a descriptor that was opened with O_PATH."""
    _checked(_libc.utimensat(AT_FDCWD, b"/proc/self/fd/%d" % fd, times, 0))
