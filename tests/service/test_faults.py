"""Under load, processes are killed, the disk fills and the database locks. Nothing is lost."""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import product
from pathlib import Path

import pytest

from support.load import POLICY, Load
from support.load_steps import STEPS, mounted_read, mounted_write, plan
from support.mounted import unmount_all
from support.processes import Process, with_constant
from support.samples import sender, sent
from support.server import Server, eventually, ok, refused

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
DISK = 64 << 20
IN_DOUBT = ("in_progress", "outcome_unknown")
KINDS = ("warden", "zygote", "worker", "launcher", "snapshot")
PROGRAMS = {"worker": "toolcell.runners.trusted.worker_main", "stdio": "mcp_server.py"}
SMALL_DISK_TESTS = []

pytestmark = pytest.mark.timeout(300 + 60 * (ROUNDS - 1))


@pytest.fixture
def start_load(tmp_path):
    with ExitStack() as loads:
        yield lambda server, **options: loads.enter_context(
            closing(Load(server, tmp_path, **options))
        )


@pytest.fixture(scope="module")
def impatient_server(tmp_path_factory):
    """It waits only a second for a locked database."""
    program = with_constant("store.database", "LOCK_SECONDS", 1)
    started = Server(tmp_path_factory.mktemp("impatient") / "data", policy=POLICY, program=program)
    yield started
    started.stop()


def members(server, kind):
    """The server's own processes of one kind."""
    children = Process.of(server.process.pid).children()
    if program := PROGRAMS.get(kind):
        return [child for child in children if program in child.read("cmdline")]
    for launcher in random.sample(children, len(children)):  # reading all cells would be slow
        for warden in launcher.children():
            if warden.status("NSpid") == 1:
                zygotes = sorted(warden.children(), key=lambda each: int(each.started))[:1]
                if kind == "snapshot":
                    return [e for e in warden.descendants() if e.is_held and e not in zygotes]
                return {"launcher": [launcher], "warden": [warden], "zygote": zygotes}[kind]
    return []


def kill_one(server, kind):
    """Returns the processes that were beneath it."""
    while True:
        victim = random.choice(eventually(lambda: members(server, kind), 90))
        beneath = victim.descendants()
        with suppress(ProcessLookupError):
            os.kill(victim.pid, signal.SIGKILL)
            return beneath


def all_end(processes):
    eventually(lambda: not any(each.is_running for each in processes))


def is_whole_again(load):
    """Calls succeed, with no failure tolerated; the record is complete; the log shows no bug."""
    load.tolerated, load.steps = set(), STEPS
    with load:
        load.wait_for(200)
    load.take_each_step()
    load.check_nothing_is_lost_or_repeated()
    load.verify_record()
    assert '"trace"' not in load.server.log.read_text()


def test_killing_a_process_fails_only_the_calls_in_it(start_server, start_load):
    # A snapshot that is killed while it is being made is not tried again for so long.
    program = with_constant("runners.jail.preparer", "RETRY_SECONDS", 1)
    server = start_server(policy=POLICY | {"pool": {"idle_seconds": 2}}, program=program)
    failures = ("execution_failed", "jail_unavailable", "definition_load_error", *IN_DOUBT)
    load, beneath = start_load(server, tolerated=failures, rare=10), []
    victims = KINDS * 3 * ROUNDS
    with load:
        for kind in victims:
            load.wait_for(random.randrange(10, 40))
            beneath += kill_one(server, kind)
    print(f"{len(victims)} kills in cells and workers: {load.summary()}")
    assert load.interruptions.total() <= 2 * len(victims)
    kill_mounted_servers(load)
    is_whole_again(load)
    unmount_all(load.admin)
    eventually(lambda: not Process.of(server.process.pid).children())  # not even a zombie
    all_end(beneath)


