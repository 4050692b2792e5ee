"""Environments: folders of installed packages, built by uv for a cell's platform.

No package's code runs here. Only wheels are taken, so nothing is built, and the folder is never
on the import path of a process outside the jail.
"""

import fcntl
import hashlib
import importlib.metadata
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uv
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from toolcell.errors import ToolcellError
from toolcell.runners.jail.launchers.base import Platform
from toolcell_jail import layout

log = logging.getLogger(__name__)

# Every cell has the pydantic that the service was installed with, because the guest needs it.
GUEST_REQUIREMENT = f"pydantic=={importlib.metadata.version('pydantic')}"
RESOLUTION_SECONDS = 7 * 86_400
UV_SECONDS = 600
SPARE_DISK_BYTES = 2 << 30  # the record may share this disk, and must not be crowded out
GLIBC_MINORS = (17, 28, *range(31, 41))  # the manylinux platforms that uv has names for

# Narrower than PEP 508, so that uv cannot read a line as an option, a path or a variable.
PLAIN_REQUIREMENT = re.compile(r"""(?!.*--)[\w .,;<>=!~*+\[\]()'"-]{1,200}""", re.ASCII)
ARCHIVE_NAME = re.compile(r"\.(whl|zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
URL_OR_PATH = re.compile(r"\w+://\S+|(?<![\w.])/[\w.-]+/\S*")


def parse_requirement(text: str) -> Requirement:
    """A requirement by name, with that name normalized. URLs, paths and options are refused."""
    try:
        requirement = Requirement(text) if PLAIN_REQUIREMENT.fullmatch(text) else None
    except InvalidRequirement:
        requirement = None
    if requirement is None or ARCHIVE_NAME.search(requirement.name):
        raise ToolcellError(
            "definition_load_error",
            f"The dependency {text[:200]!r} is refused. Give a package's name and, if you like, "
            'its versions, as in "pandas>=2". URLs, paths and index options are not accepted.',
        )
    requirement.name = canonicalize_name(requirement.name)
    return requirement


class Environments:
    """Both methods block, and are safe between threads and between processes."""

    def __init__(self, data_dir: Path, platform: Platform) -> None:
        self._root = data_dir.absolute() / "environments"
        self._platform = platform

    def resolve(self, requirements: Sequence[str]) -> tuple[str, ...]:
        """Exact pins for the requirements, all that they depend on, and the guest's pydantic."""
        lines = _lines([*requirements, GUEST_REQUIREMENT])
        saved = self._root / f"{self._key(lines)}.pins"
        with _exclusive(saved):
            if not saved.exists() or time.time() - saved.stat().st_mtime > RESOLUTION_SECONDS:
                pins = self._uv(["compile", "--no-header", "--no-annotate", "-"], lines)
                with saved.with_suffix(".draft").open("w") as draft:
                    print(pins, file=draft, flush=True)
                    os.fsync(draft.fileno())
                os.replace(draft.name, saved)
        return tuple(line for line in saved.read_text().splitlines() if re.match(r"\w", line))

    def folder(self, pins: Sequence[str]) -> Path:
        """The folder that holds exactly these pins. It appears whole, and then never changes."""
        lines = _lines(pins)
        folder = self._root / self._key(lines)
        if not folder.is_dir():
            with _exclusive(folder):
                if not folder.is_dir():
                    self._build(lines, folder)
        return folder

    def _key(self, lines: str) -> str:
        return hashlib.sha256(f"{self._target()}\n{lines}".encode()).hexdigest()[:32]

    def _target(self) -> list[str]:
        glibc_minor = int(self._platform.glibc_version.split(".")[1])
        known_minor = max(minor for minor in GLIBC_MINORS if minor <= glibc_minor)
        return [
            f"--python-version={self._platform.python_version}",
            f"--python-platform={self._platform.machine}-manylinux_2_{known_minor}",
        ]

    def _build(self, lines: str, folder: Path) -> None:
        if shutil.disk_usage(self._root).free < SPARE_DISK_BYTES:
            raise ToolcellError(
                "jail_unavailable",
                "The service has too little free disk space to install this tool's dependencies.",
            )
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
        try:
            options = ["--no-deps", "--link-mode=hardlink", f"--target={draft}"]
            self._uv(["install", *options, "--requirements", "-"], lines)
            # Scripts name this host's interpreter, and a cell starts no programs.
            shutil.rmtree(draft / "bin", ignore_errors=True)
            (draft / ".lock").unlink(missing_ok=True)
            if self._platform.python_version == "{}.{}".format(*sys.version_info):
                _byte_compile(draft)  # for any other Python, the launcher's image does it
            for path in (draft, *draft.rglob("*")):
                path.chmod(0o755 if path.is_dir() else 0o644)
            os.sync()  # or a power cut could leave the name over empty files
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _uv(self, arguments: list[str], lines: str) -> str:
        command = [uv.find_uv_bin(), "pip", *arguments, *self._target(), "--only-binary=:all:"]
        command += [f"--python={sys.executable}", "--no-python-downloads", "--color=never", "-q"]
        try:
            done = subprocess.run(
                command,
                input=lines,
                capture_output=True,
                encoding="utf-8",
                timeout=UV_SECONDS,
                cwd="/",  # so that uv obeys the operator's settings, but no nearby project's
                env={"UV_CACHE_DIR": str(self._root / "cache"), **os.environ},
            )
        except subprocess.TimeoutExpired as error:
            raise _unavailable(f"uv took over {UV_SECONDS} seconds") from error
        if done.returncode == 0:
            return done.stdout
        if "No solution found" not in done.stderr:
            raise _unavailable(done.stderr)
        reason = URL_OR_PATH.sub("...", " ".join(done.stderr.split()))
        raise ToolcellError(
            "definition_load_error",
            f"The dependencies cannot be met with wheels for Python {self._platform.python_version}"
            f" on {self._platform.machine} Linux, beside {GUEST_REQUIREMENT}, which every tool "
            f"gets. Check the names, or loosen the versions. uv says: {reason[:2000]}",
        )


def _lines(requirements: Sequence[str]) -> str:
    return "\n".join(sorted({str(parse_requirement(text)) for text in requirements}))


def _unavailable(cause: str) -> ToolcellError:
    log.error("Dependencies could not be fetched: %s", cause)
    return ToolcellError(
        "jail_unavailable",
        "The dependencies could not be fetched from the package index. Try again later; "
        "the service's log has the cause.",
    )


@contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    """Hold a lock on `path` that ends with its holder, however that dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        log.exception("An environment could not be stored")
        raise ToolcellError(
            "jail_unavailable", f"The dependencies could not be stored: {error.strerror}."
        ) from error


def _byte_compile(folder: Path) -> None:
    # -I and -S keep .pth files and the folder itself off the import path. The status is ignored,
    # since wheels often carry a template that is not valid Python.
    command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-j0", "-x", "/tests/"]
    command += ["--invalidation-mode=unchecked-hash", "-d", layout.ENVIRONMENT, folder.name]
    subprocess.run(command, cwd=folder.parent, capture_output=True, check=False)
