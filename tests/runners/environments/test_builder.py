"""The environments that real uv builds from a folder of wheels, and how they are pruned."""

import asyncio
import marshal
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.jails import as_function, opened
from support.server import eventually
from support.wheels import environments_in, local_index
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB
from toolcell.runners.environments import builder
from toolcell.runners.environments.disk_cache import prune, size_of
from toolcell.runners.environments.requirements import GUEST_REQUIREMENT
from toolcell.runners.environments.target import Platform


@pytest.fixture
def publish(tmp_path, monkeypatch):
    return local_index(tmp_path, monkeypatch)


def refusal(function, *arguments):
    with pytest.raises(ToolcellError) as caught:
        function(*arguments)
    assert caught.value.code == "definition_load_error"
    return caught.value.message


def test_the_whole_closure_is_pinned_and_stays_so_until_it_is_old(publish, tmp_path, monkeypatch):
    publish("top", "1.0", "under>=1")
    publish("under", "1.0")
    pins = (GUEST_REQUIREMENT, "top==1.0", "under==1.0")
    assert environments_in(tmp_path).resolve(["top"]) == pins
    publish("under", "2.0")
    assert environments_in(tmp_path).resolve(["Top"]) == pins
    monkeypatch.setattr(builder, "RESOLUTION_SECONDS", -1)
    assert "under==2.0" in environments_in(tmp_path).resolve(["top"])


def test_wheels_and_markers_are_those_of_the_cell_not_of_the_host(publish, tmp_path):
    publish("top", "1.0", "native; python_version == '3.13' and platform_machine == 'aarch64'")
    fitting = "cp313-cp313-manylinux_2_28_aarch64"
    for tag in (fitting, "cp313-cp313-manylinux_2_39_aarch64", "cp311-cp311-manylinux_2_28_x86_64"):
        publish("native", "1.0", tag=tag)
    environments = environments_in(tmp_path, Platform("3.13.1", "aarch64", "2.30"))
    folder = environments.build(environments.resolve(["top"])).path
    assert fitting in (folder / "native.py").read_text()


