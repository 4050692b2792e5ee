"""The walls and the stream of a Docker cell, seen by a script that takes the warden's place."""

import json
import os
import random
import struct
import subprocess
import sys
import threading
import time

import pytest

from support.docker_remote import over_ssh, over_tls
from support.server import eventually
from toolcell.errors import SetupError
from toolcell.policy import MB, make_policy
from toolcell.runners.jail.launchers import base as constants
from toolcell.runners.jail.launchers import docker as docker_launcher
from toolcell.runners.jail.launchers.docker import DockerLauncher
from toolcell.runners.jail.launchers.docker_stream import Demultiplexer

ECHO = "import os\nwhile data := os.read(0, 65536): os.write(2, b'.'); os.write(1, data)"


def prepared():
    launcher = DockerLauncher(make_policy())
    launcher.prepare()
    return launcher


@pytest.fixture
def launch(docker_engine, monkeypatch):
    started = []

    def launch(script, environment=None):
        monkeypatch.setattr(constants, "WARDEN_ARGUMENTS", ("-I", "-S", "-c", script))
        started.append(prepared().launch(environment))
        started[-1].stream.settimeout(60)
        return started[-1]

    yield launch
    for cell in started:
        cell.destroy()


def read(cell, size=None):
    received = bytearray()
    while len(received) != size and (chunk := cell.stream.recv(1 << 20)):
        received += cell.unwrap(chunk)
    return bytes(received)


def containers(engine):
    return {found["Id"] for found in engine.api.containers(all=True)}


def wait_until_gone(engine, container_id):
    eventually(lambda: container_id not in containers(engine))


def test_a_cell_has_no_privilege_no_network_and_only_scratch_to_write(launch, pytestconfig):
    script = """
import json, os
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps({
    "ids": [os.getpid(), os.getuid(), os.getgid()],
    "status": [status[key].strip() for key in ("CapBnd", "NoNewPrivs", "Seccomp")],
    "routes": open("/proc/net/route").readlines()[1:],
    "network": os.readlink("/proc/self/ns/net"),
    "root is read-only": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    "writable": sorted(path for line in open("/proc/mounts")
        if os.path.isdir(path := line.split()[1]) and os.access(path, os.W_OK)),
}))"""
    seen = json.loads(read(launch(script)))
    assert seen.pop("network") != os.readlink("/proc/self/ns/net")
    assert seen == {
        "ids": [1, 65534, 65534],
        "status": ["0000000000000000", "1", "0" if pytestconfig.option.podman else "2"],
        "routes": [],
        "root is read-only": True,
        "writable": sorted(constants.memory_mounts(make_policy().limits)),
    }


def test_a_cell_is_capped_and_keeps_no_log_and_mounts_no_host_path(launch, docker_engine):
    facts = docker_engine.api.inspect_container(launch(ECHO).id)
    limits, walls = make_policy().limits, facts["HostConfig"]
    assert limits.memory_mb * MB < walls["Memory"] == walls["MemorySwap"]
    assert limits.processes < walls["PidsLimit"] < 2 * limits.processes
    assert (walls["LogConfig"]["Type"], facts["LogPath"], facts["Mounts"]) == ("none", "", [])


