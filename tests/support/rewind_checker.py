"""Runs inside a warden, and compares each rewound copy with what it was at its birth.

It shares no logic with the rewinding: it reads every mapping and asks for every register set. Each
comparison is a line on the warden's stderr.
"""

import ctypes
import os
import sys

from toolcell_jail.warden.snapshots import rewinding
from toolcell_jail.warden.snapshots.rewinding import Rewinder

GETREGSET, PAGE = 0x4204, os.sysconf("SC_PAGE_SIZE")
KERNEL_STATE = ("Umask", "FDSize", "Threads", "Sig", "ShdPnd", "Cpus_allowed", "Name", "NSpgid")
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_long, ctypes.c_void_p


def read(pid, name):
    with open(f"/proc/{pid}/{name}") as file:
        return file.read()


def state_of(pid):
    state = {name: read(pid, name) for name in ("maps", "limits")}
    state["status"] = [
        line
        for line in read(pid, "status").splitlines()
        if line.startswith(KERNEL_STATE) and not line.startswith("SigQ")  # which counts by user
    ]
    state["cwd"] = os.readlink(f"/proc/{pid}/cwd")
    state["descriptors"] = {fd: read(pid, f"fdinfo/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")}
    state["files"] = [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in state["descriptors"]]
    state["mode of its logs"] = os.stat(f"/proc/{pid}/fd/1").st_mode
    room = ctypes.create_string_buffer(1 << 17)
    for which in (*range(1, 8), *range(0x200, 0x210), *range(0x400, 0x420)):
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(room), len(room))
        if ptrace(GETREGSET, pid, which, vector) == 0:
            state[f"register set {which:#x}"] = room[: vector[1]]
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    for line in state["maps"].splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        is_gap = " ---p " in line and "/" in line  # on arm64, one may reach past its library's end
        if not is_gap and "[vvar" not in line and "[vsyscall]" not in line:  # the kernel's own
            state[line] = os.pread(memory, end - start, start)
            assert len(state[line]) == end - start
    os.close(memory)
    return state


def check():
    rewinding.PATIENCE = 10  # so that a busy machine costs no rewind
    make, rewind = Rewinder.__init__, Rewinder.rewind

    def make_and_note(self, copy, *more):
        make(self, copy, *more)
        self.pid, self.at_birth = copy.pid, state_of(copy.pid)

    def rewind_and_compare(self, room):
        changed = differences(self.at_birth, state_of(self.pid))
        rewind(self, room)
        left = differences(self.at_birth, state_of(self.pid))
        kind = "with files" if self.with_files else "stateless"
        print(f"rewound {kind}: {len(changed)} changed, left {left}", file=sys.stderr, flush=True)

    Rewinder.__init__, Rewinder.rewind = make_and_note, rewind_and_compare


def differences(before, after):
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
