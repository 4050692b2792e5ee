"""Running uv and the bytecode compiler, for one platform.

No package's code runs here. Only wheels are taken, so nothing is built, and the folder is never
on the import path of these processes.
"""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

import uv

from toolcell.errors import ToolcellError
from toolcell.runners.environments.requirements import GUEST_REQUIREMENT
from toolcell.runners.environments.target import Platform
from toolcell_jail import layout

log = logging.getLogger(__name__)

MOST_SECONDS: Final = 600
WATCH_SECONDS: Final = 0.1
NICENESS: Final = 5  # calls come first
GLIBC_MINORS: Final = (17, 28, *range(31, 41))  # the manylinux platforms that uv has names for
URL_OR_PATH: Final = re.compile(r"\w+://\S+|(?<![\w.])/[\w.-]+/\S*")


class WheelInstaller:
    def __init__(self, platform: Platform, watch: Callable[[], None]) -> None:
        """`watch` is called all through the work, and stops it by raising."""
        self._platform = platform
        self._watch = watch
        self.target = [f"--python-version={platform.python_series}"]
        if platform.glibc_version:
            glibc_minor = int(platform.glibc_version.split(".")[1])
            known_minor = max(minor for minor in GLIBC_MINORS if minor <= glibc_minor)
            self.target += [f"--python-platform={platform.machine}-manylinux_2_{known_minor}"]

    def resolve(self, lines: str, cache: Path) -> str:
        return self._uv(["compile", "--no-header", "--no-annotate", "-"], lines, cache)

    def install(self, pin: str, folder: Path) -> None:
        """Unpack one package, without what it depends on."""
        cache = folder / ".uv-cache"  # the folder is all that needs to be kept
        options = ["--no-deps", "--link-mode=hardlink", f"--target={folder}"]
        self._uv(["install", *options, "--requirements", "-"], pin, cache)
        # Scripts name this host's interpreter, and a cell starts no programs.
        for unwanted in (cache, folder / "bin", *folder.rglob("__pycache__")):
            shutil.rmtree(unwanted, ignore_errors=True)
        (folder / ".lock").unlink(missing_ok=True)
        if self._platform.python_series == "{}.{}".format(*sys.version_info):
            self._byte_compile(folder)  # for any other Python, the launcher's image does it
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)

    def _byte_compile(self, folder: Path) -> None:
        # -I and -S keep .pth files and the folder itself off the import path. The status is
        # ignored, since wheels often carry a template that is not valid Python.
        command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-j4", "-x", "/tests/"]
        command += ["--invalidation-mode=unchecked-hash", "-d", layout.ENVIRONMENT, folder.name]
        self._run(command, "", folder.parent, {})

    def _uv(self, arguments: list[str], lines: str, cache: Path) -> str:
        command = [uv.find_uv_bin(), "pip", *arguments, *self.target, "--only-binary=:all:"]
        command += [f"--python={sys.executable}", "--no-python-downloads", "--color=never", "-q"]
        # In "/", uv obeys the operator's settings, but no nearby project's.
        done = self._run(command, lines, Path("/"), {"UV_CACHE_DIR": str(cache)})
        if done.returncode == 0:
            return done.stdout
        if "No solution found" not in done.stderr:
            raise _unavailable(done.stderr)
        reason = URL_OR_PATH.sub("...", " ".join(done.stderr.split()))
        raise ToolcellError(
            "definition_load_error",
            f"The dependencies cannot be met with wheels for Python {self._platform.python_series}"
            f" on {self._platform.machine}, beside {GUEST_REQUIREMENT}, which every tool "
            f"gets. Check the names, or loosen the versions. uv says: {reason[:2000]}",
        )

    def _run(
        self, command: list[str], lines: str | None, folder: Path, defaults: dict[str, str]
    ) -> subprocess.CompletedProcess[str]:
        self._watch()
        deadline = time.monotonic() + MOST_SECONDS
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env={**defaults, **os.environ},
            process_group=0,
        ) as process:
            try:
                with suppress(OSError):
                    os.setpriority(os.PRIO_PGRP, process.pid, os.nice(0) + NICENESS)
                while time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        printed = process.communicate(lines, WATCH_SECONDS)
                        return subprocess.CompletedProcess(command, process.returncode, *printed)
                    lines = None
                    self._watch()
                raise _unavailable(f"{command[0]} took over {MOST_SECONDS} seconds")
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)


def _unavailable(cause: str) -> ToolcellError:
    log.error("Dependencies could not be fetched: %s", cause)
    return ToolcellError(
        "jail_unavailable",
        "The dependencies could not be fetched from the package index. Try again later; "
        "the service's log has the cause.",
    )
