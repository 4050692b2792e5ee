"""The Docker launcher: each cell is a container, reached only through its attach stream.

Nothing here names a path on the engine's host, so the engine may be in a virtual machine (macOS)
or on another host (TLS or ssh). It is found as the `docker` command finds it.
"""

import json
import logging
import os
import socket
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import docker
import h11
from docker import APIClient
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound
from paramiko import SSHException

import toolcell_jail
from toolcell.errors import SetupError, ToolcellError
from toolcell.policy import MB, Policy, shipped
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.disk_cache import has_room
from toolcell.runners.environments.requirements import GUEST_MODULES, GUEST_REQUIREMENT
from toolcell.runners.environments.target import Platform
from toolcell.runners.jail.launchers import base, docker_image
from toolcell.runners.jail.launchers.docker_stream import READ_BYTES, Demultiplexer, plain_socket
from toolcell_jail import layout

log = logging.getLogger(__name__)

ENGINE_ERRORS = (DockerException, OSError, SSHException)
CELL_LABEL = "toolcell.cell"
# The warden enforces the policy's limits and names them. The container's own are a backstop, set
# higher by what the warden and its zygotes need.
SPARE_MEMORY = 1024 * MB
SPARE_PROCESSES = 96  # for the warden, the zygote, snapshots and their waiting copies
ABANDONED_SECONDS = 600
# Folders that the engine would fill or leave writable. Anyone could leave a queue in the first,
# and libraries trip on files that they can see in the second and cannot read.
COVERED = ("/dev/mqueue", "/sys")
COVERED_UNDER_PODMAN = ("/sys/fs/cgroup", "/run", "/var/tmp")
# A base image may set these, and they would change how its Python behaves. It ignores empty ones.
UNSET = {
    f"PYTHON{name}": ""
    for name in ("PATH", "HOME", "OPTIMIZE", "WARNINGS", "INSPECT", "IOENCODING", "PYCACHEPREFIX")
}

DESCRIBE_PLATFORM = """
import ctypes, json, os, sys
ctypes.CDLL("libseccomp.so.2")
assert sys.version_info >= (3, 11), "Python is too old"
glibc = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
print(json.dumps([sys.executable, "%d.%d.%d" % sys.version_info[:3], os.uname().machine, glibc]))
"""


def _connect(api_version: str) -> APIClient:
    engine = docker.from_env(version=api_version, timeout=120).api
    # Or REQUESTS_CA_BUNDLE would replace the engine's own CA, and HTTP_PROXY would carry its calls.
    engine.trust_env = False
    return engine


class Container:
    """A started container. It ends when its stream closes, even if this process was killed.

    Each has its own connection, since an ssh server allows only a few streams on one.
    """

    def __init__(self, api_version: str, settings: dict[str, Any]) -> None:
        self._api_version = api_version
        self._outputs = Demultiplexer()
        self._engine = _connect(api_version)
        created = self._engine.create_container_from_config(settings)  # type: ignore[no-untyped-call]
        self.id: str = created["Id"]
        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self.stream: socket.socket = plain_socket(self._engine.attach_socket(self.id, streams))
            self._engine.start(self.id)
        except BaseException:
            self.destroy()
            raise

    def unwrap(self, received: bytes) -> bytes:
        return self._outputs.feed(received)

    def destroy(self) -> str:
        if hasattr(self, "stream"):
            self.stream.close()
        self._engine.close()
        try:
            with closing(_connect(self._api_version)) as engine:
                _remove(engine, self.id)
        except ENGINE_ERRORS as error:
            log.warning("The engine did not confirm the end of container %s: %s", self.id, error)
        return self._outputs.stderr.decode(errors="replace")


