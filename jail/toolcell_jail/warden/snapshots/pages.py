"""The pages that a copy has written, and writing back what they held at its birth."""

import ctypes
import os
import re
import resource

from toolcell_jail.warden import kernel, memory
from toolcell_jail.warden.snapshots.snapshot import Copy
from toolcell_jail.warden.snapshots.stopped import Unfit

PAGE = resource.getpagesize()
MAX_WRITTEN = 16 << 20  # beyond this, a new copy costs no more
MAX_SCANNED = 8 << 30
MAX_RUNS = 1024  # that one `process_vm_writev` takes

# By the top byte of a page's entry in /proc/PID/pagemap. A page that the copy has written is
# anonymous and mapped by it alone, or else swapped. All others it shares with the snapshot.
_SWAPPED, _OF_A_FILE, _EXCLUSIVE = 0x40, 0x20, 0x01
_IS_OWN = bytes(
    bool(top & _SWAPPED or top & (_OF_A_FILE | _EXCLUSIVE) == _EXCLUSIVE) for top in range(256)
)
_RUN = re.compile(b"\1+")
_FAULTS_AND_SIZE = (7, 9, 20)  # in /proc/PID/stat, counted from the field after the name


class Pages:
    """Make one before the copy first runs. It must be stopped for each method."""

    size: int  # what keeping the copy takes: its own pages, the warden's of them, and page tables

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._mappings = copy.snapshot.mappings
        if sum(end - start for start, end in self._mappings.writable) > MAX_SCANNED:
            raise Unfit("it has reserved too much memory")
        self._stat = os.open(f"/proc/{copy.pid}/stat", os.O_RDONLY)
        self._pagemap = -1
        self._written: set[int] = set()
        self._batches: list[kernel.MemoryWrite] = []
        try:
            self._pagemap = os.open(f"/proc/{copy.pid}/pagemap", os.O_RDONLY)
            self._faults, self._address_space = self._read_stat()
            # The kernel and the warden have written to a few pages already.
            own = self._scan()
            self._at_birth = {page: os.pread(copy.process.memory, PAGE, page) for page in own}
            self._plan(own)
            self._measure(own)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._stat)
        if self._pagemap >= 0:
            os.close(self._pagemap)

    def write_back(self, room: int) -> None:
        faults, address_space = self._read_stat()
        if address_space != self._address_space:
            raise Unfit("its stack has grown")
        # The first write to any page is a fault, and the page then stays the copy's own.
        if faults != self._faults:
            self._faults = faults
            written = self._scan() | self._written
            self._measure(written)
            if self.size > room:
                raise Unfit("it takes too much memory")
            if len(written) > len(self._written):
                self._plan(written)
        for batch in self._batches:
            batch.write(self._copy.pid)

    def _measure(self, written: set[int]) -> None:
        self.size = 2 * len(written) * PAGE + memory.page_tables(self._copy.pid)

    def _read_stat(self) -> tuple[tuple[bytes, bytes], bytes]:
        fields = os.pread(self._stat, 1024, 0).rpartition(b") ")[2].split(None, 21)
        minor, major, size = _FAULTS_AND_SIZE
        return (fields[minor], fields[major]), fields[size]

    def _scan(self) -> set[int]:
        own: set[int] = set()
        for start, end in self._mappings.writable:
            size = (end - start) // PAGE * 8
            entries = os.pread(self._pagemap, size, start // PAGE * 8)
            if len(entries) != size:
                raise Unfit("its pages cannot be listed")
            for run in _RUN.finditer(entries[7::8].translate(_IS_OWN)):
                own.update(range(start + run.start() * PAGE, start + run.end() * PAGE, PAGE))
                if len(own) * PAGE > MAX_WRITTEN:
                    raise Unfit("it has written too much")
        return own

    def _plan(self, written: set[int]) -> None:
        runs: list[list[int]] = []
        for page in sorted(written):
            if runs and runs[-1][1] == page:
                runs[-1][1] += PAGE
            else:
                runs.append([page, page + PAGE])
        self._written = written
        self._batches = [
            self._batch(runs[first : first + MAX_RUNS]) for first in range(0, len(runs), MAX_RUNS)
        ]

    def _batch(self, runs: list[list[int]]) -> kernel.MemoryWrite:
        batch = kernel.MemoryWrite([(start, end - start) for start, end in runs])
        batch.read(self._copy.snapshot.pid)
        offset = ctypes.addressof(batch.data)
        for start, end in runs:
            for wiped in self._mappings.wiped:
                first, last = max(start, wiped.start), min(end, wiped.stop)
                ctypes.memset(offset + first - start, 0, max(0, last - first))
            for page in self._at_birth.keys() & range(start, end, PAGE):
                ctypes.memmove(offset + page - start, self._at_birth[page], PAGE)
            offset += end - start
        return batch
