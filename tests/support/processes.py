"""The processes that a test or a benchmark started, read from /proc."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    started: str  # with the id, this names one process for good

    @classmethod
    def of(cls, pid):
        return cls(pid, _stat(pid)[19])

    @property
    def is_running(self):
        with suppress(OSError):
            stat = _stat(self.pid)
            return stat[19] == self.started and stat[0] != "Z"
        return False

    @property
    def is_held(self):
        """By a warden, as a snapshot is, or a copy that waits for a call."""
        return ") t " in self.read("stat")

    def read(self, name):
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/{name}").read_text(errors="replace")
        return ""

    def status(self, field, file="status"):
        """The last number on a line of /proc/PID/status, or of a file like it."""
        for line in self.read(file).splitlines():
            if line.startswith(f"{field}:"):
                return [int(word) for word in line.split() if word.isdigit()][-1]
        return 0

    def descriptors(self):
        with suppress(OSError):
            return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))
        return 0

    def pss_mb(self):
        """Its memory, in which a page that several processes share counts for each in part."""
        return self.status("Pss", "smaps_rollup") / 1024

    def cpu_seconds(self):
        """With that of its children that have ended."""
        with suppress(OSError):
            return sum(map(int, _stat(self.pid)[11:15])) / os.sysconf("SC_CLK_TCK")
        return 0

    def children(self):
        found = []
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{self.pid}/task"):
                for pid in self.read(f"task/{thread}/children").split():
                    with suppress(OSError):
                        found.append(Process.of(int(pid)))
        return found

    def descendants(self):
        return [each for child in self.children() for each in (child, *child.descendants())]


def own_processes(but=()):
    """This process's children other than `but`, each followed by its descendants."""
    children = [child for child in Process.of(os.getpid()).children() if child not in but]
    return [each for child in children for each in (child, *child.descendants())]


def with_constant(module, name, value):
    """The `toolcell` command with one constant changed, so that a test need not wait as long.

    The module is already imported by then, so it must read the constant each time that it uses it.
    """
    script = f"import toolcell.{module} as m, toolcell.cli as cli; m.{name} = {value!r}; cli.main()"
    return [sys.executable, "-c", script]


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