class DockerLauncher:
    name = "docker"
    hash_seed = 0

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._base = os.environ.get("TOOLCELL_BASE_IMAGE") or policy.docker.base_image
        self._seccomp = shipped("images/cell.seccomp.json").read_text()
        self._covered: tuple[str, ...] = COVERED
        self._building: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def prepare(self) -> Platform:
        with _remedied(), closing(_connect(MINIMUM_DOCKER_API_VERSION)) as engine:
            version = engine.version(api_version=False)
        self._api_version: str = version["ApiVersion"]
        if any("Podman" in part["Name"] for part in version.get("Components") or ()):
            if int(version["Version"].partition(".")[0]) < 5:
                raise SetupError(
                    f"Podman {version['Version']} copies its host's /etc/hosts into each cell, "
                    "where tools could read it. Use Podman 5 or later."
                )
            # It takes a profile only as a path on its own host, and its default hides attempts.
            # The warden's filter still binds every tool, as it does under bubblewrap.
            self._seccomp, self._covered = "unconfined", COVERED + COVERED_UNDER_PODMAN
        with _remedied(), closing(_connect(self._api_version)) as engine:
            _remove_abandoned(engine)
            if not docker_image.find(engine, self._base):
                docker_image.pull(engine, self._base)
            base_id = docker_image.find(engine, self._base)
            self._python, self._platform = self._describe_base()
            self._files: dict[str, bytes] = {}
            # The guest parses HTTP with h11, which is pure Python and so suits any base.
            for package in (Path(toolcell_jail.__file__).parent, Path(h11.__file__).parent):
                found = docker_image.files_in(package, f"{layout.PACKAGE_PARENT}/{package.name}")
                self._files |= {name: path.read_bytes() for name, path in found.items()}
            # The engine itself lays /etc/hosts and /etc/resolv.conf over any in the image.
            self._files |= {name: text.encode() for name, text in base.SUPPLIED_FILES.items()}
            self._fonts = docker_image.fonts()
            font_sizes = {name: path.stat().st_size for name, path in self._fonts.items()}
            recipe = shipped("images/cell.Dockerfile").read_bytes()
            self._image = docker_image.tag_for(
                docker_image.CELLS, base_id, recipe, self._files, font_sizes, GUEST_REQUIREMENT
            )
            self._plain_image(engine)
        return self._platform

    def provides(self, module: str) -> bool:
        return module in GUEST_MODULES

    def install(self, environment: Path) -> None:
        with _remedied(), closing(_connect(self._api_version)) as engine:
            self._image_with(engine, environment)

    def prune(self) -> None:
        with _remedied(), closing(_connect(self._api_version)) as engine:
            self._prune(engine)

    def launch(self, environment: Path | None) -> Container:
        with _remedied():
            with closing(_connect(self._api_version)) as engine:
                image = (
                    self._image_with(engine, environment)
                    if environment
                    else self._plain_image(engine)
                )
            variables = UNSET | base.variables(self.hash_seed)
            return self._start(image, [self._python, *base.WARDEN_ARGUMENTS], variables)

    def _start(self, image: str, command: Sequence[str], variables: Mapping[str, str]) -> Container:
        """Run a command behind the walls of a cell."""
        limits = self._policy.limits
        sizes = base.memory_mounts(limits)
        mounts = {path: f"size={size},mode=1777" for path, size in sizes.items()}
        # Files in memory count against the container, the call's inputs among them.
        memory = (limits.memory_mb + limits.scratch_mb + limits.file_mb) * MB + SPARE_MEMORY
        walls = {
            "NetworkMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges", f"seccomp={self._seccomp}"],
            "IpcMode": "none",  # a private namespace, without the engine's own /dev/shm
            "Tmpfs": mounts | dict.fromkeys(self._covered, "ro"),
            "Memory": memory,
            "MemorySwap": memory,  # that is, no swap
            "PidsLimit": limits.processes + SPARE_PROCESSES,
            "LogConfig": {"Type": "none"},  # arguments and results never reach the engine's disk
            "Init": False,  # the warden is PID 1, so its exit ends every process
            "AutoRemove": True,
            "ExtraHosts": [f"{base.HOSTNAME}:127.0.0.1"],
            # Left unset, these three are copied from the engine's host.
            "Dns": ["127.0.0.1"],
            "DnsSearch": ["."],
            "DnsOptions": ["ndots:1"],
        }
        settings = {
            "Image": image,
            "Entrypoint": list(command),
            "User": f"{layout.NOBODY}:{layout.NOBODY}",
            "Hostname": base.HOSTNAME,
            "WorkingDir": "/",
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "Labels": {CELL_LABEL: ""},
            "Healthcheck": {"Test": ["NONE"]},
            "StopSignal": "SIGKILL",  # Podman would wait ten seconds for a SIGTERM to work
            "OpenStdin": True,
            "StdinOnce": True,  # the engine closes stdin when our connection goes
            "HostConfig": walls,
        }
        return Container(self._api_version, settings)

    def _describe_base(self) -> tuple[str, Platform]:
        container = self._start(self._base, ["python3", "-I", "-c", DESCRIBE_PLATFORM], {})
        try:
            container.stream.settimeout(60)
            chunks = iter(lambda: container.stream.recv(READ_BYTES), b"")
            answer = b"".join(map(container.unwrap, chunks))
        finally:
            cause = container.destroy().strip().rpartition("\n")[2]
        if not answer:
            raise SetupError(
                f"The image {self._base} cannot hold a cell ({cause}). It needs Python 3.11 or "
                "later as `python3`, glibc and libseccomp2, as python:3.13-slim has."
            )
        python, *platform = json.loads(answer)
        return python, Platform(*platform)

    def _plain_image(self, engine: APIClient) -> str:
        with self._building[self._image]:
            if not docker_image.mark_used(engine, self._image):
                with tempfile.TemporaryDirectory() as scratch:
                    environments = Environments(Path(scratch), self._platform, self._policy)
                    libraries = environments.build(environments.resolve([])).path
                    files = self._files | docker_image.files_in(libraries, f"{layout.LIBRARIES}/0")
                    recipe = shipped("images/cell.Dockerfile")
                    docker_image.build(
                        engine, self._image, recipe, self._base, files | self._fonts, Path(scratch)
                    )
        return self._image

    def _image_with(self, engine: APIClient, environment: Path) -> str:
        """Its large packages get an image of their own, which other environments can build on."""
        recipe = shipped("images/environment.Dockerfile")
        tag_of = partial(
            docker_image.tag_for, docker_image.ENVIRONMENTS, self._image, recipe.read_bytes()
        )
        tag, scratch = tag_of(environment.name), environment.parent  # named after its contents
        with self._building[tag]:
            if docker_image.mark_used(engine, tag):
                return tag
            files = docker_image.files_in(environment, layout.ENVIRONMENT, bytecode=True)
            large = docker_image.in_large_folders(files, layout.ENVIRONMENT)
            rest = {name: path for name, path in files.items() if name not in large}
            parent = tag_of(docker_image.digests_of(large)) if large else self._image
            new = rest if docker_image.mark_used(engine, parent) else files
            size = sum(path.stat().st_size for path in new.values())
            self._prune(engine, room=size)
            # For the context, and for the engine's copy and layer, which may be on this disk.
            if not has_room(scratch, 3 * size):
                raise SetupError(f"{scratch} has too little free disk space to build {tag}.")
            plain = self._plain_image(engine)
            with self._building[parent]:
                if not docker_image.mark_used(engine, parent):
                    docker_image.build(engine, parent, recipe, plain, large, scratch)
            # By its id. If it is pruned meanwhile, the engine would try to pull that name.
            parent_id = engine.inspect_image(parent)["Id"]  # type: ignore[no-untyped-call]
            docker_image.build(engine, tag, recipe, parent_id, rest, scratch)
        return tag

    def _prune(self, engine: APIClient, room: int = 0) -> None:
        settings = self._policy.dependencies
        most_bytes = settings.disk_mb * MB - room
        docker_image.prune(engine, self._image, most_bytes, settings.unused_seconds)


@contextmanager
def _remedied() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise SetupError(
            f"The Docker engine refused: {error.explanation}. It must run Linux containers, and "
            "hold or be able to pull the base image (`docker.base_image` in the policy)."
        ) from error
    except ENGINE_ERRORS as error:
        raise SetupError(
            f"No Docker engine answers ({error}). Start Docker, or set DOCKER_HOST, and check "
            "that `docker info` works for this user."
        ) from error
    except ToolcellError as error:
        raise SetupError(f"The image of a cell needs pydantic. {error.message}") from error


def _remove(engine: APIClient, container_id: str) -> None:
    with suppress(NotFound):
        try:
            engine.remove_container(container_id, v=True, force=True)
        except APIError as error:
            if error.status_code != 409:
                raise
            engine.wait(container_id, timeout=60, condition="removed")  # the engine got there first


def _remove_abandoned(engine: APIClient) -> None:
    """Remove containers that a killed service had created and not yet started."""
    for found in engine.containers(all=True, filters={"label": CELL_LABEL, "status": "created"}):
        if found["Created"] < time.time() - ABANDONED_SECONDS:
            _remove(engine, found["Id"])
