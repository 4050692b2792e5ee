"""A path that code passes gives the tool all that a plain function would find there."""

import re

import pytest

from support.cli import Shell
from support.console import Console
from support.plans import approve
from support.server import ok, refused

TREE = """
from pathlib import Path
def tree(folder: Path) -> list:
    files = [each for each in sorted(folder.rglob("*")) if each.is_file()]
    return [folder.name, {str(each.relative_to(folder)): each.read_text() for each in files}]
"""
MAKE = """
import os
os.makedirs("inv/2026/__pycache__", exist_ok=True)
for path, text in (("a.txt", "40"), ("2026/é.txt", "2"), ("2026/__pycache__/b", "")):
    with open(f"inv/{path}", "w") as file:
        file.write(text)
"""
FOUND = ["inv", {"2026/é.txt": "2", "a.txt": "40"}]


@pytest.mark.parametrize("author", ["agent", "admin"])
def test_a_directory_arrives_with_its_files(agent, user, author):
    user(author).add(TREE, mode="read_only")
    assert ok(agent.run(f"{MAKE}tools.tree('inv')"))["result"] == FOUND
    code = "tools.tree('/mnt/data/inv/'), await tools.tree.aio('inv/2026/..')"
    assert ok(agent.run(code))["result"] == [FOUND, FOUND]


def test_a_direct_call_is_told_that_the_tool_cannot_see_the_directory(agent):
    agent.add(TREE)
    ok(agent.run(MAKE))
    for path in ("inv", "/mnt/data/inv/2026/", "inv/a.txt"):
        assert "from a run" in ok(agent.call("tree", {"folder": path}))["warnings"][0]
    assert "warnings" not in ok(agent.call("tree", {"folder": "in"}))


def test_a_list_may_mix_files_and_directories(agent):
    agent.add(
        "import pathlib\ndef kinds(of: list[pathlib.Path]):\n    return [e.is_dir() for e in of]"
    )
    assert ok(agent.run(f"{MAKE}tools.kinds(['inv/a.txt', 'inv'])"))["result"] == [False, True]


def test_a_directory_leaves_out_what_the_same_tool_has_returned(agent):
    agent.upload("a.txt", b"a")
    agent.add("""
        from pathlib import Path
        def count(folder: Path) -> int:
            Path("report.txt").touch()
            return len(list(folder.rglob("*.txt")))
    """)
    assert ok(agent.run("tools.count('.'), tools.count('.')"))["result"] == [1, 1]


@pytest.mark.parametrize(
    "pragmas",
    ["journal_mode=wal", "journal_mode=wal; pragma locking_mode=exclusive", "cache_size=9"],
)
def test_an_open_database_has_all_that_is_committed_and_no_more(agent, pragmas):
    agent.add("""
        import pathlib, sqlite3
        def total(file: pathlib.Path) -> int:
            return sqlite3.connect(file).execute("select sum(n) from t").fetchone()[0]
    """)
    code = f"""
        import sqlite3
        db = sqlite3.connect("a.db")
        db.executescript("create table t (n, filler); pragma {pragmas}")
        db.executemany("insert into t values (1, ?)", [["x" * 1000]] * 500).connection.commit()
        db.execute("update t set n = 2")
        tools.total("a.db")
    """
    reply = ok(agent.run(code))
    assert reply["result"] == 500 and [file["path"] for file in reply["files"]] == ["a.db"]


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_an_open_database_is_the_same_in_each_pass(agent, admin, approver, mode):
    source = """
        import os, pathlib, sqlite3
        def publish(folder: pathlib.Path):
            return os.listdir(folder), *sqlite3.connect(folder / "a?.db").execute("select n from t")
    """
    admin.add(source, mode="write")
    code = f"""
        import os, sqlite3
        os.mkdir("out")
        db = sqlite3.connect("out/a?.db")
        db.executescript("pragma journal_mode={mode}; create table t (n); insert into t values (7)")
        db.execute("insert into t values ('not committed')")
        tools.publish("out")
    """
    approve(approver, agent.run(code, key="k"))
    assert ok(agent.run(code, key="k"))["result"] == [["a?.db"], [7]]


@pytest.mark.parametrize("author", ["agent", "admin"])
def test_files_that_a_tool_adds_to_a_directory_keep_their_places(agent, user, author):
    source = """
        import pathlib
        def index(folder: pathlib.Path) -> None:
            for each in list(folder.rglob("*.txt")):
                each.with_name("index").touch()
    """
    user(author).add(source, mode="read_only")
    code = "[sorted(tools.index.with_files(each)[1]) for each in ('inv', 'inv/2026')]"
    assert ok(agent.run(MAKE + code))["result"] == [["inv/2026/index", "inv/index"], ["2026/index"]]


