"""Under load, processes are killed, the disk fills and the database locks. Nothing is lost."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from support.load import POLICY, Load
from support.processes import Process, with_constant
from support.samples import sender, sent
from support.server import eventually, ok, refused

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
DISK = 64 << 20
IMPATIENT = with_constant("store.database", "LOCK_SECONDS", 1)
IN_DOUBT = ("in_progress", "outcome_unknown")


def members(server):
    """The server's own processes, by kind."""
    found = {"warden": [], "zygote": [], "worker": [], "launcher": []}
    for child in Process.of(server.process.pid).children():
        if "toolcell.runners.trusted.worker_main" in child.read("cmdline"):
            found["worker"].append(child)
        for warden in child.children():
            if warden.status("NSpid") == 1:
                found["launcher"].append(child)
                found["warden"].append(warden)
                found["zygote"] += sorted(warden.children(), key=lambda each: int(each.started))[:1]
    return found


def all_end(processes):
    eventually(lambda: not any(each.is_running for each in processes))


def is_whole_again(load):
    """Calls succeed, with no failure tolerated; the record is complete; the log shows no bug."""
    load.tolerated = set()
    with load:
        load.wait_for(200)
    load.check_nothing_is_lost_or_repeated()
    load.verify_record()
    assert '"trace"' not in load.server.log.read_text()


def test_killing_wardens_zygotes_and_workers_fails_only_the_calls_in_them(start_server, tmp_path):
    server = start_server(policy=POLICY | {"pool": {"idle_seconds": 2}})
    failures = ("execution_failed", "jail_unavailable", "definition_load_error", *IN_DOUBT)
    load, kills = Load(server, tmp_path, tolerated=failures, rare=10), 0
    beneath = []
    with load:
        for kind in ["warden", "zygote", "worker", "launcher"] * 3 * ROUNDS:
            load.wait_for(random.randrange(10, 60))
            victim = random.choice(eventually(lambda: members(server)[kind]))  # noqa: B023
            beneath += victim.descendants()
            with suppress(ProcessLookupError):
                os.kill(victim.pid, signal.SIGKILL)
                kills += 1
    print(f"{kills} kills, {len(load.acknowledged)} calls: {dict(load.interruptions)}")
    assert load.interruptions.total() <= 2 * kills
    is_whole_again(load)
    eventually(lambda: not Process.of(server.process.pid).children())  # not even a zombie
    all_end(beneath)


def test_killing_the_service_loses_and_repeats_nothing(
    start_server, database_url, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    server = start_server(policy=POLICY, database=database_url)
    load = Load(server, tmp_path, tolerated=("no reply", *IN_DOUBT), rare=20)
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
    print(f"{ROUNDS} kills, {len(load.acknowledged)} calls, {len(load.written)} writes")
    is_whole_again(load)


def other_writer(server):
    return sqlite3.connect(server.data / "toolcell.db", timeout=60)


def test_a_locked_database_refuses_calls_and_still_answers_reads(start_server, tmp_path):
    server = start_server(policy=POLICY, program=IMPATIENT)
    load = Load(server, tmp_path, tolerated=("store_unavailable", *IN_DOUBT), rare=10)
    with load, closing(other_writer(server)) as other:
        for _ in range(ROUNDS):
            load.wait_for(100)
            refusals = load.interruptions["store_unavailable"]
            other.execute("BEGIN IMMEDIATE")
            eventually(lambda: load.interruptions["store_unavailable"] > refusals + 2)  # noqa: B023
            assert ok(load.agent.get("/tools"))["items"]
            other.rollback()
        load.wait_for(100)
    is_whole_again(load)


def test_a_write_whose_output_file_cannot_be_stored_does_not_run_again(start_server, tmp_path):
    server, outbox, go = start_server(program=IMPATIENT), tmp_path / "outbox", tmp_path / "go"
    admin = server.user("admin")
    wait = f"while not os.path.exists({str(go)!r}): time.sleep(0.01)"
    admin.add(sender(outbox, then=f"{wait}\n    open('out.txt', 'w').write(to)"), mode="write")
    asked = refused(admin.call("send", {"to": "a"}, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    with ThreadPoolExecutor() as pool, closing(other_writer(server)) as other:
        running = pool.submit(admin.call, "send", {"to": "a"}, key="k")
        eventually(lambda: sent(outbox))
        other.execute("BEGIN IMMEDIATE")
        go.touch()
        eventually(lambda: "database is locked" in server.log.read_text())
        other.rollback()
    assert not running.result().is_success
    refused(admin.call("send", {"to": "a"}, key="k"), "outcome_unknown")
    assert len(sent(outbox)) == 1


def test_a_full_disk_is_refused_until_there_is_room(start_server, tmp_path, monkeypatch, request):
    if "SMALL_DISKS" not in os.environ:
        return again_with_small_disks(request, tmp_path)
    data, scratch = (Path(os.environ["SMALL_DISKS"], name) for name in ("data", "scratch"))
    monkeypatch.setenv("TMPDIR", str(scratch))
    server = start_server(data=data, policy=POLICY)
    # A tool that cannot write its own output has failed, as it would anywhere.
    failures = ("store_unavailable", "jail_unavailable", "execution_failed", "resource_limit")
    load = Load(server, tmp_path, tolerated=(*failures, *IN_DOUBT), rare=20)
    with load:
        for disk in [data, scratch] * ROUNDS:
            load.wait_for(100)
            target = load.interruptions.total() + 10
            fill(disk)
            if disk == data:
                refused(load.agent.post("/files?name=a", content=bytes(DISK)), "store_unavailable")
            eventually(lambda: fill(disk) or load.interruptions.total() > target or load.failed, 90)  # noqa: B023
            (disk / "filler").unlink()
    print(f"{len(load.acknowledged)} calls: {dict(load.interruptions)}")
    is_whole_again(load)
    return None


def test_a_file_too_large_for_the_disk_leaves_nothing_behind(start_server, tmp_path, request):
    if "SMALL_DISKS" not in os.environ:
        return again_with_small_disks(request, tmp_path)
    server = start_server(data=Path(os.environ["SMALL_DISKS"], "data"))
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
    return None


def test_approvals_stay_out_of_the_disks_reserve(start_server, tmp_path, request):
    if "SMALL_DISKS" not in os.environ:
        return again_with_small_disks(request, tmp_path)
    server = start_server(data=Path(os.environ["SMALL_DISKS"], "data"))
    agent, admin = server.user("agent"), server.user("admin")
    agent.add("def note(text: str) -> None: pass", mode="write")
    (server.data / "filler").write_bytes(bytes(shutil.disk_usage(server.data).free - DISK // 8))
    refused(agent.call("note", {"text": "a" * 1_000_000}, key="k"), "store_unavailable")
    assert ok(admin.get("/admin/approvals"))["items"] == []
    return None


def again_with_small_disks(request, folder):
    """Run the same test in a mount namespace of its own."""
    command = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent"]
    for name in ("data", "scratch"):
        command += ["--size", str(DISK), "--tmpfs", folder / name]
    command += [sys.executable, "-m", "pytest", "-qs", "--basetemp", folder / "inner"]
    environment = os.environ | {"SMALL_DISKS": str(folder)}
    subprocess.run([*command, f"{__file__}::{request.node.name}"], env=environment, check=True)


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
