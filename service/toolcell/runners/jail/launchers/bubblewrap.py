"""Starting a cell with bubblewrap: no daemon, and the service's own interpreter and libraries."""

import compileall
import contextlib
import importlib.machinery
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Final

import toolcell_jail
from toolcell.errors import SetupError
from toolcell.policy import MB, Policy
from toolcell.runners import cgroups
from toolcell.runners.environments.target import Platform
from toolcell.runners.jail.launchers import base, bubblewrap_checks
from toolcell.runners.sizing import size_of
from toolcell_jail import layout

# Host folders appear under these names, so that no message from a cell can carry a host path.
PYTHON: Final = "/opt/python"
INTERPRETER: Final = f"{PYTHON}/bin/python3"
SYSTEM_FOLDERS: Final = (
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/lib",
    "/lib64",
    "/nix/store",
    *layout.FONTS,
)
DEVICES: Final = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
DESCRIPTOR_LINKS: Final = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
PACKAGE: Final = Path(toolcell_jail.__file__).parent


@dataclass
class BubblewrapCell:
    stream: socket.socket
    process: subprocess.Popen[bytes]
    stderr: IO[bytes]

    def unwrap(self, received: bytes) -> bytes:
        return received

    def destroy(self) -> str:
        self.stream.close()
        try:
            self.process.wait(0.5)  # bubblewrap exits once the last process in the cell has
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        with self.stderr:
            self.stderr.seek(0)
            return self.stderr.read().decode(errors="replace")


class BubblewrapLauncher:
    name = "bubblewrap"
    hash_seed = 0

    def __init__(self, policy: Policy, data_dir: Path | None = None) -> None:
        self._limits = policy.limits
        self._pool_memory = size_of(0, policy.pool).memory + policy.pool.snapshots_mb * MB
        self._cgroup: Path | None = None
        self._hidden = data_dir.resolve() if data_dir else None
        self._libraries = _site_packages()

    def prepare(self) -> Platform:
        # Above the pool's own bound, which names its cause. One call alone may also pass that.
        one_call = (self._limits.memory_mb + self._limits.scratch_mb + self._limits.file_mb) * MB
        self._cgroup = cgroups.group_for_cells(max(self._pool_memory, one_call) * 9 // 8)
        for finding in bubblewrap_checks.bubblewrap_findings():
            if not finding.ok:
                raise SetupError(f"{finding.detail} {finding.remedy}")
        # Before bubblewrap 0.7, only the warden's measuring bounds the scratch space.
        self._caps_mounts = bubblewrap_checks.bubblewrap_has("--size")
        compileall.compile_dir(PACKAGE, quiet=2)  # a cell cannot cache bytecode for itself
        return Platform.of_service()

    def provides(self, module: str) -> bool:
        folders = [str(folder) for folder in self._libraries]
        return importlib.machinery.PathFinder.find_spec(module, folders) is not None

    def install(self, environment: Path) -> None:
        """A cell mounts the folder itself."""

    def prune(self) -> None:
        """It keeps nothing."""

    def launch(self, environment: Path | None) -> BubblewrapCell:
        ours, theirs = socket.socketpair()
        stderr = tempfile.TemporaryFile()  # noqa: SIM115 (the cell closes it)
        # bubblewrap waits for this socket to close, and by then it is in its cgroup.
        waits, lets_go = socket.socketpair()
        with theirs, waits, lets_go, _supplied_files() as supplied:
            command = [
                shutil.which("bwrap") or "bwrap",
                *("--args", str(waits.fileno())),
                *_walls(),
                *self._read_only_mounts(environment),
                *self._own_mounts(supplied),
                *("--remount-ro", "/"),
                INTERPRETER,
                *base.WARDEN_ARGUMENTS,
            ]
            process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=stderr,
                pass_fds=(waits.fileno(), *supplied.values()),
                env=base.variables(self.hash_seed),
                cwd="/",
                start_new_session=True,  # no terminal to write into, and one group to kill
            )
            if self._cgroup:
                cgroups.join(self._cgroup, process.pid)
        return BubblewrapCell(ours, process, stderr)

    def _read_only_mounts(self, environment: Path | None) -> Iterator[str]:
        prefix = Path(sys.base_prefix)
        mounts = {folder: Path(folder) for folder in (*SYSTEM_FOLDERS, "/etc/ld.so.cache")}
        mounts[INTERPRETER] = Path(sys._base_executable)  # type: ignore[attr-defined]
        mounts |= {f"{PYTHON}/{name}": prefix / name for name in ("lib", sys.platlibdir)}
        mounts |= {f"{layout.LIBRARIES}/{n}": folder for n, folder in enumerate(self._libraries)}
        mounts[f"{layout.PACKAGE_PARENT}/{PACKAGE.name}"] = PACKAGE
        if environment:
            mounts[layout.ENVIRONMENT] = environment
        for inside, outside in mounts.items():
            if not outside.exists():
                continue
            source = outside.resolve()
            yield from (*_parents(inside), "--ro-bind", str(source), inside)
            if self._hidden and self._hidden.is_relative_to(source) and self._hidden.exists():
                cover = str(inside / self._hidden.relative_to(source))
                yield from ("--tmpfs", cover, "--remount-ro", cover)
        # An interpreter finds libpython by its path on the host, which is not there.
        yield from ("--setenv", "LD_LIBRARY_PATH", f"{PYTHON}/lib")

    def _own_mounts(self, supplied: dict[str, int]) -> Iterator[str]:
        yield from ("--proc", "/proc")
        for path, fd in supplied.items():
            yield from (*_parents(path), "--perms", "0444", "--file", str(fd), path)
        for device in DEVICES:
            yield from (*_parents(device), "--dev-bind", device, device)
        for name, target in DESCRIPTOR_LINKS.items():
            yield from ("--symlink", f"/proc/self/fd{target}", f"/dev/{name}")
        for path, size in base.memory_mounts(self._limits).items():
            cap = ("--size", str(size)) if self._caps_mounts else ()
            yield from (*_parents(path), "--perms", "1777", *cap, "--tmpfs", path)


def _walls() -> Iterator[str]:
    yield from bubblewrap_checks.namespace_flags()
    yield from ("--hostname", base.HOSTNAME)
    yield "--as-pid-1"  # when the warden ends, the kernel ends every process in the cell
    if os.getuid() == 0:  # the warden becomes nobody before any job, which drops these too
        yield from bubblewrap_checks.ROOT_FLAGS


def _parents(path: str) -> Iterator[str]:
    """Left to itself, bubblewrap may make a mount's parents private to root."""
    for parent in reversed(Path(path).parents[:-1]):
        yield from ("--perms", "0755", "--dir", str(parent))


def _site_packages() -> list[Path]:
    """The environment's own folders. Those that a .pth file adds are projects, and stay out."""
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [Path(entry) for entry in sys.path if entry in folders and os.path.isdir(entry)]


@contextlib.contextmanager
def _supplied_files() -> Iterator[dict[str, int]]:
    """A descriptor for each of the cell's files of settings, from which bubblewrap copies it."""
    with contextlib.ExitStack() as stack:
        descriptors = {}
        for path, text in base.SUPPLIED_FILES.items():
            descriptors[path] = fd = stack.enter_context(tempfile.TemporaryFile()).fileno()
            os.pwrite(fd, text.encode(), 0)
        yield descriptors