def test_no_code_of_a_package_runs_outside_the_jail(publish, tmp_path):
    canary = tmp_path / "canary"
    trap = f"import os; os.mkdir({str(canary)!r})\n"
    names = ("trap.pth", "sitecustomize.py", "compileall.py", "concurrent.py", "trap.py")
    publish("trap", "1.0", files=dict.fromkeys(names, trap))
    (tmp_path / "setup.py").write_text(trap)
    with tarfile.open(tmp_path / "index/unbuilt-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "setup.py", "unbuilt-1.0/setup.py")
    environments = environments_in(tmp_path)
    folder = environments.build(environments.resolve(["trap"])).path
    assert "unbuilt" in refusal(environments.resolve, ["unbuilt"])
    assert not canary.exists()
    subprocess.run([sys.executable, folder / "trap.py"], check=True)
    assert canary.exists()


def test_a_folder_is_compiled_readable_by_all_and_names_no_host_path(publish, tmp_path):
    publish("top", "1.0", files={"template.py": "{{ not python %}"})
    umask = os.umask(0o077)
    try:
        folder = environments_in(tmp_path).build(("top==1.0",)).path
    finally:
        os.umask(umask)
    paths = [folder, *folder.rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o755, 0o644}
    contents = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert str(tmp_path).encode() not in contents
    assert sys.executable.encode() not in contents
    [bytecode] = folder.rglob("*.pyc")
    assert marshal.loads(bytecode.read_bytes()[16:]).co_filename == "/opt/environment/top.py"


def test_builders_that_race_all_get_the_same_whole_folder(publish, tmp_path):
    publish("top", "1.0", files={f"part{n}.py": "" for n in range(50)})

    def build(_):
        folder = environments_in(tmp_path).build(("top==1.0",)).path
        return folder.stat().st_ino, len(list(folder.rglob("*.pyc")))

    with ThreadPoolExecutor(6) as pool:
        [(_, compiled)] = set(pool.map(build, range(6)))
    assert compiled == 51


def test_a_failed_build_leaves_nothing_and_can_be_tried_again(publish, tmp_path):
    publish("top", "1.0")
    wheel = tmp_path / "index/top-1.0-py3-none-any.whl"
    wheel.write_bytes(wheel.read_bytes()[:100])
    environments = environments_in(tmp_path)
    with pytest.raises(ToolcellError) as caught:
        environments.build(("top==1.0",))
    assert str(tmp_path) not in caught.value.message
    publish("top", "1.0")
    assert (environments.build(("top==1.0",)).path / "top.py").exists()


def test_a_conflict_names_both_sides(publish, tmp_path):
    publish("top", "1.0", "under>=2")
    message = refusal(environments_in(tmp_path).resolve, ["top", "under<2"])
    assert "under>=2" in message
    assert "under<2" in message


def test_an_index_that_is_down_is_not_blamed_on_the_tool(tmp_path, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", "http://{}:{}".format(*unanswered.getsockname()))
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        with pytest.raises(ToolcellError) as caught:
            environments_in(tmp_path).resolve(["six"])
    assert (caught.value.code, caught.value.retryable) == ("jail_unavailable", True)


def test_a_stored_pin_is_checked_like_a_declared_one(tmp_path):
    assert "refused" in refusal(environments_in(tmp_path).build, ("--no-index",))


def test_an_install_stops_when_the_disk_runs_low_and_leaves_nothing(publish, tmp_path, monkeypatch):
    publish("top", "1.0")
    real = shutil.disk_usage

    def full_once_unpacked(path):
        unpacked = any(tmp_path.glob("environments/*.draft/top.py"))
        return real(path)._replace(free=0) if unpacked else real(path)

    monkeypatch.setattr(shutil, "disk_usage", full_once_unpacked)
    with pytest.raises(ToolcellError, match="disk space"):
        environments_in(tmp_path).build(("top==1.0",))
    assert list(tmp_path.rglob("top.py")) == []


def test_environments_share_the_files_and_bytecode_of_a_package(publish, tmp_path):
    publish("top", "1.0")
    publish("other", "1.0")
    environments = environments_in(tmp_path)
    first = environments.build(("top==1.0",)).path
    (tmp_path / "index/top-1.0-py3-none-any.whl").unlink()
    second = environments.build(("other==1.0", "top==1.0")).path
    [bytecode] = first.rglob("top.*.pyc")
    assert bytecode.samefile(second / bytecode.relative_to(first))


def publish_large(publish, *names):
    for name in names:
        publish(name, "1.0", files={f"{name}.bin": os.urandom(800 * KB)})
    return [(f"{name}==1.0",) for name in names]


def installed(tmp_path):
    return {path.stem for path in tmp_path.glob("environments/**/*.bin")}


def test_the_least_recently_used_go_when_the_total_passes_the_limit(publish, tmp_path):
    a, b, c = publish_large(publish, "a", "b", "c")
    environments = environments_in(tmp_path, disk_mb=2)
    for pins in (a, b, a, c):
        environments.build(pins)
    assert installed(tmp_path) == {"a", "c"}
    assert (environments.build(b).path / "b.bin").stat().st_size == 800 * KB
    assert installed(tmp_path) == {"b", "c"}


def test_one_in_use_stays_whoever_prunes_and_however_old(publish, tmp_path, monkeypatch):
    a, b = publish_large(publish, "a", "b")
    environments = environments_in(tmp_path)
    held = environments.build(a)
    environments.build(environments.resolve(b))
    environments.prune()
    assert installed(tmp_path) == {"a", "b"}
    assert (tmp_path / "environments/cache").is_dir()

    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    environments_in(tmp_path).prune()
    assert installed(tmp_path) == {"a"}
    assert (held.path / "a.bin").exists()
    del held
    environments.prune()
    assert list((tmp_path / "environments").iterdir()) == []


def test_a_cell_keeps_its_environment_and_a_call_brings_a_pruned_one_back(publish, tmp_path):
    pins = sum(publish_large(publish, "a"), ())
    (tmp_path / "environments").mkdir()

    def is_pruned():
        prune(tmp_path / "environments", most_bytes=0, unused_seconds=0)
        return not installed(tmp_path)

    with opened("bubblewrap", tmp_path, pool={"idle_seconds": 1}) as jail:
        job = jail.job(as_function("time.sleep(0.5); import a; return a.TAG"))
        job.program = replace(job.program, requirements=pins)
        running = jail.begin(job)
        eventually(lambda: jail.pool.stats().busy)
        while not running.done():
            assert not is_pruned()
        assert running.result().result == b'"py3-none-any"'
        eventually(is_pruned)
        assert jail.run(job).result == b'"py3-none-any"'


def test_folders_with_no_note_count_towards_the_limit(tmp_path):
    for name in ("cache", "0123", "4567.draft"):
        (tmp_path / "environments" / name).mkdir(parents=True)
        (tmp_path / "environments" / name / "file").write_bytes(os.urandom(2 * MB))
    environments_in(tmp_path, disk_mb=1).prune()
    assert size_of(tmp_path / "environments") < MB


def test_one_that_could_never_fit_is_refused_and_names_the_setting(publish, tmp_path):
    pins = sum(publish_large(publish, "a", "b", "c"), ())
    assert "dependencies.disk_mb" in refusal(environments_in(tmp_path, disk_mb=1).build, pins)


def test_a_caller_with_many_builds_holds_one_thread_and_delays_nobody_else(publish, tmp_path):
    publish("top", "1.0")
    environments, may_end = environments_in(tmp_path), threading.Event()

    async def race():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        slow = [asyncio.create_task(environments.in_turn("busy", may_end.wait)) for _ in range(20)]
        await asyncio.sleep(0)
        slow[0].cancel()
        try:
            return await asyncio.wait_for(environments.use(("top==1.0",), "other"), 60)
        finally:
            may_end.set()
            await asyncio.wait(slow)

    assert (asyncio.run(race()).path / "top.py").exists()
