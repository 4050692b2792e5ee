"""A real, private Podman service, with the base image of the Docker tests."""

import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from resource import RLIMIT_NOFILE, RLIMIT_NPROC, getrlimit

import pytest

from support import docker_engine
from support.docker_engine import BASE_IMAGE, BASE_PACKAGES, Engine, debian_tarball

NODE = Path(__file__).parents[1] / "deploy/node.sh"
FILES, PROCESSES = (getrlimit(each)[1] for each in (RLIMIT_NOFILE, RLIMIT_NPROC))
SETTINGS = f"""
# Podman's own limits are higher than root may set on some machines.
containers.default_ulimits = ["nofile={FILES}:{FILES}", "nproc={PROCESSES}:{PROCESSES}"]
engine = {{ cgroup_manager = "cgroupfs", events_logger = "file" }}
"""
STORAGE = """
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
"""


@contextmanager
def podman_for_cells():
    """A client of the service that a `DockerLauncher` will find, here and in child processes."""
    docker_engine.skip_unless_root()
    assert shutil.which("podman"), "These tests need Podman, which `make platforms` installs."
    base = debian_tarball(BASE_PACKAGES)
    with tempfile.TemporaryDirectory(prefix="toolcell-podman-", dir="/tmp") as name:
        folder, url = Path(name), f"unix://{name}/socket"
        (folder / "containers.conf").write_text(SETTINGS)
        (folder / "storage.conf").write_text(STORAGE)
        (policy := folder / ".config/containers/policy.json").parent.mkdir(parents=True)
        policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        variables = {"PATH": os.environ["PATH"], "HOME": name}
        variables["FTP_PROXY"] = "http://user:canary@proxy.invalid"  # which no cell may see
        variables["CONTAINERS_CONF"] = f"{name}/containers.conf"
        variables["CONTAINERS_STORAGE_CONF"] = f"{name}/storage.conf"
        # If the test run is killed, the service ends once it has been idle for that long.
        command = ["sh", NODE, name, "podman", "system", "service", "--time=300", url]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        with (
            closing(docker_engine.connect(url, process, folder / "log")) as client,
            pytest.MonkeyPatch.context() as patch,
        ):
            engine = Engine(url, client, _listener(folder / "socket"))
            try:
                engine.import_image(BASE_IMAGE, base)
                docker_engine.point_launcher_at(engine, patch)
                yield client
            finally:
                os.kill(engine.pid, signal.SIGKILL)
                process.wait(60)


def _listener(path):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        return struct.unpack(
            "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )[0]
