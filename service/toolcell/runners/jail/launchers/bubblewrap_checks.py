"""What bubblewrap cells need of the host, each with its remedy."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from toolcell_jail import layout

USE_DOCKER: Final = "Or run cells under Docker, with `--jail docker`."
APPARMOR_REMEDY: Final = (
    "Ubuntu's AppArmor rule keeps unprivileged programs from using user namespaces. Allow them for "
    "bubblewrap alone: put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) "
    "{ userns, }` in /etc/apparmor.d/bwrap, then run "
    "`sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
# A kernel setting, the values of it that stop cells, and what to do.
NAMESPACE_SETTINGS: Final = (
    ("kernel/apparmor_restrict_unprivileged_userns", "1", APPARMOR_REMEDY),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    ("user/max_user_namespaces", "0", "Run `sudo sysctl user.max_user_namespaces=15000`."),
)
SETTINGS: Final = Path("/proc/sys")
ROOT_FLAGS: Final = ("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")
# Does what the warden first does as root. If it cannot, it prints its security label.
BECOMES_NOBODY: Final = f"""
import os
try:
    os.setgroups([]), os.setgid({layout.NOBODY}), os.setuid({layout.NOBODY})
except OSError:
    try: print(open("/proc/self/attr/current").read(), flush=True)
    finally: os._exit(1)
"""


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str
    remedy: str = ""


def namespace_flags() -> list[str]:
    flags = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    flags.append("--unshare-cgroup-try")
    if os.getuid() != 0:  # root needs none, and inside one it would still be the host's root
        flags += ["--unshare-user", "--uid", str(layout.NOBODY), "--gid", str(layout.NOBODY)]
    return flags


def bubblewrap_findings() -> Iterator[Finding]:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        detail = f"Bubblewrap cells need Linux on x86-64 or arm64, not {platform.platform()}."
        yield Finding("system", False, detail, "Run cells under Docker, with `--jail docker`.")
        return
    yield Finding("system", True, f"Linux {platform.release()} on {platform.machine()}.")
    yield _landlock()
    yield _libseccomp()
    yield _ptrace()
    yield (program := _bubblewrap())
    if program.ok:
        yield (namespaces := _namespaces())
        if namespaces.ok and os.getuid() == 0:
            yield _leaving_root()


def bubblewrap_has(option: str) -> bool:
    return option in _run_bubblewrap("--help").stdout


def _landlock() -> Finding:
    from toolcell_jail import landlock

    if version := landlock.abi():
        return Finding("landlock", True, f"Landlock ABI {version}.")
    if landlock.is_switched_off():
        remedy = "Add `landlock` to the kernel's `lsm=` boot parameter, and reboot."
        return Finding("landlock", False, "The kernel has Landlock, but it is off.", remedy)
    remedy = (
        "No boot parameter helps. Use Linux 5.13 or later, built with CONFIG_SECURITY_LANDLOCK, "
        "or run cells on a Docker engine that has it (`--jail docker` and DOCKER_HOST)."
    )
    detail = "The kernel has no Landlock, or an outer sandbox hides it."
    return Finding("landlock", False, detail, remedy)


def _libseccomp() -> Finding:
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        remedy = "Install it: `sudo apt install libseccomp2` or `sudo dnf install libseccomp`."
        return Finding("libseccomp", False, "libseccomp is not installed.", remedy)
    return Finding("libseccomp", True, "libseccomp is installed.")


def _ptrace() -> Finding:
    if _setting("kernel/yama/ptrace_scope") in ("2", "3"):
        detail = "Yama keeps a process from tracing its own children, as the warden must."
        remedy = "Set `kernel.yama.ptrace_scope=1` with sysctl; leaving 3 takes a reboot."
        return Finding("ptrace", False, detail, remedy)
    return Finding("ptrace", True, "A process may trace its own children.")


def _bubblewrap() -> Finding:
    remedy = f"Run `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`. {USE_DOCKER}"
    if not shutil.which("bwrap"):
        return Finding("bubblewrap", False, "Bubblewrap is not installed.", remedy)
    version = _run_bubblewrap("--version").stdout.strip()
    if not bubblewrap_has("--perms"):
        return Finding("bubblewrap", False, f"Cells need bubblewrap 0.5, not {version}.", remedy)
    return Finding("bubblewrap", True, f"{version}.")


def _namespaces() -> Finding:
    trial = _run_bubblewrap(*namespace_flags(), "--ro-bind", "/", "/", "--proc", "/proc", "true")
    if trial.returncode == 0:
        return Finding("namespaces", True, "Bubblewrap can make namespaces.")
    remedy = next(
        (remedy for name, value, remedy in NAMESPACE_SETTINGS if _setting(name) == value),
        "In a container, allow user namespaces and an unmasked /proc, as docker-compose.yml does.",
    )
    detail = f"Bubblewrap cannot make namespaces here ({trial.stderr.strip()})."
    return Finding("namespaces", False, detail, f"{remedy} {USE_DOCKER}")


def _leaving_root() -> Finding:
    view = ("--ro-bind", "/", "/", "--proc", "/proc")
    python = (sys.executable, "-I", "-S", "-c", BECOMES_NOBODY)
    trial = _run_bubblewrap(*namespace_flags(), *ROOT_FLAGS, *view, *python)
    if trial.returncode == 0:
        return Finding("user", True, "A cell can change from root to `nobody`.")
    profile, enforced, _ = trial.stdout.partition(" (enforce)")
    cause = (
        f"the AppArmor profile `{profile}` denies it CAP_SETUID or CAP_SETGID"
        if enforced
        else f"root here lacks CAP_SETUID or CAP_SETGID, or there is no uid {layout.NOBODY}"
    )
    remedy = f"Run the service as an ordinary user, whose cells need neither. {USE_DOCKER}"
    return Finding("user", False, f"A cell cannot change from root to `nobody`: {cause}.", remedy)


def _run_bubblewrap(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["bwrap", *arguments], capture_output=True, text=True, check=False)


def _setting(name: str) -> str:
    try:
        return (SETTINGS / name).read_text().strip()
    except OSError:
        return ""
