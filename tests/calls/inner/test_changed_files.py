"""What a tool does at a path that code passed happens at that path, as with a plain function."""

import pytest

from support.server import ok, refused

LIBRARY = """
import os, sqlite3
from pathlib import Path

def append(log: Path) -> int:
    with open(log, "a") as file:
        file.write("x")
    return len(log.read_text())

def tidy(folder: Path) -> dict:
    (folder / "done").mkdir(exist_ok=True)
    (folder / "kept.txt").touch()
    moved = [each.rename(folder / "done" / each.name) for each in folder.glob("*.csv")]
    return {"moved": moved, "all": folder, "done": folder / "done", "kept": folder / "kept.txt"}

def mark(files: list[Path]) -> list[Path]:
    for each in files:
        each.write_text(each.read_text().upper())
    return files

def beside(file: Path) -> Path:
    (folder := file.with_suffix("")).mkdir()
    (folder / "part.txt").write_text("part")
    return folder

def site(name: str) -> Path:
    os.makedirs("site/css")
    Path("site/css/a.css").write_text(name)
    return Path("site")

def insert(file: Path) -> None:
    db = sqlite3.connect(file)
    db.executescript("create table if not exists t (n); insert into t values (1)")
    db.close()
"""
START = "import os\nfrom pathlib import Path\n"


@pytest.fixture(params=["jailed", "trusted"])
def result(request, agent, admin):
    def result(name, code):
        author = agent if request.param == "jailed" else admin
        author.add(LIBRARY, name=name, mode="read_only")
        reply = ok(agent.run(START + code))
        assert reply["stdout"] == ""
        return reply["result"], sorted(file["path"] for file in reply["files"])

    return result


def test_a_file_that_a_tool_changes_is_changed(result):
    code = "Path('log').touch()\n[tools.append('log') for _ in range(3)], Path('log').read_text()"
    assert result("append", code) == ([[1, 2, 3], "xxx"], ["log"])


def test_files_of_one_name_each_go_back_to_their_own_place(result):
    code = """
paths = ['jan/a', 'feb/a', 'mar/a']
for path, text in zip(paths, ['jan', 'feb', 'SAME']):
    os.mkdir(path[:3]), Path(path).write_text(text)
tools.mark(paths) == paths, [Path(path).read_text() for path in paths]
"""
    assert result("mark", code)[0] == [True, ["JAN", "FEB", "SAME"]]


def test_a_directory_gets_new_files_and_loses_moved_ones(result):
    code = "os.mkdir('in'), Path('in/a.csv').touch(), Path('in/kept.txt').touch()\ntools.tidy('in')"
    found = {"moved": ["in/done/a.csv"], "all": "in", "done": "in/done", "kept": "in/kept.txt"}
    assert result("tidy", code) == (found, ["in/done/a.csv", "in/kept.txt"])


def test_an_empty_directory_is_filled(result):
    assert result("tidy", "os.mkdir('out')\ntools.tidy('out')['kept']")[1] == ["out/kept.txt"]


def test_a_returned_directory_is_the_new_one(result):
    code = "os.mkdir('site'), Path('site/old').touch()\nnew = tools.site('new')\n"
    assert result("site", code + "Path(new, 'css/a.css').read_text()")[0] == "new"
    assert result("beside", "Path('a.zip').touch()\nos.listdir(tools.beside('a.zip'))")[0] == [
        "part.txt"
    ]


def test_a_jailed_tool_makes_a_file_that_was_not_there(agent):
    agent.add(LIBRARY, name="append")
    code = "[tools.append(path) for path in ('log', 'log', '/tmp/log', '/tmp/log')]"
    assert ok(agent.run(code))["result"] == [1, 2, 1, 2]


def test_another_agent_s_tool_changes_only_its_copy(agent, user):
    user("agent").add(LIBRARY, name="append")
    agent.upload("log", b"old")
    reply = ok(agent.run("tools.append('log'), tools.append('log'), open('log').read()"))
    assert reply["result"] == [4, 4, "old"] and reply["stdout"].count("log is unchanged") == 1
    assert "/mnt/data/append-1/log" in reply["stdout"]


def test_a_file_that_the_code_has_open_is_left_alone(agent):
    agent.add(LIBRARY, name="insert")
    code = """
        import sqlite3
        tools.insert("a.db")
        db = sqlite3.connect("a.db")
        tools.insert("a.db")
        db.execute("select count(*) from t").fetchone()
    """
    reply = ok(agent.run(code))
    assert reply["result"] == [1] and "since your code has it open" in reply["stdout"]


def test_of_two_changes_at_once_the_later_is_kept_as_a_copy(agent):
    source = """
        import pathlib, time
        def slowly(file: pathlib.Path, text: str) -> None:
            time.sleep(1)
            file.write_text(text)
    """
    agent.add(source)
    agent.upload("a", b"0")
    code = """
        import asyncio, glob
        await asyncio.gather(tools.slowly.aio("a", "1"), tools.slowly.aio("a", "2"))
        sorted(open(path).read() for path in ("a", *glob.glob("slowly-*/a")))
    """
    reply = ok(agent.run(code))
    assert reply["result"] == ["1", "2"] and "changed it meanwhile" in reply["stdout"]


def test_a_tool_that_fails_changes_nothing(agent):
    agent.add("import pathlib\ndef half(it: pathlib.Path):\n    it.write_text('new')\n    int('x')")
    agent.upload("a", b"old")
    code = "try: tools.half('a')\nexcept ValueError as error: print(error.code)\nopen('a').read()"
    reply = ok(agent.run(code))
    assert (reply["result"], reply["stdout"]) == ("old", "execution_failed\n")


def test_an_empty_directory_fills_no_static_slot(agent, admin):
    admin.add(LIBRARY, name="tidy", mode="read_only", static_params=["folder"])
    refused(
        agent.run("import os\nos.mkdir('chosen')\ntools.tidy('chosen')"), "fluid_to_static_sink"
    )


@pytest.mark.parametrize("annotation", ["os.PathLike", "str | os.PathLike[str]"])
def test_a_path_like_parameter_is_a_path(agent, admin, tmp_path, annotation):
    (canary := tmp_path / "canary").write_text("private")
    admin.add(
        f"import os\ndef cat(it: {annotation}):\n    return open(it).read()", mode="read_only"
    )
    refused(agent.call("cat", {"it": str(canary)}), "fluid_to_static_sink")
    agent.upload("a", b"mine")
    assert ok(agent.run("tools.cat('a')"))["result"] == "mine"


def test_a_submit_warns_of_a_parameter_that_gets_no_file(agent, admin):
    names = iter(["aa", "bb", "cc", "dd"])

    def warned(author, parameter, **options):
        source = f"from pathlib import Path\ndef {next(names)}({parameter}) -> None: ..."
        reply = ok(author.submit(source, mode="read_only", **options))
        return [each for each in reply["warnings"] if "path" in each]

    assert "no file" in warned(agent, "of: dict[str, Path]")[0]
    assert warned(agent, "path: str, files: list[Path]") == []
    assert "on the server" in warned(admin, "path: str")[0]
    assert warned(admin, "path: str", static_params=["path"]) == []
