"""The files that a call writes come back, from a cell or a worker."""

import sqlite3
from base64 import b64encode
from contextlib import closing

import pytest

from support.server import ok, refused


@pytest.fixture(params=["agent", "human"])
def author(request):
    return request.getfixturevalue(request.param)


def contents(user, reply):
    return {
        file["path"]: user.get(f"/files/{file['id']}/content").content for file in reply["files"]
    }


def test_many_files_all_come_back_whole(author):
    author.add("""
        def tiles() -> None:
            for n in range(151):
                with open(f"{n}.txt", "w") as file:
                    file.write(str(n) * 100 * n)
    """)
    expected = {f"{n}.txt": str(n).encode() * 100 * n for n in range(151)}
    assert contents(author, ok(author.call("tiles"))) == expected


def test_a_call_with_too_many_files_fails(start_server):
    server = start_server(policy={"limits": {"output_files": 2}})
    for role in ("agent", "human"):
        user = server.user(role, workspace=role)
        user.add("def touch(names: str) -> None: [open(name, 'w').close() for name in names]")
        assert refused(user.call("touch", {"names": "abc"}), "resource_limit")["details"] == {
            "limit": "output_files"
        }
        assert contents(user, ok(user.call("touch", {"names": "de"}))) == {"d": b"", "e": b""}


def test_each_call_works_on_its_own_copy_of_inputs_and_data_files(author):
    source = """
        import multiprocessing, os, shutil
        from pathlib import Path

        def edit(edited: Path, kept: Path) -> list[int]:
            multiprocessing.set_start_method("fork")
            edited.write_text(edited.read_text().upper())
            kept.with_name("beside.txt").write_text(kept.read_text())
            for path in ("log.txt", shutil.copy(kept, "copy.txt")):
                with open(path, "a") as file:
                    file.write("!")
            return [os.stat(path).st_mode & 0o600 for path in (kept, "log.txt")]
    """
    author.add(source, files=[{"path": name, "content": "data"} for name in ("log.txt", "same")])
    refs = {name: author.upload(f"{name}.txt", b"in")["id"] for name in ("edited", "kept")}
    for _ in range(2):
        reply = ok(author.call("edit", refs=refs))
        assert (reply["result"], reply.get("warnings")) == ([0o600, 0o600], None)
        assert contents(author, reply) == {
            "edited.txt": b"IN",
            "beside.txt": b"in",
            "copy.txt": b"in!",
            "log.txt": b"data!",
        }


def test_of_outputs_with_one_name_the_first_input_s_keeps_it(agent):
    agent.add("""
        from pathlib import Path

        def convert(files: list[Path]) -> None:
            for file in files:
                file.with_name("out").write_text(file.read_text())
    """)
    refs = {"files": [agent.upload("in", content)["id"] for content in (b"1", b"2")]}
    reply = ok(agent.call("convert", refs=refs))
    assert contents(agent, reply) == {"out": b"1", "inputs/files/1/out": b"2"}


def test_a_tar_archive_holds_the_contents_of_data_files(author):
    source = """
        import tarfile

        def pack() -> list[str]:
            with tarfile.open("all.tar", "w") as archive:
                archive.add("top.txt")
                archive.add("assets")
            with tarfile.open("all.tar") as archive:
                return [f"{each.name} {each.size}" for each in archive if each.isfile()]
    """
    author.add(source, files=[{"path": name, "content": "abc"} for name in ("top.txt", "assets/a")])
    assert ok(author.call("pack"))["result"] == ["top.txt 3", "assets/a 3"]


def test_a_database_in_wal_mode_gives_its_rows_and_no_files(author, tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t as select 5 as x")
    content = (tmp_path / "t.db").read_bytes()
    source = """
        import sqlite3
        from pathlib import Path

        def rows(given: Path) -> list:
            opened = map(sqlite3.connect, (given, "t.db"))
            return [each.execute("select x from t").fetchone() for each in opened]
    """
    author.add(
        source,
        files=[{"path": "t.db", "content": b64encode(content).decode(), "encoding": "base64"}],
    )
    for _ in range(2):
        reply = ok(author.call("rows", refs={"given": author.upload("in.db", content)["id"]}))
        assert (reply["result"], reply.get("files")) == ([[5], [5]], None)


def test_a_model_is_told_when_there_are_more_files_than_it_is_shown(agent):
    agent.add("def touch() -> None: [open(str(n), 'w').close() for n in range(501)]")
    reply = ok(agent.post("/dispatch", json={"name": "touch", "arguments": {}}))
    assert (len(reply["files"]), "wrote 501 files" in reply["warnings"][0]) == (500, True)
