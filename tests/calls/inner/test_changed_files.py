"""What a tool does at a path that code passed happens at that path, as with a plain function."""

import pytest

from support.plans import approve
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

def upper(to: Path, source: Path) -> str:
    to.write_text(source.read_text().upper())
    return to.name

def done(file: Path) -> Path:
    return file.rename(file.with_suffix(".done"))

def fill(folder: Path, name: str) -> None:
    (folder / name).write_text("x")

def move(file: Path, to: Path) -> None:
    (to / file.name).write_text(file.read_text() + "!")
    file.unlink()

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


def test_a_path_in_two_parameters_gets_its_change(result):
    code = "Path('a').write_text('a')\ntools.upper('a', 'a'), Path('a').read_text()"
    assert result("upper", code)[0] == ["a", "A"]


def test_a_renamed_file_stays_beside_its_old_name(result):
    code = "os.mkdir('in'), Path('in/a.csv').touch()\ntools.done('in/a.csv')"
    assert result("done", code) == ("in/a.done", ["in/a.done"])


def test_a_temporary_file_that_the_code_holds_open_is_filled(result):
    code = "import tempfile\nwith tempfile.NamedTemporaryFile() as it:\n"
    assert (
        result("append", code + "    tools.append(it.name)\n    x = it.read()\nx.decode()")[0]
        == "x"
    )


def test_calls_at_once_change_different_files_of_one_directory(result):
    code = """
from concurrent.futures import ThreadPoolExecutor
os.mkdir('d'), [Path(f'd/{n}').touch() for n in range(12)]
list(ThreadPoolExecutor(4).map(lambda n: tools.fill('d', str(n)), range(12)))
''.join(each.read_text() for each in Path('d').iterdir())
"""
    assert result("fill", code)[0] == "x" * 12


def test_a_database_that_an_earlier_run_left_open_loses_no_row(agent):
    agent.add(LIBRARY, name="insert")
    script = "pragma journal_mode=wal; create table t (n)"
    keep = f"import ctypes, sqlite3\n(db := sqlite3.connect('w.db')).executescript({script!r})"
    reply = ok(agent.run(f"{keep}\nctypes.pythonapi.Py_IncRef(ctypes.py_object(db))"))
    assert "w.db-wal" in [file["path"] for file in reply["files"]]
    count = "import sqlite3\nsqlite3.connect('w.db').execute('select count(*) from t').fetchone()"
    assert ok(agent.run(f"tools.insert('w.db'), tools.insert('w.db')\n{count}"))["result"] == [2]


def test_text_that_is_also_a_directory_s_name_stays(agent):
    agent.add("""
        import os
        def crawl() -> dict:
            os.mkdir("shop.invalid")
            open("shop.invalid/index.html", "w").close()
            return {"domain": "shop.invalid"}
    """)
    reply = ok(agent.run("tools.crawl()"))
    assert (
        reply["result"] == {"domain": "shop.invalid"} and "crawl-1/shop.invalid" in reply["stdout"]
    )


def test_a_directory_that_another_author_s_tool_returns_is_its_whole_copy(agent, user):
    user("agent").add(LIBRARY, name="tidy")
    code = """
os.mkdir('in'), [Path('in', name).touch() for name in ('a.csv', 'other')]
os.mkdir('in/done'), Path('in/done/old').touch()
copy = Path(tools.tidy('in')['done']).parent
sorted(os.listdir('in')), sorted(str(each.relative_to(copy)) for each in copy.rglob('*'))
"""
    found = [["a.csv", "done", "other"], ["done", "done/a.csv", "done/old", "kept.txt", "other"]]
    assert ok(agent.run(START + code))["result"] == found


def test_a_change_is_made_again_when_its_call_is_replayed(agent, admin, approver):
    agent.add(LIBRARY, name="append")
    admin.add("def post(text: str) -> str:\n    return text", mode="write")
    code = "tools.append('log'), tools.append('log')\ntools.post(open('log').read())"
    approve(approver, agent.run(code, key="k"))
    assert ok(agent.run(code, key="k"))["result"] == "xx"


def test_an_error_is_of_its_built_in_type_at_any_depth_and_pickles(agent):
    agent.add("import json\ndef deep():\n    json.loads('{')")
    agent.add("import tools\ndef middle():\n    tools.deep()")
    code = """
        import pickle
        try:
            tools.middle()
        except ValueError as error:
            again = pickle.loads(pickle.dumps(error))
        isinstance(again, ValueError), isinstance(again, tools.ToolError), again.code
    """
    assert ok(agent.run(code))["result"] == [True, True, "execution_failed"]


def test_a_file_moved_into_the_directory_that_holds_it_is_kept(result):
    code = "os.mkdir('d'), (a := Path('d/a')).write_text('a')\ntools.move(a, 'd'), a.read_text()"
    assert result("move", code)[0] == [None, "a!"]


def test_a_new_directory_may_hold_another_parameter_s_new_file(agent):
    source = """
        from pathlib import Path
        def build(index: Path, out: Path) -> None:
            out.mkdir(), index.touch(), (out / "b").touch()
    """
    agent.add(source)
    reply = ok(agent.run("tools.build('o/i', 'o')"))
    assert (sorted(each["path"] for each in reply["files"]), reply["stdout"]) == (
        ["o/b", "o/i"],
        "",
    )


def test_a_file_that_becomes_a_link_is_not_removed(agent):
    source = """
        from pathlib import Path
        def relink(d: Path) -> None:
            (d / "new").write_text("new"), (d / "latest").unlink(), (d / "latest").symlink_to("new")
    """
    agent.add(source)
    code = (
        "os.mkdir('d'), Path('d/latest').touch()\ntools.relink('d')\nPath('d/latest').read_text()"
    )
    assert ok(agent.run(START + code))["result"] == "new"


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
    assert reply["result"] == [1] and "has the database open" in reply["stdout"]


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
    assert reply["result"] == ["1", "2"] and "has made or changed a." in reply["stdout"]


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