def kill_mounted_servers(load):
    """Only the steps that use one may fail, and those are taken more often meanwhile."""
    mounted = {mounted_read: 5000, mounted_write: 1500, plan: 500}
    load.steps = STEPS | mounted
    load.tolerated = {"server_unavailable", "execution_failed", *IN_DOUBT}
    load.interruptions.clear()
    load.interrupted.clear()
    calls = len(load.acknowledged)
    with load:
        for _ in range(ROUNDS):
            load.wait_for(random.randrange(10, 40))
            kill_one(load.server, "stdio")
            load.wait_for(random.randrange(10, 40))
            load.remotes["http"].start()  # which first kills it
        load.wait_for(10)
    calls = len(load.acknowledged) - calls
    print(f"{2 * ROUNDS} kills of mounted servers: {calls:,} calls; {dict(load.interruptions)}")
    assert load.interrupted.keys() <= {step.__name__ for step in mounted}


def test_killing_the_service_loses_and_repeats_nothing(
    start_server, start_load, database_url, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    server = start_server(policy=POLICY, database=database_url)
    load = start_load(server, tolerated=("no reply", *IN_DOUBT), rare=20)
    with load:
        for _ in range(ROUNDS):
            load.wait_for(random.randrange(50, 300))
            beneath = Process.of(server.process.pid).descendants()
            assert '"trace"' not in server.log.read_text()
            server.kill()
            all_end(beneath)
            eventually(lambda: not any(scratch.iterdir()))
            server.start()
        load.wait_for(50)
    print(f"{ROUNDS} kills of the service: {load.summary()}")
    is_whole_again(load)


def other_writer(server):
    return sqlite3.connect(server.data / "toolcell.db", timeout=60)


def test_a_locked_database_refuses_calls_and_still_answers_reads(impatient_server, start_load):
    server = impatient_server
    load = start_load(server, tolerated=("store_unavailable", *IN_DOUBT), rare=10)
    with load, closing(other_writer(server)) as other:
        for _ in range(ROUNDS):
            load.wait_for(100)
            refusals = load.interruptions["store_unavailable"]
            other.execute("BEGIN IMMEDIATE")
            eventually(lambda: load.interruptions["store_unavailable"] > refusals + 2)  # noqa: B023
            assert ok(load.agent.get("/tools"))["items"]
            other.rollback()
        load.wait_for(50)
    print(f"{ROUNDS} locks: {load.summary()}")
    is_whole_again(load)


def test_a_write_whose_output_file_cannot_be_stored_does_not_run_again(impatient_server, tmp_path):
    server, outbox, go = impatient_server, tmp_path / "outbox", tmp_path / "go"
    admin, logged = server.user("admin", workspace="other"), len(server.log.read_text())
    wait = f"while not os.path.exists({str(go)!r}): time.sleep(0.01)"
    admin.add(sender(outbox, then=f"{wait}\n    open('out.txt', 'w').write(to)"), mode="write")
    asked = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    with ThreadPoolExecutor() as pool, closing(other_writer(server)) as other:
        running = pool.submit(admin.call, "send", {"to": "a"}, key="k")
        eventually(lambda: sent(outbox))
        other.execute("BEGIN IMMEDIATE")
        go.touch()
        eventually(lambda: "database is locked" in server.log.read_text()[logged:])
        other.rollback()
    assert not running.result().is_success
    refused(admin.call("send", {"to": "a"}, key="k"), "outcome_unknown")
    assert len(sent(outbox)) == 1


def on_small_disks(test):
    """Runs a test in a mount namespace, where `small_disks` has `data` and `scratch` in it."""
    SMALL_DISK_TESTS.append(test.__name__)
    if "SMALL_DISKS" in os.environ:
        return test

    def passed_there(namespace_report):
        assert re.search(f"^PASSED .*::{test.__name__}$", namespace_report, re.M), namespace_report

    return passed_there


@pytest.fixture(scope="module")
def namespace_report(request, tmp_path_factory):
    """One pytest runs all of those tests, since starting one costs more than most of them."""
    folder = tmp_path_factory.mktemp("small-disks")
    names = [item.name for item in request.session.items if item.name in SMALL_DISK_TESTS]
    command = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent"]
    for name, disk in product(names, ("data", "scratch")):
        command += ["--size", str(DISK), "--tmpfs", folder / name / disk]
    command += [sys.executable, "-m", "pytest", "-qs", "-rA", "--basetemp", folder / "inner"]
    command += [f"{__file__}::{name}" for name in names]
    environment = os.environ | {"SMALL_DISKS": str(folder)}
    report = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
    print(report)
    return report


@pytest.fixture
def small_disks(request):
    return Path(os.environ["SMALL_DISKS"], request.node.name)


@on_small_disks
def test_a_full_disk_is_refused_until_there_is_room(
    start_server, start_load, small_disks, monkeypatch
):
    data, scratch = small_disks / "data", small_disks / "scratch"
    monkeypatch.setenv("TMPDIR", str(scratch))
    server = start_server(data=data, policy=POLICY)
    # A tool that cannot write its own output has failed, as it would anywhere.
    failures = ("store_unavailable", "jail_unavailable", "execution_failed", "resource_limit")
    load = start_load(server, tolerated=(*failures, *IN_DOUBT), rare=20)
    with load:
        for disk in [data, scratch] * ROUNDS:
            load.wait_for(100)
            target = load.interruptions.total() + 10
            fill(disk)
            if disk == data:
                refused(load.agent.post("/files?name=a", content=bytes(DISK)), "store_unavailable")
            load.wait_until(lambda: fill(disk) or load.interruptions.total() > target)  # noqa: B023
            (disk / "filler").unlink()
    print(f"{2 * ROUNDS} full disks: {load.summary()}")
    is_whole_again(load)


@on_small_disks
def test_a_file_too_large_for_the_disk_leaves_nothing_behind(start_server, small_disks):
    server = start_server(data=small_disks / "data")
    agent, other = server.user("agent"), server.user("agent")
    agent.add("def spill(mb: int) -> None:\n    open('out', 'wb').write(bytes(mb << 20))")
    agent.add("def grow(kb: int) -> str:\n    return 'a' * (kb << 10)")

    def database_mb():
        return (server.data / "toolcell.db").stat().st_size >> 20

    for reply in (
        agent.post("/files?name=a", content=bytes(DISK)),
        agent.post("/files?name=a", content=iter([bytes(1 << 20)] * 90)),  # of no stated size
        agent.call("spill", {"mb": 90}),
    ):
        assert "free space" in refused(reply, "store_unavailable")["message"]
    assert ok(agent.get(f"/calls/{reply.json()['call_id']}"))["outcome"] == "store_unavailable"
    eventually(lambda: database_mb() < 2)
    file = agent.upload("a", bytes(DISK // 2))
    ok(agent.delete(f"/files/{file['id']}"))
    eventually(lambda: database_mb() < 2)

    eventually(lambda: not agent.call("grow", {"kb": 1000}).is_success, 90)
    ok(other.call("grow", {"kb": 1}))
    server.kill()
    server.start()
    ok(other.call("grow", {"kb": 1}))


@on_small_disks
def test_approvals_stay_out_of_the_disks_reserve(start_server, small_disks):
    server = start_server(data=small_disks / "data")
    agent, admin = server.user("agent"), server.user("admin")
    agent.add("def note(text: str) -> None: pass", mode="write")
    (server.data / "filler").write_bytes(bytes(shutil.disk_usage(server.data).free - DISK // 8))
    refused(agent.call("note", {"text": "a" * 1_000_000}, key="k"), "store_unavailable")
    assert ok(admin.get("/admin/approvals"))["items"] == []


def fill(disk):
    assert shutil.disk_usage(disk).total == DISK
    with (disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(1 << 16))


def test_a_database_outside_the_data_folder_is_hidden_from_trusted_tools(start_server, tmp_path):
    (beside := tmp_path / "beside.txt").write_text("readable")
    human = start_server(database=f"sqlite:///{tmp_path}/outside.db").user("human")
    human.add(
        "def peek(path: str) -> int:\n"
        "    try: return len(open(path, 'rb').read())\n"
        "    except PermissionError: return 0"
    )
    assert ok(human.call("peek", {"path": str(beside)}))["result"] == 8
    for suffix in ("", "-wal", "-shm"):
        assert (file := tmp_path / f"outside.db{suffix}").stat().st_size
        assert ok(human.call("peek", {"path": str(file)}))["result"] == 0
