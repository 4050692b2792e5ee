"""Cells under faults: their processes killed, their jobs cancelled, their service gone."""

import contextlib
import ctypes
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import toolcell_jail
from support.jails import Hooks, as_function, opened
from support.processes import Process, own_processes
from support.server import eventually
from toolcell.errors import SetupError
from toolcell.policy import make_policy, read_toml, shipped
from toolcell.runners.jail import doctor, runner
from toolcell.runners.jail.launchers import bubblewrap_checks
from toolcell_jail import landlock

BUSY = as_function("os.write(3, bytes([17, *[0] * 8])); time.sleep(1); return 7")
ROLES = ["bubblewrap", "warden", "zygote", "fork"]


@pytest.fixture
def lone_cell(tmp_path):
    """A jail of one cell, and that cell's processes by role."""
    before = own_processes()
    with opened("bubblewrap", tmp_path, pool={"cells": 1, "snapshots_mb": 0}) as jail:
        jail.value("return 1")

        def at_rest():
            """The newest process must be the waiting fork, not the last call's as it exits."""
            found = own_processes(but=before)
            return len(found) == len(ROLES) and ") S " in found[-1].read("stat") and found

        yield jail, dict(zip(ROLES, eventually(at_rest), strict=True))
    assert own_processes(but=before) == []


def begin_busy(jail):
    hooks = Hooks()
    running = jail.begin(jail.job(BUSY, hooks=hooks))
    eventually(lambda: hooks.progress_seen)
    return running


@pytest.mark.parametrize("role", ["warden", "zygote", "fork"])
def test_a_cell_that_died_while_idle_is_replaced_silently(lone_cell, role):
    jail, cell = lone_cell
    os.kill(cell[role].pid, signal.SIGKILL)
    eventually(lambda: not cell[role].is_running)
    assert jail.value("return 7") == 7


@pytest.mark.parametrize("role", ["warden", "fork"])
def test_a_cell_that_dies_in_a_job_leaves_it_unfinished(lone_cell, role):
    jail, cell = lone_cell
    running = begin_busy(jail)
    os.kill(cell[role].pid, signal.SIGKILL)
    assert (running.result().error.code, running.result().finished) == ("execution_failed", False)
    assert jail.value("return 7") == 7


def test_a_job_outlives_its_zygote(lone_cell):
    jail, cell = lone_cell
    running = begin_busy(jail)
    os.kill(cell["zygote"].pid, signal.SIGKILL)
    assert running.result().result == b"7"
    assert jail.value("return 8") == 8


def test_cancelling_a_job_stops_the_tool(lone_cell):
    jail, cell = lone_cell
    hooks = Hooks()
    running = jail.begin(jail.job(BUSY.replace("sleep(1)", "sleep(99)"), hooks=hooks))
    eventually(lambda: hooks.progress_seen)
    running.cancel()
    eventually(lambda: not any(each.is_running for each in cell.values()))


SERVICE = """
import os, sys
from pathlib import Path
from support.jails import Hooks, as_function, opened, violation
from support.server import eventually

with opened("bubblewrap", Path(sys.argv[1])) as jail:
    assert violation(jail.call("open('/etc/passwd')")) == ("folder_escape", "/etc/passwd")
    assert jail.value("return open('a').read()", files={"a": b"x"}) == "x"
    assert jail.value("os.chmod('/tmp', 0)\\nreturn os.stat('/tmp').st_mode & 0o700") == 0o700
    hooks = Hooks()
    spin = "os.fork(); os.write(3, bytes([17, *[0] * 8]))\\nwhile True: pass"
    jail.begin(jail.job(as_function(spin), hooks=hooks))
    eventually(lambda: len(hooks.progress_seen) == 2)
    print("running", flush=True)
    sys.stdin.read()
"""
TESTS = Path(__file__).parents[2]


def kill_and_see_its_cells_end(command):
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as service:
        assert service.stdout.readline() == b"running\n"
        processes = Process.of(service.pid).descendants()
        users = {each.read("status").split("Uid:")[1].split()[0] for each in processes[1:4]}
        service.kill()
    assert len(processes) >= 6
    eventually(lambda: not any(each.is_running for each in processes))
    return users


def test_no_cell_outlives_a_killed_service_or_runs_as_root(tmp_path):
    assert "0" not in kill_and_see_its_cells_end([sys.executable, "-c", SERVICE, tmp_path])


def test_the_jail_works_for_an_ordinary_user():
    with tempfile.TemporaryDirectory() as data:
        command = [sys.executable, "-c", SERVICE, data]
        if os.getuid() == 0:
            os.chown(data, 4321, 4321)
            command = [*as_ordinary_user(4321), *command]
        assert kill_and_see_its_cells_end(command) == {str(os.getuid() or 4321)}


