"""A syscall at which the filter stopped a thread, and the means to read its arguments."""

import errno
import os

from toolcell_jail import layout
from toolcell_jail.warden import allowed_paths, kernel, seccomp
from toolcell_jail.warden.errors import forbidden_syscall

PATH_MAX = 4096
MAX_LINKS = 40
MAX_STEPS = 4096  # twice the longest plain path; through links, one walk could take seconds
MAX_GUESSED_STEPS = 256
UNWALKABLE = (errno.ENAMETOOLONG, errno.EACCES)
PROC_SELF = ("/proc/self", "/proc/thread-self")


class StoppedSyscall:
    """Raises ProcessLookupError wherever the thread turns out to have been killed."""

    def __init__(self, tid: int) -> None:
        self.tid = tid
        architecture, self.stack, self.number, *self.arguments = kernel.stopped_syscall(tid)
        if architecture != seccomp.NATIVE_ARCHITECTURE or self.number >= seccomp.X32_BIT:
            raise forbidden_syscall(f"{self.number} of another architecture")
        self.name = seccomp.syscall_name(self.number)

    def integer(self, position: int) -> int:
        """An argument as the C `int` that the kernel takes it for."""
        return (self.arguments[position] + (1 << 31) & 0xFFFFFFFF) - (1 << 31)

    def read_up_to(self, address: int, size: int) -> bytes:
        """Fewer bytes, or none, where the memory ends."""
        try:
            fd = os.open(f"/proc/{self.tid}/mem", os.O_RDONLY)
            try:
                return os.pread(fd, size, address)
            finally:
                os.close(fd)
        except (OSError, OverflowError):
            return b""

    def read(self, address: int, size: int) -> bytes:
        data = self.read_up_to(address, size)
        if len(data) < size:
            self._unreadable()
        return data

    def text(self, address: int) -> str:
        data = self.read_up_to(address, PATH_MAX)
        end = data.find(0)
        if end < 0 and len(data) < PATH_MAX:
            self._unreadable()
        return os.fsdecode(data if end < 0 else data[:end])

    def descriptor(self, fd: int) -> str:
        """The path through which the warden reaches one of the thread's descriptors."""
        return f"/proc/{self.tid}/cwd" if fd == kernel.AT_FDCWD else f"/proc/{self.tid}/fd/{fd}"

    def resolve(self, path: str, start: int = kernel.AT_FDCWD, follow: bool = True) -> str:
        """Where a path leads for this thread, whether or not anything is there."""
        try:
            return self._walk(path, start, follow)
        except OSError as error:
            if error.errno not in UNWALKABLE:
                raise
        return self._guess(path, start, follow)

    def _guess(self, path: str, start: int, follow: bool) -> str:
        """For a tree too deep or too locked to walk from the top: scratch, unless it may not be."""
        beside = os.path.join(self.descriptor(start), path)
        if self._may_pass_a_link(path, start, follow):  # which may lead the warden elsewhere
            return f"/.../{path}"
        try:
            where = beside if os.path.lexists(beside) else os.path.dirname(beside)
            device = os.stat(where, follow_symlinks=follow or where != beside).st_dev
        except OSError as error:
            if error.errno in UNWALKABLE and len(beside) < PATH_MAX:
                raise  # the thread itself would get no further
            device = None
        folders = (folder for folder in layout.SCRATCH if os.stat(folder).st_dev == device)
        return f"{next(folders, '')}/.../{path}"

    def _may_pass_a_link(self, path: str, start: int, follow: bool) -> bool:
        names = path.split("/")
        parts = ("/".join(names[: n + 1]) for n in range(len(names) - (not follow)))
        return len(names) > MAX_GUESSED_STEPS or any(
            os.path.islink(os.path.join(self.descriptor(start), part)) for part in parts if part
        )

    def _walk(self, path: str, start: int, follow: bool) -> str:
        # The kernel's own name for a place holds no link, though a link may bear that name.
        resolved = "" if path.startswith("/") else os.readlink(self.descriptor(start)).rstrip("/")
        links = 0
        left = path.rstrip("/").split("/")[::-1]
        for _ in range(MAX_STEPS):
            if not left:
                return resolved or "/"
            name = left.pop()
            if name == "..":
                resolved = resolved.rpartition("/")[0]
            elif name and name != ".":
                step = f"{resolved}/{name}"
                target = self._link(step) if (left or follow) and links < MAX_LINKS else ""
                links += bool(target)
                if target.startswith("/") and step.startswith("/proc/"):
                    step = target.rstrip("/")
                elif target:
                    left += target.split("/")[::-1]
                    step = "" if target.startswith("/") else resolved
                resolved = step
        raise forbidden_syscall(f"{self.name} with a path of over {MAX_STEPS} steps")

    def _link(self, path: str) -> str:
        if path in PROC_SELF:
            return str(self.tid)
        try:
            return os.readlink(path)
        except OSError as error:
            if error.errno in UNWALKABLE and path.startswith(allowed_paths.IN_SCRATCH):
                raise
            return ""

    def _unreadable(self) -> None:
        kernel.stopped_syscall(self.tid)  # a killed thread has no memory, and is not to blame
        raise forbidden_syscall(f"{self.name} with an argument that cannot be read")
