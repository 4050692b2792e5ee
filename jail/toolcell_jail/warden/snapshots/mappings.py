"""The memory map of a process that is to be a snapshot, and what it must not hold."""

import os
import re

from toolcell_jail import layout
from toolcell_jail.warden.snapshots.stopped import Unfit

MAX_TEXT = 4 << 20  # about 5,000 mappings; SciPy and pandas together have 1,200
_MAPPING = re.compile(
    rb"^(\w+)-(\w+) .(.).(.) \w+ (\w+):(\w+) (\d+) *(.*)\n(?:[A-Z].*\n)*?VmFlags:(.*)", re.MULTILINE
)


class Mappings:
    """Raises Unfit if copies would share memory that one of them could change."""

    def __init__(self, pid: int) -> None:
        with open(f"/proc/{pid}/smaps", "rb") as smaps:
            text = smaps.read(MAX_TEXT + 1)
        if len(text) > MAX_TEXT:
            raise Unfit("it has too many mappings")
        self.writable: list[tuple[int, int]] = []
        self.wiped: list[range] = []  # a copy finds zeros there, whatever the snapshot holds
        scratch = {os.stat(folder).st_dev for folder in layout.SCRATCH}
        rows = _MAPPING.findall(text)
        if len(rows) != text.count(b"\nVmFlags:"):
            raise Unfit("its mappings cannot be read")
        for first, last, writable, sharing, major, minor, inode, _, flags in rows:
            start, end, flags = int(first, 16), int(last, 16), flags.split()
            if inode != b"0" and os.makedev(int(major, 16), int(minor, 16)) in scratch:
                raise Unfit("it has mapped a file of the scratch space")
            # "mw" is for may write: without it, not even `mprotect` can make a mapping writable.
            if sharing != b"p" and b"mw" in flags:
                raise Unfit("it has a shared mapping")
            if b"mt" in flags:  # arm64's, which no write to the page puts back
                raise Unfit("it has memory with tags")
            if b"wf" in flags:
                self.wiped.append(range(start, end))
            if writable == b"w":
                joins = self.writable and self.writable[-1][1] == start
                self.writable.append((self.writable.pop()[0] if joins else start, end))
