"""Pulling, building and pruning images: on a real engine, and on a mock for newer replies."""

import json
import os
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import docker
import pytest

from toolcell.errors import SetupError
from toolcell.policy import KB, make_policy, shipped
from toolcell.runners.jail.launchers import docker_image
from toolcell.runners.jail.launchers.docker import DockerLauncher


@pytest.fixture(params=["missing", "expired"])
def broken_helper(request, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-expired"
    helper.write_text("#!/bin/sh\necho 'your session has expired'; exit 1")
    helper.chmod(0o755)
    config = {"credsStore": request.param, "credHelpers": {"registry.invalid": request.param}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@pytest.fixture
def mock_engine(broken_helper):
    """A client, the events that answer its requests, and the paths that it has asked for."""
    events, paths = [], []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            for line in (*(json.dumps(event).encode() for event in events), b""):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with closing(docker.APIClient(f"tcp://127.0.0.1:{server.server_port}", "1.44")) as client:
            client.trust_env = False
            yield client, events, paths
        server.shutdown()


@pytest.mark.filterwarnings("ignore:docker-credential")
def test_a_pull_goes_on_without_a_broken_helper_and_reports_its_own_failure(mock_engine):
    engine, events, paths = mock_engine
    events.append({"status": "Pulling"})
    docker_image.pull(engine, "registry.invalid/python:3")
    assert len(paths) == 1
    events.append({"errorDetail": {"message": "no space left"}})
    with pytest.raises(SetupError, match=r"could not pull .*no space left"):
        docker_image.pull(engine, "registry.invalid/python:3")


def test_a_build_fails_on_error_detail_alone(mock_engine, tmp_path):
    engine, events, _ = mock_engine
    events += [{"stream": "Step 1"}, {"errorDetail": {"code": 1, "message": "no space left"}}]
    with pytest.raises(SetupError, match=r"could not build .*no space left"):
        docker_image.build(
            engine, "a:b", shipped("images/environment.Dockerfile"), "base", {}, tmp_path
        )


def environment(tmp_path):
    folder = tmp_path / os.urandom(8).hex()
    folder.mkdir()
    (folder / "data.bin").write_bytes(os.urandom(800 * KB))
    return folder


def environment_images(engine):
    return set(engine.api.images(docker_image.ENVIRONMENTS, quiet=True))


def test_docker_builds_with_a_broken_credential_helper(docker_engine, broken_helper, tmp_path):
    launcher, before = DockerLauncher(make_policy()), environment_images(docker_engine)
    launcher.prepare()
    launcher.install(environment(tmp_path))
    assert len(environment_images(docker_engine) - before) == 1


@pytest.fixture
def launcher(docker_engine):
    """With room for 2 MB of images."""
    DockerLauncher(make_policy()).prepare()  # the plain image needs more than that to build
    small = DockerLauncher(make_policy(dependencies={"disk_mb": 2}))
    small.prepare()
    return small


def test_docker_images_are_bounded_and_one_in_use_stays(
    docker_engine, launcher, tmp_path, monkeypatch
):
    def install(folder):
        before = environment_images(docker_engine)
        launcher.install(folder)
        [image] = environment_images(docker_engine) - before
        return image

    folders = [environment(tmp_path) for _ in range(3)]
    running = install(folders[0])
    cell = launcher.launch(folders[0])
    try:
        unused, newest = install(folders[1]), install(folders[2])
        assert environment_images(docker_engine) & {running, unused, newest} == {running, newest}
        later = time.time() + 8 * 86_400
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: later)
            launcher.prune()
        assert environment_images(docker_engine) & {running, newest} == {running}
    finally:
        cell.destroy()
    launcher.launch(folders[1]).destroy()  # which builds it again


def test_docker_images_share_a_large_package(docker_engine, launcher, tmp_path, monkeypatch):
    monkeypatch.setattr(docker_image, "LARGE_FOLDER", 700 * KB)
    large, made = os.urandom(800 * KB), []
    for number, content in enumerate([large, large, large, large[::-1]]):
        folder, before = tmp_path / os.urandom(8).hex(), environment_images(docker_engine)
        (folder / "large").mkdir(parents=True)
        (folder / "large/data.bin").write_bytes(content)
        (folder / "small.py").write_text(f"NUMBER = {number}")
        launcher.install(folder)
        made.append(environment_images(docker_engine) - before)
    assert list(map(len, made)) == [2, 1, 1, 2]
    assert set().union(*made) <= environment_images(docker_engine)


def test_a_host_without_linux_s_font_folders_still_gives_the_image_fonts(monkeypatch, tmp_path):
    (tmp_path / "Arial Unicode.ttf").touch()
    monkeypatch.setattr(docker_image, "MACOS", tmp_path)
    monkeypatch.setattr(docker_image, "files_in", lambda *_: {})
    assert docker_image.fonts().keys() >= {
        "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
        "/usr/share/fonts/Arial Unicode.ttf",
    }