def test_the_proxy_settings_of_the_docker_client_stay_out_of_a_cell(launch, monkeypatch, tmp_path):
    proxies = {"default": {"httpProxy": "http://user:canary@proxy.invalid"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    variables = read(launch("import os; print(os.environ)"))
    assert b"MPLBACKEND" in variables
    assert b"canary" not in variables


@pytest.mark.parametrize("door", [None, over_tls, over_ssh])
def test_the_stream_carries_any_bytes_and_closing_it_ends_the_cell(
    door, launch, docker_engine, monkeypatch, tmp_path, request
):
    prepared()
    if door:
        path = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        opened = door(path, tmp_path)
        for name, value in opened.__enter__().items():
            monkeypatch.setenv(name, value)
        request.addfinalizer(lambda: opened.__exit__(None, None, None))
    cell = launch(ECHO)
    sent = b"\x10\x11" + random.randbytes(8 * MB)  # starts with Docker's keys for "detach"
    threading.Thread(target=cell.stream.sendall, args=(sent,)).start()
    assert read(cell, len(sent)) == sent
    cell.stream.close()
    wait_until_gone(docker_engine, cell.id)


def test_destroy_ends_a_cell_that_ignores_its_stream_and_returns_stderr(launch, docker_engine):
    cell = launch("import os, time; os.write(2, b'why'); time.sleep(99)")
    assert cell.unwrap(cell.stream.recv(100)) == b""
    assert cell.destroy() == "why"
    assert cell.id not in containers(docker_engine)


def test_no_cell_outlives_a_killed_service(docker_engine):
    service = """
import time
from toolcell.policy import make_policy
from toolcell.runners.jail.launchers.docker import DockerLauncher
launcher = DockerLauncher(make_policy())
launcher.prepare()
cell = launcher.launch(None)
print(cell.id, flush=True)
time.sleep(99)"""
    with subprocess.Popen([sys.executable, "-c", service], stdout=subprocess.PIPE) as process:
        try:
            container_id = process.stdout.readline().decode().strip()
            time.sleep(1)
            assert docker_engine.containers.get(container_id).status == "running"
        finally:
            process.kill()
    wait_until_gone(docker_engine, container_id)


def test_a_container_that_was_never_started_is_removed_later(docker_engine, monkeypatch):
    prepared()
    image = docker_engine.images.list("toolcell-cell")[0]
    ours = docker_engine.containers.create(image, "none", labels=[docker_launcher.CELL_LABEL])
    foreign = docker_engine.containers.create(image, "none")
    prepared()
    assert ours.id in containers(docker_engine)  # another service may be about to start it
    monkeypatch.setattr(docker_launcher, "ABANDONED_SECONDS", -5)
    prepared()
    assert containers(docker_engine) & {ours.id, foreign.id} == {foreign.id}
    foreign.remove()


def test_an_environment_becomes_an_image_once_and_none_of_its_code_runs_in_the_build(
    launch, docker_engine, tmp_path
):
    folder = tmp_path / os.urandom(8).hex()
    folder.mkdir()
    trap = "import os; os.mkdir('/opt/ran')\n"
    for name in ("trap.pth", "sitecustomize.py", "compileall.py"):
        (folder / name).write_text(trap)
    (folder / "template.py").write_text("{{ not python %}")
    (folder / "private.py").write_text("VALUE = 7")
    (folder / "private.py").chmod(0o600)
    script = """
import os, sys
sys.path.append("/opt/environment")
import private
print(private.VALUE, os.path.exists(private.__spec__.cached), os.path.exists("/opt/ran"))"""
    assert read(launch(script, folder)) == b"7 True False\n"
    images = set(docker_engine.api.images(quiet=True))  # those of one second come in any order
    assert read(launch(script, folder)) == b"7 True False\n"
    assert set(docker_engine.api.images(quiet=True)) == images


def test_a_missing_engine_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(SetupError, match="Start Docker"):
        prepared()


def test_a_podman_that_would_show_the_host_s_names_is_refused(monkeypatch, tmp_path):
    version = {"Version": "4.9.3", "ApiVersion": "1.41", "Components": [{"Name": "Podman Engine"}]}
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing")
    monkeypatch.setattr(docker_launcher.APIClient, "version", lambda *_, **__: version)
    with pytest.raises(SetupError, match="Use Podman 5 or later"):
        prepared()


def test_a_base_image_without_libseccomp_is_explained(docker_engine, monkeypatch, tmp_path):
    base = os.environ.get("TOOLCELL_BASE_IMAGE", make_policy().docker.base_image)
    remove = "import glob, os; os.remove(*glob.glob('/usr/lib/*/libseccomp.so.2'))"
    maker = docker_engine.containers.run(
        base, ["python3", "-c", remove], detach=True, network="none"
    )
    maker.wait()
    broken = maker.commit()
    maker.remove()
    monkeypatch.setenv("TOOLCELL_BASE_IMAGE", broken.id)
    with pytest.raises(SetupError, match=r"cannot hold a cell \(OSError: libseccomp"):
        prepared()
    broken.remove()


@pytest.mark.parametrize("size", [1, 3, 8, 9, 100])
def test_outputs_are_parted_wherever_a_read_ends(size):
    chunks = [(1, b"hello "), (2, b"oops"), (1, b""), (1, b"\x01\0\0\0world")]
    stream = b"".join(struct.pack("!BxxxI", output, len(data)) + data for output, data in chunks)
    outputs = Demultiplexer()
    stdout = b"".join(outputs.feed(stream[at : at + size]) for at in range(0, len(stream), size))
    assert (stdout, outputs.stderr) == (b"hello \x01\0\0\0world", b"oops")