def as_ordinary_user(uid):
    """Root's Python may be in a private home, so it is shown through a view of its own."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), TESTS.parent}
    script = ["set -e", "mount -t tmpfs none /dev/shm"]
    private = {p for f in needed for p in f.parents if not p.stat().st_mode & 0o001}
    for number, folder in enumerate(sorted(needed)):
        script.append(f"mkdir /dev/shm/{number}; mount --bind '{folder}' /dev/shm/{number}")
    script += [f"mount -t tmpfs -o mode=755 none '{parent}'" for parent in sorted(private)[:1]]
    for number, folder in enumerate(sorted(needed)):
        script.append(f"mkdir -p '{folder}'; mount --bind /dev/shm/{number} '{folder}'")
    script.append(f'exec setpriv --reuid={uid} --regid={uid} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-c", "\n".join(script), "sh"]


def test_the_data_folder_is_hidden_even_beneath_a_library():
    data = Path(tempfile.mkdtemp(dir=Path(toolcell_jail.__file__).parent, prefix="__pycache__"))
    try:
        data.chmod(0o755)
        (data / "secret").write_text("x")
        with opened("bubblewrap", data) as jail:
            assert jail.value(f"return os.listdir('/opt/toolcell/toolcell_jail/{data.name}')") == []
    finally:
        shutil.rmtree(data)


def test_a_jail_that_does_not_see_refuses_to_open(tmp_path, monkeypatch):
    def blind(path):
        settings = read_toml(path)
        if path == shipped("policies/syscalls.toml"):
            settings["allowed"].append({"names": ["connect"]})
        return settings

    monkeypatch.setattr(runner, "read_toml", blind)
    with (
        pytest.raises(SetupError, match="a connection went unseen"),
        opened("bubblewrap", tmp_path),
    ):
        pass


def test_the_doctor_passes_a_good_host():
    findings = doctor.diagnose(make_policy())
    assert [f for f in findings if not f.ok] == []
    assert findings[-1].check == "bubblewrap self-test"


def test_the_doctor_says_how_to_install_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    [failed] = [f for f in doctor.diagnose(make_policy(), "bubblewrap") if not f.ok]
    assert "apt install bubblewrap" in failed.remedy


def test_the_doctor_knows_ubuntu_s_rule_on_user_namespaces(tmp_path, monkeypatch):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(bubblewrap_checks, "SETTINGS", tmp_path)
    monkeypatch.setattr(bubblewrap_checks, "namespace_flags", lambda: ["--refused-for-any-user"])
    [failed] = [f for f in doctor.diagnose(make_policy(), "bubblewrap") if not f.ok]
    assert "/etc/apparmor.d/bwrap" in failed.remedy


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.EOPNOTSUPP, "`lsm=`"), (errno.ENOSYS, "No boot parameter helps")]
)
def test_the_doctor_offers_a_boot_parameter_only_where_one_helps(code, remedy, monkeypatch):
    def fail(*_):
        ctypes.set_errno(code)
        return -1

    monkeypatch.setattr(landlock._libc, "syscall", fail)
    [failed] = [f for f in doctor.diagnose(make_policy(), "bubblewrap") if not f.ok]
    assert remedy in failed.remedy


@pytest.mark.skipif(os.getuid() != 0, reason="they need root")
def test_the_doctor_names_a_root_that_cannot_become_nobody(monkeypatch):
    monkeypatch.setattr(bubblewrap_checks, "ROOT_FLAGS", ("--cap-drop", "ALL"))
    [failed] = [f for f in doctor.diagnose(make_policy(), "bubblewrap") if not f.ok]
    assert "root here lacks CAP_SETUID" in failed.detail


def test_a_cell_stays_the_same_size_over_many_calls(lone_cell):
    jail, cell = lone_cell

    def size_after(calls):
        for number in range(calls):
            body = "open('out', 'w').write(open('a/b').read())" if number % 2 else "return 1"
            jail.value(body, files={"a/b": b"x"})
        jail.value("return 1")
        sizes = [cell[role].read("statm").split() for role in ("warden", "zygote")]
        return sum(int(size[1]) - int(size[2]) for size in sizes)  # its own resident pages

    before = size_after(50)
    assert size_after(500) - before < 64


def test_kills_at_random_moments_never_give_a_wrong_answer(tmp_path):
    before, chance = own_processes(), random.Random(7)
    with opened("bubblewrap", tmp_path, pool={"cells": 2}) as jail:
        for _ in range(12):
            # The last round's kill may still be landing, in either cell.
            assert any(jail.call("return 0").result == b"0" for _ in range(3))
            running = [jail.begin(jail.job(as_function(f"return {n}"))) for n in range(12)]
            time.sleep(chance.random() / 100)
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(own_processes(but=before)).pid, signal.SIGKILL)
            for number, call in enumerate(running):
                if error := call.exception():
                    assert error.code == "jail_unavailable"  # its cell was killed as it started
                else:
                    assert call.result().result == b"%d" % number or not call.result().finished
    eventually(lambda: not own_processes(but=before))  # a killed cell may still be being reaped
