"""What a job leaves unfinished in a trusted worker, which lives on to do other jobs.

Threads are waited for, and files are flushed. What only an exit can finish, such as an archive that
is open in the working folder, makes this job the worker's last.
"""

import _thread
import fcntl
import os
import stat
import sys
import threading
import weakref
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from toolcell_jail.guest import loading, patching
from toolcell_jail.guest.ending import shutdown
from toolcell_jail.guest.results import pictures

_Inode = tuple[int, int]  # with its device


class _OwnDescriptors:
    """Those that the worker has before its first job."""

    def __init__(self) -> None:
        self._folder = os.open("/dev/fd", os.O_RDONLY)
        self._inodes: dict[int, _Inode] = {}
        for fd in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the listing's own descriptor is gone
                self._inodes[fd] = _inode(os.fstat(fd))

    def are_the_only_ones_open(self) -> bool:
        """Only Linux 6.2 and later can say yes, since there the folder's size is their number."""
        try:
            are_the_same = {fd: _inode(os.fstat(fd)) for fd in self._inodes} == self._inodes
            return are_the_same and os.fstat(self._folder).st_size == len(self._inodes)
        except OSError:
            return False


class Leftovers:
    def __init__(self, working_dir: str) -> None:
        self._folders = working_dir, os.path.join(os.path.dirname(working_dir), "inputs")
        self._has_exit_function = False
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._written: dict[int, _Inode] = {}  # by descriptor
        self._files: list[weakref.ref[Any]] = []
        self._descriptors = _OwnDescriptors()
        os.environ.setdefault("MPLBACKEND", "Agg")  # nobody is there to look at a window
        pictures.install(working_dir)
        patching.apply(
            {
                "atexit": self._watch_exit_functions,
                "concurrent.futures.thread": lambda of: self._watch_pool(of.ThreadPoolExecutor),
                "concurrent.futures.process": lambda of: self._watch_pool(of.ProcessPoolExecutor),
            }
        )

    def settle(self, tool: loading.Tool | None) -> bool:
        """Finish what can be finished now. Returns whether the rest needs an exit."""
        if _thread._count():
            self._wait_for_threads()
        if self._has_exit_function or (tool and _needs_exit(tool)):
            return True
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")  # or the next job would draw on this one's figure
        if self._descriptors.are_the_only_ones_open():
            return False
        written = _open_for_writing()
        if written:
            self._flush(written)
        return bool(written) and any(
            _files_in(folder).intersection(written.values()) for folder in self._folders
        )

    def _flush(self, written: dict[int, _Inode]) -> None:
        files: list[Any] = [each() for each in self._files]
        # Finding the objects takes milliseconds, and a tool's log or database stays open for good.
        if written != self._written or any(file is None or file.closed for file in files):
            files = shutdown.open_files()
            self._written, self._files = written, list(map(weakref.ref, files))
        shutdown.flush(files)

    def _wait_for_threads(self) -> None:
        wait(list(self._futures))  # a pool's threads never end, but their work does
        while threads := shutdown.threads_at_work():
            for thread in threads:
                thread.join()

    def _watch_exit_functions(self, module: Any) -> None:
        register = module.register

        def note_and_register(*arguments: Any, **named: Any) -> Any:
            # Many libraries register one when they are imported, and those can wait.
            if loading.is_tool_module(sys._getframe(1).f_globals.get("__name__", "")):
                self._has_exit_function = True
            return register(*arguments, **named)

        module.register = note_and_register

    def _watch_pool(self, executor: Any) -> None:
        submit = executor.submit

        def submit_and_note(*arguments: Any, **named: Any) -> Any:
            future = submit(*arguments, **named)
            if threading.current_thread() is threading.main_thread():
                self._futures.add(future)
            return future

        executor.submit = submit_and_note


def _needs_exit(tool: loading.Tool) -> bool:
    """Whether it has a figure of its own, or an object that saves when it is dropped."""
    for kind in set(map(type, vars(tool.module).values())) - shutdown.ORDINARY:
        if hasattr(kind, "__del__") and (
            loading.is_tool_module(kind.__module__) or kind.__module__ == "shelve"
        ):
            return True
    return tool.loads_a_figure


def _inode(status: os.stat_result) -> _Inode:
    return status.st_dev, status.st_ino


def _open_for_writing() -> dict[int, _Inode]:
    found = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own descriptor is gone
            if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                status = os.fstat(fd)
                if stat.S_ISREG(status.st_mode):
                    found[fd] = _inode(status)
    return found


def _files_in(folder: str) -> set[_Inode]:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {_inode(os.lstat(path)) for path in paths}
