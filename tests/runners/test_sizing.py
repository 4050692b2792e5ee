"""The size of the real pools: waiting calls, greedy calls, and the service's cgroup."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import eventually, ok, refused
from toolcell.policy import MB
from toolcell.runners import cgroups
from toolcell.runners.sizing import CORES

HOG = """
    import time
    def hog(megabytes: int, seconds: float) -> int:
        held = b"x" * (megabytes << 20)
        time.sleep(seconds)
        return len(held) >> 20
"""


@pytest.mark.parametrize("role", ["agent", "human"])
def test_calls_that_wait_do_not_keep_others_from_starting(start_server, role):
    server = start_server(policy={"pool": {"drain_seconds": 0}})
    agent, count = server.user("agent"), min(4 * CORES + 2, 30)
    source = "import time\ndef nap(ctx) -> None:\n    ctx.progress('asleep')\n    time.sleep(50)"
    server.user(role).add(source, mode="read_only")
    headers = {"Prefer": "respond-async"}
    replies = [agent.post("/tools/nap/call", headers=headers) for _ in range(count)]
    for reply in replies:
        eventually(lambda reply=reply: ok(agent.get(reply.headers["location"]))["progress"])
    server.kill()


def test_greedy_calls_are_held_together_to_the_pool_s_memory(start_server):
    server = start_server(policy={"pool": {"memory_mb": 400}})
    greedy, honest = server.user("agent"), server.user("agent")
    for each in (greedy, honest):
        each.add(HOG.replace("hog", "hog" if each is greedy else "modest"))
    with ThreadPoolExecutor(4) as threads:
        hogs = [threads.submit(greedy.call, "hog", {"megabytes": 200, "seconds": 3}) for _ in "abc"]
        assert ok(honest.call("modest", {"megabytes": 30, "seconds": 2}))["result"] == 30
    stopped = [hog.result() for hog in hogs if not hog.result().is_success]
    assert 1 <= len(stopped) <= 2
    for reply in stopped:
        error = refused(reply, "resource_limit")
        assert (error["details"]["limit"], error["retryable"]) == ("pool.memory_mb", True)
    assert ok(greedy.call("hog", {"megabytes": 500, "seconds": 0.1}))["result"] == 500  # alone


@pytest.fixture
def hierarchy(tmp_path, monkeypatch):
    """Plain files in the place of the kernel's."""

    def make(membership, files):
        for path, text in {"membership": membership, **files}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
        monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b\n",
            {"a/memory.max": "4096", "a/b/memory.max": "max", "a/b/cpu.max": "150000 100000"}
            | {"a/cpu.max": "max 100000"},
        ),
        (
            "4:memory:/docker/id\n2:cpu,cpuacct:/docker/id\n0::/\n",
            {"memory/memory.limit_in_bytes": "4096", "cpu,cpuacct/cpu.cfs_quota_us": "150000"}
            | {"cpu,cpuacct/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_tightest_limit_above_the_service_counts(hierarchy, membership, files):
    hierarchy(membership, files)
    assert (cgroups.memory_limit(), cgroups.cores_limit()) == (4096, 1.5)


def test_only_a_group_that_the_service_has_to_itself_is_changed(hierarchy, monkeypatch):
    monkeypatch.setattr(os, "listxattr", lambda _: ["user.delegate"])
    files = {"a/cgroup.controllers": "cpu memory", "a/cgroup.procs": f"{os.getpid()}\n1\n"}
    own = hierarchy("0::/a\n", files) / "a"
    assert cgroups.group_for_cells(MB) is None and len(list(own.iterdir())) == 2
    (own / "cgroup.procs").write_text(f"{os.getpid()}\n")
    assert (cgroups.group_for_cells(MB) / "memory.max").read_text() == str(MB)
    assert (own / "toolcell-service/cgroup.procs").read_text() == str(os.getpid())
    assert (own / "cgroup.subtree_control").read_text() == "+memory +cpu"
