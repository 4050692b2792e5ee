"""A real, private Docker engine, and base images made without a registry."""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolcell-tests"
BASE_IMAGE = "toolcell-test-base:latest"
BASE_PACKAGES = "python3,libc-bin,libseccomp2,libstdc++6,tzdata"
NO_NETWORKING = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]

# The engine gets its own network, mounts and process ids. It cannot disturb an engine that the
# machine already runs, and all that it started ends with it, even if the test run is killed.
# Its images are kept in memory, and so go too.
APART = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
START = """
for folder in /run /etc/docker /opt; do
    [ -d $folder ] && mount -t tmpfs -o size=90% none $folder
done
ip link set lo up
dockerd --data-root=/run/data "$@" & wait
"""


@dataclass(frozen=True)
class Engine:
    url: str
    client: docker.DockerClient
    pid: int  # of a process in the engine's network namespace

    def import_image(self, name, tarball, *changes):
        repository, tag = name.split(":")
        changes = ["ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", *changes]
        self.client.api.import_image(str(tarball), repository, tag, changes=changes)


def cached(key, suffix, make):
    """The path of what `make(path)` writes, which is made once for all runs on this machine."""
    path = CACHE / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}{suffix}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_suffix(f".draft{suffix}")
            make(draft)
            draft.rename(path)
    return path


def debian_tarball(packages, *options):
    """These packages and those that they depend on, unpacked but not configured."""
    options = ("--variant=extract", f"--include={packages}", *options)
    command = ["mmdebstrap", "--quiet", *options, "bookworm"]
    return cached(options, ".tar", lambda draft: subprocess.run([*command, draft], check=True))


def skip_unless_root():
    if os.geteuid() != 0:
        pytest.skip("they need root, to start a Docker engine of their own")


@contextmanager
def private_engine(*flags):
    skip_unless_root()
    assert shutil.which("dockerd"), "These tests need a Docker engine: apt install docker.io"
    # Not pytest's own folder, whose long name would not fit in a socket address.
    with tempfile.TemporaryDirectory(prefix="toolcell-engine-", dir="/tmp") as name:
        folder = Path(name)
        url = f"unix://{folder}/socket"
        flags += (f"--host={url}", f"--cgroup-parent=/{folder.name}")
        flags += ("--exec-opt=native.cgroupdriver=cgroupfs",)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [*APART, "sh", "-c", START, "sh", *flags], stdout=log, stderr=log
            )
        try:
            with closing(connect(url, process, folder / "log")) as client:
                yield Engine(url, client, process.pid)
        finally:
            _stop(process)
            _remove_cgroups(folder.name)


def connect(url, process, log):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(url, timeout=300)
        time.sleep(0.05)
    pytest.fail(f"The Docker engine did not start:\n{log.read_text()[-3000:]}")


def _stop(process):
    # Killing a namespace's first process ends the rest, and `unshare` waits until they are gone.
    if process.poll() is None:
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
    process.wait(60)


def _remove_cgroups(name):
    root = Path("/sys/fs/cgroup")
    for top in [root / name, *root.glob(f"*/{name}")]:
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)


@contextmanager
def engine_for_cells():
    """A client of the engine that a `DockerLauncher` will find, here and in child processes.

    Only root can start an engine, so any other user's benchmarks run on the machine's own.
    """
    if os.geteuid() != 0:
        with closing(docker.from_env()) as client:
            yield client
        return
    base = debian_tarball(BASE_PACKAGES)
    with private_engine(*NO_NETWORKING) as engine, pytest.MonkeyPatch.context() as patch:
        engine.import_image(BASE_IMAGE, base)
        point_launcher_at(engine, patch)
        yield engine.client


def point_launcher_at(engine, patch):
    patch.setenv("DOCKER_HOST", engine.url)
    patch.setenv("TOOLCELL_BASE_IMAGE", BASE_IMAGE)
    patch.delenv("DOCKER_TLS_VERIFY", raising=False)
    patch.delenv("DOCKER_CERT_PATH", raising=False)


def pytest_addoption(parser):
    parser.addoption("--podman", action="store_true", help="run Docker's cells on Podman")


@pytest.fixture(scope="session")
def docker_engine(pytestconfig):
    from support.podman_engine import podman_for_cells

    skip_unless_root()
    with podman_for_cells() if pytestconfig.option.podman else engine_for_cells() as client:
        yield client
