"""A call works on its own copy of its inputs and of the tool's data files."""

import asyncio
import sqlite3
import textwrap
from contextlib import closing

import pytest

from support.jails import Hooks, job_file
from toolcell.runners.job import JobInput

SOURCE = """
import mmap, os, shutil, sqlite3, tarfile
from pathlib import Path
def tool(file: Path{default}):
{body}
"""


@pytest.fixture(params=["input", "data file"])
def run(jail, request):
    """Run a body in which `file` is a given file. Returns the result, the reads and the outputs."""

    def run(body, content=b"alpha"):
        default = " = Path('/tool/in')" if request.param == "data file" else ""
        source = SOURCE.format(default=default, body=textwrap.indent(textwrap.dedent(body), "    "))
        hooks = Hooks({"in": content})
        inputs = {"file": JobInput("in", [job_file("in", content)])}
        given = {"files": {"in": content}} if default else {"inputs": inputs}
        outcome = jail.run(jail.job(source, plan=jail.plan(source), hooks=hooks, **given))
        assert (outcome.error, outcome.warnings) == (None, [])
        return outcome.result, hooks.reads, hooks.kept

    return run


@pytest.mark.parametrize(
    ("body", "read", "kept"),
    [
        ("file.with_name('new').write_text('x')", False, {"new": b"x"}),
        ("(file.parent / 'a').mkdir(); (file.parent / 'a/b').touch()", False, {"a/b": b""}),
        ("file.write_text('x')", False, {"in": b"x"}),
        ("file.write_text('alpha')", False, {"in": b"alpha"}),  # or it could be guessed unread
        ("file.write_text(file.read_text())", True, {}),
        ("file.write_text(file.read_text().upper())", True, {"in": b"ALPHA"}),
        ("with file.open('a') as f: f.write('!')", True, {"in": b"alpha!"}),
        ("file.open('r+').close()", True, {}),
        ("m = mmap.mmap(os.open(file, os.O_RDWR), 0); m[0] = m[0] - 32", True, {"in": b"Alpha"}),
        ("os.truncate(file, 2)", True, {"in": b"al"}),
        ("file.unlink()", False, {}),
        (
            "file.unlink(); file.write_text('x'); assert file.read_text() == 'x'",
            False,
            {"in": b"x"},
        ),
        ("new = file.with_name('t'); new.write_text('x'); new.replace(file)", False, {"in": b"x"}),
        ("file.rename(file.with_name('moved'))", True, {"moved": b"alpha"}),
        ("shutil.move(file, 'moved')", True, {"moved": b"alpha"}),
        ("os.rename(file, 'moved')", True, {"moved": b"alpha"}),
        ("Path('/tmp/t').write_text('x'); os.replace('/tmp/t', file)", False, {"in": b"x"}),
        ("file.with_name('in-wal').write_text('x')", False, {"in-wal": b"x"}),
        ("file.with_name('in-wal').touch()", False, {"in-wal": b""}),
        ("file.with_name('.cache').write_text('x')", False, {".cache": b"x"}),
        ("os.sendfile(os.open('c', 0o101), os.open(file, 0), 0, 5)", True, {"c": b"alpha"}),
        ("os.symlink(file, 'l'); assert open('l').read() == 'alpha'; os.unlink('l')", True, {}),
        ("assert open(f'/proc/self/fd/{os.open(file, os.O_PATH)}').read() == 'alpha'", True, {}),
        ("os.ftruncate(os.open(file, os.O_WRONLY), 2)", True, {"in": b"al"}),
        ("os.open(file, os.O_RDONLY | os.O_TRUNC)", False, {"in": b""}),
        ("os.link(file, file.with_name('twin'))", True, {"twin": b"alpha"}),
        ("file.chmod(0o400); os.utime(file)", False, {}),
        ("file.chmod(0o400); assert file.read_text() == 'alpha'", True, {}),
        ("with open(shutil.copy(file, 'c'), 'a') as f: f.write('!')", True, {"c": b"alpha!"}),
        ("assert tarfile.open(os.devnull, 'w').gettarinfo(file).mode & 0o777 == 0o644", False, {}),
    ],
)
def test_new_and_changed_files_are_returned_and_reads_stay_exact(run, body, read, kept):
    assert run(body)[1:] == (["in"] * read, kept)


@pytest.mark.parametrize(
    ("body", "reads", "kept"),
    [
        ("os.rename('top', 'out')", ["top"], {"out": b"1"}),
        ("os.rename('top', '/tmp/out')", ["top"], {"out": b"1"}),
        ("os.replace('data/a', 'top')", ["data/a"], {"top": b"2"}),
        ("os.rename('data', 'old')", ["data/a"], {"old/a": b"2"}),
        ("os.symlink('/tool/top', 'unread'); os.symlink(os.__file__, 'outside')", [], {}),
    ],
)
def test_a_data_file_that_is_renamed_in_the_working_folder_is_returned(jail, body, reads, kept):
    hooks = Hooks()
    jail.value(body, files={"top": b"1", "data/a": b"2"}, hooks=hooks)
    assert (hooks.reads, hooks.kept) == (reads, kept)