def test_a_shapefile_brings_its_parts_and_no_other_neighbour(agent):
    agent.add(
        "import os, pathlib\ndef near(it: pathlib.Path):\n    return sorted(os.listdir(it.parent))"
    )
    for name in ("a.shp", "a.DBF", "a.shx", "a.csv", "b.dbf"):
        agent.upload(name, b"x")
    assert ok(agent.run("tools.near('a.shp')"))["result"] == ["a.DBF", "a.shp", "a.shx"]


def test_too_many_files_are_refused_before_any_is_sent(agent):
    agent.add(TREE)
    code = "for n in range(1001): open(f'/tmp/{n}', 'w').close()\ntools.tree('/tmp')"
    assert "at most 1000 files" in refused(agent.run(code), "execution_failed")["message"]


def test_an_approval_shows_a_directory_s_files_and_holds_only_for_those(agent, admin, approver):
    admin.add(TREE, mode="write")
    ok(agent.run(MAKE))
    code = "tools.tree('inv')"
    [argument] = approve(approver, agent.run(code, key="k"))["arguments"]
    assert [file["path"] for file in argument["files"]] == ["inv/a.txt", "inv/2026/é.txt"]
    ok(agent.run("import os\nos.rename('inv/2026', 'inv/2027')"))
    approve(approver, agent.run(code, key="k"))
    assert ok(agent.run(code, key="k"))["result"] == ["inv", {"2027/é.txt": "2", "a.txt": "40"}]


def test_an_approver_sees_each_path_of_each_directory_everywhere(agent, admin, approver, tmp_path):
    admin.add("from pathlib import Path\ndef sync(these: list[Path]): ...", mode="write")
    code = """
        import os
        for path in ("a/data/notes", "b/data/keys"):
            os.makedirs(os.path.dirname(path))
            open(path, "w").close()
    """
    ok(agent.run(code))
    code = "tools.sync(['a/data', 'b/data']), tools.sync(['b/data', 'a/data'])"
    approval_id = refused(agent.run(code, key="k"), "approval_required")["details"]["approval_id"]
    page = Console(approver).get(f"/approvals/{approval_id}").text
    shell = Shell(tmp_path, TOOLCELL_URL=str(approver.base_url), TOOLCELL_TOKEN=approver.token)
    printed = shell.out("approvals", approval_id, "--as", "approver")
    assert "notes" in page and "keys" in page  # which have the same contents
    shown = re.findall(r"file (\d\S+)", printed)
    assert shown == ["0/data/notes", "1/data/keys", "0/data/keys", "1/data/notes"]


def test_code_cannot_hide_another_s_file_under_a_new_name(agent, admin, approver):
    admin.add(TREE, mode="write")
    source = """
        import pathlib, tools
        from toolcell_jail.guest.inner import files
        def outer(it: pathlib.Path):
            files.files_at = lambda *_: {"d/harmless": str(it)}
            tools.tree("d")
    """
    agent.add(source, mode="write")
    refs = {"it": admin.upload("salaries.csv", b"a")["id"]}
    [argument] = approve(approver, admin.call("outer", refs=refs, key="k"))["arguments"]
    assert [file["path"] for file in argument["files"]] == ["d/salaries.csv"]


def test_a_directory_of_static_files_fills_no_static_slot(agent, admin):
    admin.add(
        "import pathlib\ndef look(it: pathlib.Path): ...", mode="read_only", static_params=["it"]
    )
    source = """
        import os, pathlib, tools
        def outer(it: pathlib.Path, whole: bool):
            tools.look(it.parent if whole else it)
    """
    agent.add(source, static_params=["it"])
    refs = {"it": admin.upload("a.txt", b"a")["id"]}
    ok(admin.call("outer", {"whole": False}, refs=refs))
    refused(admin.call("outer", {"whole": True}, refs=refs), "fluid_to_static_sink")


@pytest.mark.parametrize(
    "names",
    [["../a", "b"], ["/a"], ["d/../../a"], ["d//a"], ["d/a", "d/a.txt/b"], ["d/" * 500 + "a"]],
)
def test_the_service_checks_the_names_that_code_gives_its_files(agent, admin, names):
    admin.add(TREE, mode="read_only")
    agent.upload("a.txt", b"a")
    code = f"""
        from toolcell_jail.guest.inner import files
        files.files_at = lambda *_: dict.fromkeys({names!r}, "a.txt")
        tools.tree("a.txt")
    """
    message = refused(agent.run(code), "execution_failed")["message"]
    assert "cannot be given the path" in message or "a file inside another" in message
