"""Fixtures for tests that use a real jail directly, under each launcher."""

import os
import select
import socket
import tempfile
from pathlib import Path

import pytest

from support.jails import opened

# Each test runs on a first call under one launcher, and on a hot tool under the other.
HOT = os.environ.get("TOOLCELL_TEST_HOT", "bubblewrap")
SMALL_LIMITS = {
    "memory_mb": 128,
    "processes": 16,
    "scratch_mb": 16,
    "log_kb": 4,
    "result_mb": 1,
    "output_files": 5,
}


@pytest.fixture(scope="session", params=["bubblewrap", "docker"])
def launcher(request):
    if request.param == "docker":
        request.getfixturevalue("docker_engine")
    return request.param


@pytest.fixture(scope="session")
def jail(launcher, tmp_path_factory):
    with opened(launcher, tmp_path_factory.mktemp("data"), launcher == HOT) as jail:
        yield jail


@pytest.fixture(scope="session")
def small_jail(launcher, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with opened(launcher, data, launcher == HOT, limits=SMALL_LIMITS) as jail:
        yield jail


@pytest.fixture(scope="session")
def library_jail(tmp_path_factory):
    """Under bubblewrap a tool can import what is installed beside the tests."""
    with opened("bubblewrap", tmp_path_factory.mktemp("data"), HOT == "bubblewrap") as jail:
        yield jail


@pytest.fixture
def port():
    """A TCP and a UDP listener on one local port, which must hear nothing."""
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        udp.bind(tcp.getsockname())
        yield tcp.getsockname()[1]
        assert select.select([tcp, udp], [], [], 0)[0] == []


@pytest.fixture
def canary():
    """A path outside a cell's scratch space, to a host file that must stay as it is."""
    with tempfile.NamedTemporaryFile(dir="/var/tmp", prefix="toolcell-canary-") as file:
        path = Path(file.name)
        path.write_text("secret")
        path.chmod(0o666)
        before = path.stat()
        yield str(path)
        after = path.stat()
        assert (after.st_mode, after.st_ctime_ns) == (before.st_mode, before.st_ctime_ns)
        assert path.read_text() == "secret"