WRITTEN_AFTER_A_RENAME = {
    "a mapping": """
        import mmap
        with open("/tmp/draft", "w+b") as file:
            file.write(b"a?"); file.flush()
            mapped = mmap.mmap(file.fileno(), 2)
        os.replace("/tmp/draft", "final")
        mapped[1:] = b"b"
        return open("final").read()
    """,
    "a child": """
        fd, (wait, go) = os.open("/tmp/draft", os.O_CREAT | os.O_WRONLY), os.pipe()
        os.write(fd, b"a")
        if not os.fork():
            os.read(wait, 1); os.write(fd, b"b"); os._exit(0)
        os.replace("/tmp/draft", "final")
        os.write(go, b"!"); os.wait()
        return open("final").read()
    """,
}


@pytest.mark.parametrize("writer", WRITTEN_AFTER_A_RENAME)
def test_writes_follow_a_file_to_another_folder(jail, writer):
    hooks = Hooks()
    assert jail.value(WRITTEN_AFTER_A_RENAME[writer], hooks=hooks) == "ab"
    assert hooks.kept == {"final": b"ab"}


def test_a_moved_folder_keeps_its_contents(jail):
    hooks, files = Hooks(), {"data/a": b"1", "data/b": b"2", "other": b"3"}
    jail.value("os.rename('/tool/data', '/tool/moved')", files=files, hooks=hooks)
    assert (hooks.reads, hooks.kept) == (["data/a", "data/b"], {"moved/a": b"1", "moved/b": b"2"})


def test_contents_never_follow_a_link_that_took_the_file_s_place(jail):
    class Late(Hooks):
        async def read(self, file):
            await asyncio.sleep(0.3)
            yield b"alpha"

    body = """
        import threading
        open("decoy", "w").close()
        reader = threading.Thread(target=open, args=["/tool/in"]); reader.start()
        time.sleep(0.1)
        os.unlink("/tool/in"); os.symlink("/work/decoy", "/tool/in")
        reader.join()
        return open("decoy").read()
    """
    assert jail.value(body, files={"in": b"alpha"}, hooks=Late()) == ""


def test_a_path_that_changes_under_the_warden_never_shows_unread_contents(jail):
    body = """
        import threading
        path = ctypes.create_string_buffer(b"/work/no")
        def flip():
            while True: path.value = b"/tool/in"; path.value = b"/work/no"
        sys.setswitchinterval(1e-5)
        threading.Thread(target=flip, daemon=True).start()
        return any(os.read(fd, 5) == b"alpha" for _ in range(3) if (fd := libc.open(path, 0)) > 0)
    """
    for _ in range(20):
        hooks = Hooks()
        outcome = jail.call(body, files={"in": b"alpha"}, hooks=hooks)
        assert outcome.result != b"true" or hooks.reads == ["in"]


def database(folder, journal):
    with closing(sqlite3.connect(folder / "made.db")) as made:
        made.executescript(f"pragma journal_mode={journal}; create table t as select 5 as x")
    return (folder / "made.db").read_bytes()


@pytest.mark.parametrize("journal", ["wal", "delete"])
@pytest.mark.parametrize("mode", ["ro", "rwc"])
def test_sqlite_reads_a_database_and_returns_no_file(run, tmp_path, journal, mode):
    body = f"""
        tool.left_open = sqlite3.connect(f"file:{{file}}?mode={mode}", uri=True)
        return tool.left_open.execute("select x from t").fetchall()
    """
    assert run(body, database(tmp_path, journal)) == (b"[[5]]", ["in"], {})


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_change_to_a_database_is_returned(run, tmp_path, journal):
    body = """
        with sqlite3.connect(file) as db:
            db.execute("update t set x = 6")
    """
    for name, content in run(body, database(tmp_path, journal))[2].items():
        (tmp_path / name).write_bytes(content)
    with closing(sqlite3.connect(tmp_path / "in")) as changed:
        assert changed.execute("select x from t").fetchall() == [(6,)]


def test_reading_a_file_leaves_its_time_alone(run):
    body = """
        before = file.stat().st_mtime_ns
        __import__("time").sleep(0.02), file.read_text()
        return file.stat().st_mtime_ns == before
    """
    assert run(body)[0] == b"true"


def test_a_tool_s_files_have_one_time_in_every_call(jail):
    source = textwrap.dedent("""
        import os, zipfile
        open("a").close()
        AT_TOP = os.path.getmtime("a")
        def tool(): return AT_TOP == os.path.getmtime("a"), zipfile.ZipInfo.from_file("a").date_time
    """)
    results = {jail.run(jail.job(source, files={"a": b"x"})).result for _ in range(6)}
    assert results == {b"[true,[2000,1,1,0,0,0]]"}
