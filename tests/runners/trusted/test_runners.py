import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.authors import result, run
from support.processes import Process
from support.server import Server, eventually, ok, refused


@pytest.fixture(scope="module")
def in_process_server(tmp_path_factory):
    data = tmp_path_factory.mktemp("in_process") / "data"
    started = Server(data, policy={"trusted": {"in_process": True}})
    yield started
    started.stop()


@pytest.fixture
def inside(in_process_server, workspace):
    return in_process_server.user("admin", workspace=workspace)


@pytest.fixture(params=["admin", "inside"])
def either(request):
    return request.getfixturevalue(request.param)


def test_a_trusted_tool_is_loaded_once(either):
    either.add("calls = []\ndef count() -> int:\n    calls.append(1)\n    return len(calls)")
    assert [ok(either.call("count"))["result"] for _ in range(3)] == [1, 2, 3]


def test_each_call_has_its_own_logs_while_others_run(either):
    either.add("import time\ndef say(word: str):\n    time.sleep(0.1)\n    print(word)")
    words = ["one", "two", "three"]
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda word: ok(either.call("say", {"word": word})), words))
    records = [ok(either.get(f"/admin/calls/{reply['call_id']}")) for reply in replies]
    assert [record["logs"] for record in records] == [f"{word}\n" for word in words]


def test_a_tool_that_closes_its_output_does_not_break_the_next(either):
    result(either, "import sys\ndef close(): sys.stdout.close()")
    assert result(either, "def say() -> int: return print('hello') or 1") == 1


def test_a_worker_notices_a_file_at_once_after_calls_that_left_none(admin):
    admin.add("""
        left_open = []
        def maybe(write: bool) -> None:
            if write:
                left_open.append(open("out.txt", "w"))
                left_open[-1].write("unflushed")
    """)
    for write in [False, False, True, False, True, False]:
        files = ok(admin.call("maybe", {"write": write})).get("files", [])
        assert [file["size"] for file in files] == [len("unflushed")] * write


@pytest.mark.parametrize("closes_first", [False, True])
def test_an_open_file_is_flushed_though_the_tool_closed_another(start_server, closes_first):
    source = """
        import os
        left_open = []
        def swap(closes_first: bool) -> None:
            if closes_first:
                os.close(0)
            left_open.append(open("out.txt", "w"))
            left_open[0].write("unflushed")
            if not closes_first:
                os.close(0)
    """
    (admin := start_server().user("admin")).add(source)
    files = ok(admin.call("swap", {"closes_first": closes_first}))["files"]
    assert [file["size"] for file in files] == [len("unflushed")]


def test_a_loop_is_stopped_at_its_timeout(either, tmp_path):
    beat = tmp_path / "beat"
    source = f"def spin():\n    while True: open({str(beat)!r}, 'a').write('.')"
    refused(run(either, source, timeout_ms=1000), "timeout")

    def is_still():
        before = beat.stat().st_size
        time.sleep(0.2)
        return beat.stat().st_size == before

    eventually(is_still)
    assert result(either, "def fine() -> int: return 1") == 1


@pytest.mark.parametrize("statement", ["input()", "raise SystemExit(1)"])
def test_the_service_outlives_an_in_process_exit(inside, in_process_server, statement):
    refused(run(inside, f"def end(): {statement}"), "execution_failed")
    assert (
        result(inside, "import os\ndef pid(): return os.getpid()") == in_process_server.process.pid
    )


def test_in_process_tools_get_their_own_helpers_files_and_types(inside):
    file = inside.upload("in.txt", b"?")
    for name in ("json", "other"):
        source = f"""
            import json as real, _word
            from pathlib import Path
            async def {name}(file: Path) -> str:
                return real.dumps(_word.WORD + file.read_text())
        """
        inside.add(source, files=[{"path": "_word.py", "content": f"WORD = {name!r}"}])
    answers = [ok(inside.call(n, refs={"file": file["id"]}))["result"] for n in ("json", "other")]
    assert answers == ['"json?"', '"other?"']


def test_a_worker_has_the_host_but_not_the_data_folder_or_credentials(start_server, tmp_path):
    secrets = {"TOOLCELL_TOKEN": "a", "PGPASSWORD": "b", "CRM_KEY": "c"}
    server = start_server(env={**os.environ, **secrets})
    human = server.user("human")
    human.add("def read(path: str) -> str: return open(path).read()")
    names = result(human, "import os\ndef names() -> list: return list(os.environ)")
    assert secrets.keys() & names == {"CRM_KEY"}

    for folder in (tmp_path, server.data):
        (folder / "canary").write_text("alive")
    assert ok(human.call("read", {"path": str(tmp_path / "canary")}))["result"] == "alive"
    for route in ("", f"/proc/{server.process.pid}/root"):
        refused(human.call("read", {"path": f"{route}{server.data}/canary"}), "execution_failed")

    human.add("import subprocess\ndef cat(path: str) -> int: return subprocess.call(['cat', path])")
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"CANARY": "1"}) as neighbour:
        environment = {"path": f"/proc/{neighbour.pid}/environ"}
        refused(human.call("read", environment), "execution_failed")
        assert ok(human.call("cat", environment))["result"] == 1


def test_no_worker_or_child_outlives_a_killed_service(start_server):
    server = start_server()
    source = """
        import os, subprocess
        def linger() -> list:
            return [os.getcwd(), os.getpid(), subprocess.Popen(["sleep", "60"]).pid]
    """
    folder, *pids = result(server.user("human"), source)
    processes = [Process.of(pid) for pid in pids]
    assert all(each.is_running for each in processes)
    server.kill()
    eventually(lambda: not any(each.is_running for each in processes))
    assert not Path(folder).exists()


def test_in_process_a_tool_may_declare_only_what_the_service_has(inside):
    source = '# /// script\n# dependencies = ["{}"]\n# ///\ndef declares() -> int: return 1'
    assert inside.add(source.format("SQLAlchemy>=2"))["requirements"] == []
    message = refused(inside.submit(source.format("sqlalchemy<2")), "definition_load_error")[
        "message"
    ]
    assert "sqlalchemy<2" in message and "trusted.in_process" in message


def test_a_person_s_tool_that_calls_tools_gets_the_jail_s_rules_for_dependencies(inside):
    source = (
        '# /// script\n# dependencies = ["cowsay"]\n# ///\nimport tools\ndef moo(): tools.add()'
    )
    assert inside.submit(source).json()["error"]["details"]["dependencies"] == ["cowsay"]
