"""The folder in which a caller's runs work."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from sqlalchemy import select, update

from support.server import User, ok, refused
from toolcell.audit.writer import RecordWriter
from toolcell.policy import make_policy
from toolcell.provenance.file_store import Files
from toolcell.store import tables
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.liveness import Liveness


def contents(user, **params):
    files = ok(user.get("/folder", params=params))["items"]
    return {file["path"]: user.get(f"/files/{file['id']}/content").text for file in files}


@pytest.mark.each_database
def test_files_that_a_run_makes_changes_renames_and_removes(agent):
    for name in ("same", "grown", "emptied", "old", "gone"):
        agent.upload(name, name.encode())
    code = """
        import os
        assert os.getcwd() == "/mnt/data" and os.path.getsize("same") == 4
        open("same", "r+").close()
        print("!", end="", file=open("grown", "a"))
        open("emptied", "w").close()
        os.makedirs("sub/dir")
        os.rename("old", "sub/dir/new")
        os.remove("gone")
        open("/tmp/grown", "w").write("only returned")
    """
    written = [file["path"] for file in ok(agent.run(code))["files"]]
    assert written == ["emptied", "grown", "sub/dir/new", "tmp/grown"]
    assert contents(agent) == {
        "same": "same",
        "grown": "grown!",
        "emptied": "",
        "sub/dir/new": "old",
    }
    ok(agent.run("import os\nos.rename('sub', 'moved')"))
    assert ok(agent.run("open('/mnt/data/moved/dir/new').read()"))["result"] == "old"
    ok(agent.run("import os, shutil\nshutil.rmtree('moved')\nos.remove('same')"))
    assert contents(agent) == {"grown": "grown!", "emptied": ""}


def test_a_name_that_cannot_be_laid_out_again_does_not_spoil_the_folder(agent):
    assert "too long" in ok(agent.run("open(b'\\xff' * 200, 'w').close()"))["warnings"][0]
    assert ok(agent.run("import os\nos.listdir()"))["result"] == []


def test_more_names_than_a_frame_holds(agent):
    code = """
        import os
        os.makedirs(deep := "/".join(["é" * 100] * 4))
        for number in range(500): open(f"{deep}/{number}", "w").close()
    """
    assert len(ok(agent.run(code))["files"]) == 500
    ok(agent.run("import shutil\nshutil.rmtree('é' * 100)"))
    assert contents(agent) == {}


def test_a_file_has_the_time_at_which_it_was_stored(agent):
    stored = datetime.fromisoformat(agent.upload("a", b"1")["created_at"]).timestamp()
    code = "from os.path import getmtime\ngetmtime('a'), open('a').close(), getmtime('a')"
    before, _, after = ok(agent.run(code))["result"]
    assert before == after == pytest.approx(stored, abs=0.001)


def test_a_failed_run_changes_nothing(agent):
    agent.upload("a", b"1")
    refused(
        agent.run("import os\nos.remove('a')\nopen('b', 'w').close()\n1 / 0"), "execution_failed"
    )
    assert contents(agent) == {"a": "1"}


def test_nobody_else_and_no_named_tool_sees_it(agent, user):
    agent.upload("a", b"1")
    look = "import os\nos.listdir('.') + os.listdir('/mnt/data')"
    assert ok(agent.run(look))["result"] == ["a", "a"]
    assert ok(user("agent").run(look))["result"] == []
    agent.add("import os\ndef look() -> list:\n    'Look.'\n    return os.listdir('/mnt/data')")
    assert ok(agent.call("look"))["result"] == []


def test_a_run_hands_a_tool_one_file_of_its_folder_and_no_other(agent):
    agent.upload("a", b"1")
    agent.upload("b", b"2")
    agent.add("""
        import os, pathlib
        def look(file: pathlib.Path) -> list:
            return [file.read_text(), *os.listdir('/mnt/data')]
    """)
    assert ok(agent.run("tools.look(file='a')"))["result"] == ["1"]
    assert contents(agent) == {"a": "1", "b": "2"}


def test_a_run_takes_the_labels_of_what_it_opened_or_listed(admin):
    clean, dirty = admin.upload("clean", b"1"), admin.upload("dirty", b"2", flow="fluid")

    def is_fluid(code):
        return "fluid" in ok(admin.run(code))["provenance"]["labels"]

    assert not is_fluid("open('clean').read()")
    assert is_fluid("open('dirty').read()")
    assert is_fluid("import os\nos.listdir()")
    assert is_fluid("import os\nos.rename('dirty', 'renamed')") and is_fluid("open('renamed')")
    call_id = ok(admin.run("open('clean').read()"))["call_id"]
    drawn_on = {node["id"] for node in ok(admin.get(f"/lineage/{call_id}"))["nodes"]}
    assert clean["id"] in drawn_on and dirty["id"] not in drawn_on
    ok(admin.post(f"/admin/taint/{clean['id']}", json={"reason": "poisoned"}))
    assert is_fluid("open('clean').read()")
    ok(admin.run("import os\nos.remove('renamed')"))
    assert is_fluid("import os\nos.listdir()")


def test_code_finds_the_folder_however_it_gets_there(agent):
    agent.upload("a", b"1")
    assert ok(agent.run("import random\nrandom._os.stat('a').st_size"))["result"] == 1


@pytest.mark.each_database
def test_a_run_loses_nothing_that_was_written_while_it_ran(agent):
    for name in ("log.txt", "stale"):
        agent.upload(name, b"0")
    code = """
        import os, time
        print("slow", end="", file=open("log.txt", "a"))
        os.remove("stale")
        os.mkdir("out"); open("out/a", "w").write("a")
        time.sleep(1.5)
    """
    slow = ok(agent.post("/run", json={"code": code}, headers={"Prefer": "respond-async"}))
    ok(agent.run("for n in ('log.txt', 'stale', 'out'): open(n, 'a').write('f')"))
    assert len(ok(agent.get(f"/calls/{slow['call_id']}/reply?wait=60"))["warnings"]) == 2
    assert contents(agent) == {
        "log.txt": "0f",
        "log (2).txt": "0slow",
        "stale": "0f",
        "out": "f",
        "out (2)/a": "a",
    }


@pytest.mark.parametrize(
    ("slow_code", "quick_code", "expected"),
    [
        ("log", "fold", {"a.db": "0+", "a (2).db/a.db.wal": "0+"}),
        ("fold", "log", {"a.db": "0", "a.db.wal": "0+", "a (2).db": "0+"}),
        (
            "both",
            "log",
            {"a.db": "0", "a.db.wal": "0+", "a (2).db/a.db": "0+", "a (2).db/a.db.wal": "0+"},
        ),
        ("fold", "other", {"a.db": "0+", "b": "+"}),
    ],
)
def test_two_runs_never_mix_a_database_and_its_log(agent, slow_code, quick_code, expected):
    codes = {
        "log": "open('a.db.wal', 'a').write('+')",
        "fold": "import os; open('a.db', 'a').write('+'); os.remove('a.db.wal')",
        "both": "[open(name, 'a').write('+') for name in ('a.db', 'a.db.wal')]",
        "other": "open('b', 'a').write('+')",
    }
    for name in ("a.db", "a.db.wal"):
        agent.upload(name, b"0")
    code = f"{codes[slow_code]}; import time; time.sleep(4)"
    slow = ok(agent.post("/run", json={"code": code}, headers={"Prefer": "respond-async"}))
    ok(agent.run(codes[quick_code]))
    ok(agent.get(f"/calls/{slow['call_id']}/reply?wait=60"))
    assert contents(agent) == expected


def test_an_upload_replaces_its_name_and_a_deleted_file_leaves(agent):
    first, second = agent.upload("a", b"1"), agent.upload("a", b"2")
    assert contents(agent) == {"a": "2"} and agent.get(f"/files/{first['id']}/content").text == "1"
    ok(agent.delete(f"/files/{second['id']}"))
    assert ok(agent.run("import os\nos.mkdir('d')\nopen('d/x', 'w')\nos.listdir()"))["result"] == [
        "d"
    ]
    assert "directory" in ok(agent.post("/files?name=d", content=b"3"))["warnings"][0]
    assert contents(agent) == {"d/x": ""}


def test_a_model_behind_a_token_works_in_that_tokens_folder(human):
    human.upload("a", b"1")
    action = {"action": "run", "code": "open('b', 'w').write(open('a').read())"}
    ok(human.post("/dispatch", json={"name": "toolcell", "arguments": action}))
    assert contents(human) == {"a": "1", "b": "1"}


@pytest.mark.each_database
def test_a_host_fills_its_sessions_folder_which_goes_after_the_session(server, host, user):
    opened = ok(host.post("/sessions", json={}))
    given = host.upload("a", b"1", session=opened["id"])
    own = host.upload("a", b"the host's own")
    used = host.upload("b", b"2", session=opened["id"])
    ok(host.run("open(b).read()", refs={"b": used["id"]}))
    refused(user("host").get("/folder", params={"session": opened["id"]}), "not_found")
    with User(server.url, opened["token"]) as session:
        [made] = ok(session.run("open('a', 'a').write('2')"))["files"]
    assert contents(host, session=opened["id"]) == {"a": "12", "b": "2"}

    database, folders = server._database, tables.folders
    record = RecordWriter(database)
    files = Files(record, make_policy(), BlobWriter(database, Liveness(database), record.quotas))
    files.drop_ended_folders()
    assert contents(host, session=opened["id"]) == {"a": "12", "b": "2"}
    is_it = folders.c.owner.contains(opened["id"])
    with database.write() as connection:
        connection.execute(update(folders).where(is_it).values(expires_at=1))
    files.drop_ended_folders()
    gone = [ok(host.get(f"/files/{f['id']}"))["file"]["deleted"] for f in (given, made, own, used)]
    assert gone == [True, True, False, False] and contents(host, session=opened["id"]) == {}
    with database.read() as connection:
        assert connection.execute(select(folders).where(is_it)).all() == []


def test_it_outlives_the_process_and_is_the_same_on_another(start_server):
    first = start_server()
    agent = first.user("agent")
    ok(agent.run("open('a', 'w').write('kept')"))
    first.kill()
    with User(start_server(data=first.data).url, agent.token) as same:
        assert ok(same.run("open('a').read()"))["result"] == "kept"


def test_the_folder_is_bounded_in_files_and_in_bytes(start_server):
    agent = start_server(policy={"quotas": {"folder_files": 2, "files_mb": 1}}).user("agent")
    ok(agent.run("for name in 'ab': open(name, 'w').close()"))
    error = refused(agent.run("open('c', 'w').close()"), "quota_exceeded")
    assert error["details"]["quota"] == "folder_files"
    assert "limit of 2" in ok(agent.post("/files?name=c", content=b"3"))["warnings"][0]
    error = refused(agent.run("open('a', 'wb').write(bytes(2 << 20))"), "quota_exceeded")
    assert error["details"]["quota"] == "files_mb"
    ok(agent.run("import os\nos.rename('a', 'c')"))
    assert contents(agent) == {"b": "", "c": ""}

    # What runs have replaced gives way, oldest first. An upload that another replaced never does.
    uploads = [agent.upload("b", bytes([number])) for number in range(2)]
    rewrite = "open('c', 'wb').write(bytes(300_000))"
    made = [ok(agent.run(rewrite))["files"][0] for _ in range(5)]
    agent.upload("b", bytes(300_000))
    gone = [ok(agent.get(f"/files/{file['id']}"))["file"]["deleted"] for file in uploads + made]
    assert gone == [False, False, True, True, True, False, False]


def test_files_that_nobody_can_name_give_way_however_they_came(start_server):
    server = start_server(policy={"quotas": {"files_mb": 10}})
    agent, human, host = map(server.user, ("agent", "human", "host"))
    agent.add(
        "def report() -> str:\n    open('r.bin', 'wb').write(bytes(2 << 20))\n    return 'r.bin'"
    )
    session = ok(host.post("/sessions", json={}))["id"]
    for _ in range(7):
        for user in (agent, human):
            ok(user.run("import os\nos.remove(tools.report())"))
        host.upload("a", bytes(2 << 20), session=session)


def test_so_does_a_person_s_file_that_only_their_own_inner_call_has_used(start_server):
    human = start_server(policy={"quotas": {"files_mb": 7}}).user("human")
    source = "from pathlib import Path\ndef size(of: Path) -> int: return len(of.read_bytes())"
    human.add(source, mode="read_only")
    for _ in range(5):
        ok(human.run("open('a', 'wb').write(bytes(2 << 20))"))
        ok(human.run("tools.size('a')"))


def test_runs_side_by_side_do_not_take_the_room_that_the_other_has_made(start_server):
    agent = start_server(policy={"quotas": {"files_mb": 14}}).user("agent")

    def rewrite(name):
        return {
            agent.run(f"open('{name}', 'wb').write(bytes(3 << 20))").status_code for _ in range(15)
        }

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(rewrite, "ab")) == [{200}, {200}]
