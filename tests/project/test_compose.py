"""docker-compose.yml, brought up with two replicas on an engine in a network of its own."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from support.docker_engine import Engine, private_engine
from support.docker_stand_ins import PROJECT, make_stand_ins
from support.server import User, eventually, ok, refused

CLONE_NEWNET = 0x40000000
URL = "http://127.0.0.1:8750"
UP = ("up", "--detach", "--wait", "--scale", "toolcell=2")

pytestmark = pytest.mark.timeout(900)


@dataclass
class Stack:
    engine: Engine
    variables: dict

    def compose(self, *arguments):
        program = shutil.which("docker-compose")
        command = [*([program] if program else ["docker", "compose"])]
        command += ["--file=docker-compose.yml", f"--env-file={os.devnull}", *arguments]
        done = subprocess.run(
            command, cwd=PROJECT, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-800:] + self.logs()
        return done.stdout.strip()

    def logs(self):
        return "".join(f"\n{c.name}:\n{c.logs(tail=20).decode()}" for c in self.containers())

    def containers(self, service=None):
        label = "com.docker.compose.service" + (f"={service}" if service else "")
        return self.engine.client.containers.list(all=True, filters={"label": label})

    def user(self, role):
        create = ("toolcell", "token", "create", "--role", role, "--name", os.urandom(4).hex())
        return User(URL, self.compose("exec", "-T", "toolcell", *create))

    def visit(self, action):
        """Run `action` in a thread whose 127.0.0.1 is that of the engine."""

        def inside():
            with open(f"/proc/{self.engine.pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), CLONE_NEWNET) == 0
            return action()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()


@pytest.fixture(scope="module")
def stack():
    with private_engine() as engine:
        ours = {k: v for k, v in os.environ.items() if not k.startswith(("DOCKER_", "TOOLCELL_"))}
        stack = Stack(
            engine, ours | make_stand_ins(engine, "humanize") | {"DOCKER_HOST": engine.url}
        )
        stack.compose(*UP)
        stack.visit(lambda: eventually(lambda: User(URL, "none").get("/healthz").is_success))
        yield stack


def test_no_container_has_a_privilege_and_only_the_proxy_is_published(stack):
    containers = stack.containers()
    assert len(containers) == 5
    published = []
    for container in containers:
        settings = container.attrs["HostConfig"]
        assert not settings["Privileged"]
        assert (settings["CapDrop"], settings["CapAdd"] or []) == (["ALL"], [])
        assert not any("sock" in mount["Source"] for mount in container.attrs["Mounts"])
        published += [p["HostIp"] for ports in container.ports.values() for p in ports or ()]
    assert published == ["127.0.0.1"]


def test_tools_run_in_the_jail_behind_the_proxy(stack):
    agent = stack.user("agent")

    def use():
        agent.add("import humanize\ndef size(n: int) -> str: return humanize.naturalsize(n)")
        assert ok(agent.call("size", {"n": 2000}))["result"] == "2.0 kB"
        agent.add("import pandas\ndef total() -> int: return int(pandas.Series([1, 2]).sum())")
        assert ok(agent.call("total"))["result"] == 3
        agent.add("def peek(path: str) -> str: return open(path).read()")
        error = refused(agent.call("peek", {"path": "/run/secrets/toolcell/key"}), "jail_violation")
        assert error["details"]["kind"] == "folder_escape"

    stack.visit(use)


def test_either_replica_serves_alone(stack):
    agent = stack.user("agent")
    stack.visit(lambda: agent.add("def double(n: int) -> int: return 2 * n"))
    for replica in stack.containers("toolcell"):
        replica.stop()
        stack.visit(lambda: eventually(lambda: agent.get("/healthz").is_success))
        results = stack.visit(
            lambda: [ok(agent.call("double", {"n": n}))["result"] for n in range(6)]
        )
        assert results == [0, 2, 4, 6, 8, 10]
        stack.compose(*UP)


def test_secrets_tools_and_the_record_outlast_the_containers(stack):
    agent = stack.user("agent")
    stack.visit(lambda: agent.add("def kept() -> int: return 7"))
    show = ("exec", "-T", "toolcell", "cat", "/run/secrets/toolcell/key")
    key = stack.compose(*show)
    stack.compose("down")
    stack.compose(*UP)
    assert len(bytes.fromhex(key)) == 32
    assert stack.compose(*show) == key
    stack.visit(lambda: eventually(lambda: agent.get("/healthz").is_success))
    assert stack.visit(lambda: ok(agent.call("kept"))["result"]) == 7
    stack.compose("exec", "-T", "toolcell", "toolcell", "audit", "verify")
