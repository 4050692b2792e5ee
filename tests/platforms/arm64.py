"""Runs a shell script on an emulated arm64 machine with Debian's kernel and no network.

Usage: arm64.py SCRIPT. The script runs in a copy of this checkout, and must exit with 0.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

import uv

from support.docker_engine import cached

PROJECT = Path(__file__).parents[2]
PINS = PROJECT / ".ci/constraints.txt"
FOLDERS = ("service", "jail", "policies", "images", "tests", "pyproject.toml")
PACKAGES = (
    "linux-image-arm64,busybox-static,libc-bin,python3,bubblewrap,libseccomp2,libstdc++6,tzdata,"
    "apparmor"
)
FOR_TESTS = ["pytest", "pytest-timeout", "hypothesis", "numpy"]
UNUSED = ("lib/modules", "usr/lib/modules", "usr/share/doc", "usr/share/locale", "usr/share/man")
LIBRARIES = "usr/local/lib/python3.11/dist-packages"
# The newest processor, for its vector registers. Its own way to sign pointers is slow to emulate.
MACHINE = ["-machine", "virt", "-cpu", "max,pauth-impdef=on,sve128=on", "-m", "3G", "-nic", "none"]
# Its clock counts instructions, so no time limit in it depends on how fast or busy this host is.
MACHINE += ["-icount", "shift=0"]
SECONDS = 3600
ENDED = "The script exited with "

# Bubblewrap cannot pivot away from the initial root, so that is first mounted over itself.
INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /new /proc /sys /dev /tmp /var/tmp /root
busybox mount --bind / /new && cd /new && busybox mount --move . / && exec busybox chroot . /start
"""
START = f"""#!/bin/busybox sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t securityfs none /sys/kernel/security
mount -t cgroup2 none /sys/fs/cgroup
chmod 755 / && chmod 1777 /tmp /var/tmp
printf 'root:x:0:0::/root:/bin/sh\\nuser:x:1000:1000::/tmp:/bin/sh\\n' > /etc/passwd
printf '/project/%s\\n' service jail > /{LIBRARIES}/project.pth
ldconfig
hostname emulated
ip link set lo up
cd /project
sh -e /script
echo "{ENDED}$?"
poweroff -f
"""


def pack(root, archive):
    """As an initramfs, with bytecode, which takes minutes to make under emulation."""
    compile_all = ["-m", "compileall", "-qq", "-j0", "-xdist-packages/.*/tests/", "-s", root, "-p/"]
    subprocess.run([sys.executable, *compile_all, root])  # a file may be no valid Python
    command = "find . | cpio --quiet --create --format=newc --owner=0:0"
    subprocess.run(command, shell=True, cwd=root, stdout=archive, check=True)


def system():
    """A folder with `kernel`, and `initramfs`: Debian and the service's libraries."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *FOR_TESTS]

    def make(folder):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch) / "root"
            debian = ["--variant=extract", "--architectures=arm64", f"--include={PACKAGES}"]
            subprocess.run(["mmdebstrap", "--quiet", *debian, "bookworm", root], check=True)
            install = [uv.find_uv_bin(), "pip", "install", "--quiet", f"--constraints={PINS}"]
            install += ["--python-platform=aarch64-manylinux_2_36", "--python-version=3.11.2"]
            install += ["--only-binary=:all:", "--link-mode=copy", f"--target={root / LIBRARIES}"]
            subprocess.run([*install, *wanted], check=True)
            folder.mkdir(exist_ok=True)
            shutil.move(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
            for name in UNUSED:
                shutil.rmtree(root / name, ignore_errors=True)
            with (folder / "initramfs").open("wb") as archive:
                pack(root, archive)

    return cached((PACKAGES, wanted, PINS.read_text()), "", make)


def add_project(script, root, archive):
    (root / "project").mkdir(parents=True)
    copy = ["cp", "--recursive", "--no-preserve=mode", *FOLDERS, root / "project"]
    subprocess.run(copy, cwd=PROJECT, check=True)
    for name, text in {"init": INIT, "start": START, "script": script}.items():
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    pack(root, archive)


def run(script):
    os.umask(0o022)  # cells read these files as `nobody`
    built = system()
    with tempfile.TemporaryDirectory() as scratch:
        initramfs = shutil.copy(built / "initramfs", scratch)
        with open(initramfs, "ab") as archive:  # the kernel unpacks one archive after another
            add_project(script, Path(scratch) / "root", archive)
        command = ["setpriv", "--pdeathsig=KILL", "qemu-system-aarch64", *MACHINE, "-no-reboot"]
        command += ["-display", "none", "-serial", "stdio", "-monitor", "none"]
        command += ["-kernel", built / "kernel", "-initrd", initramfs]
        command += ["-append", "quiet panic=-1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, errors="replace") as machine:
            limit = threading.Timer(SECONDS, machine.kill)
            limit.daemon = True  # or Ctrl-C would wait for it
            limit.start()
            passed = False
            for line in machine.stdout:
                print(line, end="", flush=True)
                passed |= line == f"{ENDED}0\n"
            limit.cancel()
    return passed


if __name__ == "__main__":
    sys.exit(not run(Path(sys.argv[1]).read_text()))
