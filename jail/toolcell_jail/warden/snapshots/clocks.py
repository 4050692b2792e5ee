"""Seeing a process read the clock, which it does through the vDSO and with no syscall."""

import ctypes
import os
import struct

from toolcell_jail.warden import kernel, seccomp
from toolcell_jail.warden.snapshots.stopped import Unfit

_X86 = os.uname().machine == "x86_64"
_NAMES = ("clock_gettime", "gettimeofday", "time") if _X86 else ("clock_gettime", "gettimeofday")


def use_syscalls(pid: int) -> dict[int, bytes]:
    """Overwrite the clock functions in the process's own vDSO. Returns the code that was there."""
    try:
        vdso = ctypes.CDLL("linux-vdso.so.1", os.RTLD_NOLOAD)
        functions = {name: vdso[("__vdso_" if _X86 else "__kernel_") + name] for name in _NAMES}
    except (OSError, AttributeError) as error:
        raise Unfit("this kernel's clocks cannot be watched") from error
    original = {}
    for name, function in functions.items():
        address = ctypes.cast(function, ctypes.c_void_p).value or 0  # the same in the whole cell
        code = _calling(seccomp.syscall_number(name))
        whole_words = ctypes.string_at(address, len(code) + -len(code) % 8)
        original[address] = whole_words
        kernel.write_code(pid, address, code + whole_words[len(code) :])
    return original


def restore(pid: int, original: dict[int, bytes]) -> None:
    for address, code in original.items():
        kernel.write_code(pid, address, code)


def _calling(number: int) -> bytes:
    """Machine code that makes a syscall with the function's arguments, and returns."""
    if _X86:  # mov eax, number; syscall; ret
        return b"\xb8" + struct.pack("<I", number) + b"\x0f\x05\xc3"
    # bti c; mov x8, number; svc 0; ret. In a guarded vDSO, a call must land on `bti`.
    return struct.pack("<4I", 0xD503245F, 0xD2800008 | number << 5, 0xD4000001, 0xD65F03C0)
