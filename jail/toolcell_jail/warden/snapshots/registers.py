"""A stopped process's registers, for x86-64 and arm64."""

import ctypes
import os

from toolcell_jail.warden import kernel

_X86 = os.uname().machine == "x86_64"
# Positions in the general registers.
_NUMBER, _COUNTER = (10, 16) if _X86 else (8, 32)
_ARGUMENTS = (14, 13, 12, 7, 9, 8) if _X86 else (0, 1, 2, 3, 4, 5)
SYSCALL_INSTRUCTION = b"\x0f\x05" if _X86 else b"\x01\x00\x00\xd4"

_GENERAL = 1
# Besides those, all that code can change with no syscall. A processor has only some of them.
# x86-64: floating point, XSAVE (all vector state), the shadow stack.
# arm64: SVE, floating point, thread pointers, SME's table (before its matrix, which writing it
# turns on), SME's matrix, FPMR, permission overlays, the GCS.
_OTHER_SETS = (2, 0x202, 0x204) if _X86 else (0x405, 2, 0x401, 0x40D, 0x40C, 0x40E, 0x40F, 0x410)
_LARGEST_SET = 80 << 10


class RegisterSet:
    """One of the kernel's sets, as opaque bytes."""

    def __init__(self, pid: int, which: int, size: int = _LARGEST_SET) -> None:
        self._which = which
        room = ctypes.create_string_buffer(size)
        kernel.get_registers(pid, which, filled := kernel.vector_of(room, size))
        size, kind = filled[1], ctypes.c_ulong * -(-filled[1] // 8)
        self.words, self._found = kind.from_buffer_copy(room), kind()
        self._vector = kernel.vector_of(self.words, size)
        self._found_vector = kernel.vector_of(self._found, size)

    def put(self, pid: int) -> None:
        kernel.set_registers(pid, self._which, self._vector)

    def is_in(self, pid: int) -> bool:
        """The kernel ignores some bits of a `put` that code can change, such as x86's ID flag."""
        kernel.get_registers(pid, self._which, self._found_vector)
        return bytes(self._found) == bytes(self.words)


class General(RegisterSet):
    def __init__(self, pid: int) -> None:
        super().__init__(pid, _GENERAL, 512)
        if _X86:
            self.words[kernel.X86_SYSCALL_NUMBER] = -1  # so that the kernel restarts none

    @property
    def instruction(self) -> int:
        """The address of the syscall instruction at which the process is stopped."""
        return int(self.words[_COUNTER]) - len(SYSCALL_INSTRUCTION)

    def put_syscall(self, pid: int, number: int, arguments: tuple[int, ...]) -> None:
        """Once it is resumed, the process runs that instruction again, with these arguments."""
        saved = bytes(self.words)
        self.words[_COUNTER], self.words[_NUMBER] = self.instruction, number
        for position, value in zip(_ARGUMENTS, arguments, strict=False):
            self.words[position] = value
        self.put(pid)
        ctypes.memmove(self.words, saved, len(saved))


def other_sets(pid: int) -> list[RegisterSet]:
    found = {}
    for which in _OTHER_SETS:
        try:
            found[which] = RegisterSet(pid, which)
        except ProcessLookupError:
            raise
        except OSError:  # this processor or kernel has no such set
            continue
    if _X86 and 0x202 in found:
        del found[2]  # which is part of it
    return list(found.values())
