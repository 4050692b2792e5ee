"""What a tool leaves open is finished as at a normal exit, in the jail and in a worker."""

import gzip
import io
import sqlite3
import zipfile

import pytest

from support import authors
from support.server import ok, refused

author = authors.author

TEXT = "row\n" * 3000
PRELUDE = """
import atexit, gzip, logging.handlers, sqlite3, threading, time, typing, zipfile
from concurrent.futures import ThreadPoolExecutor
TEXT = "row\\n" * 3000
def save(delay=0):
    time.sleep(delay)
    with open("out", "w") as file:
        file.write(TEXT)
class Saver:
    def __del__(self): save()
"""


def unzipped(content):
    return zipfile.ZipFile(io.BytesIO(content)).read("a")


LEFT_OPEN = {
    "file": ("out = open('out', 'w')", "for _ in range(3000): out.write('row\\n')", bytes),
    "gzip": ("out = gzip.open('out', 'wt')", "out.write(TEXT)", gzip.decompress),
    "zip": ("out = zipfile.ZipFile('out', 'w')", "out.writestr('a', TEXT)", unzipped),
    "zip in a class": (
        "class Held: out = zipfile.ZipFile('out', 'w')\ntyping.List[Held]",
        "Held.out.writestr('a', TEXT)",
        unzipped,
    ),
    "zip member": (
        "out = zipfile.ZipFile('out', 'w').open('a', 'w')",
        "out.write(TEXT.encode())",
        unzipped,
    ),
    "C's stdio": (
        "import ctypes; c = ctypes.CDLL(None); c.fopen.restype = ctypes.c_void_p",
        "c.fputs(TEXT.encode(), ctypes.c_void_p(c.fopen(b'out', b'w')))",
        bytes,
    ),
    "atexit": ("atexit.register(save)", "pass", bytes),
    "__del__": ("saver = Saver()", "pass", bytes),
    "thread": ("", "threading.Thread(target=save, args=[0.05]).start()", bytes),
    "pool": ("pool = ThreadPoolExecutor()", "pool.submit(save, 0.05)", bytes),
    "logging": (
        "log = logging.getLogger('rows')\n"
        "log.addHandler(logging.handlers.MemoryHandler(9, target=logging.FileHandler('out')))",
        "log.warning(TEXT.strip())",
        bytes,
    ),
}


def written(user, reply):
    [file] = ok(reply)["files"]
    return user.get(f"/files/{file['id']}/content").content


@pytest.mark.parametrize(("top", "body", "decode"), LEFT_OPEN.values(), ids=LEFT_OPEN)
def test_a_file_left_open_is_whole_on_every_call(author, top, body, decode):
    author.add(f"{PRELUDE}{top}\ndef write() -> None:\n    {body}\n")
    for _ in range(2):
        assert decode(written(author, author.call("write"))).decode() == TEXT


def test_a_database_left_open_is_one_whole_file(agent, tmp_path):
    agent.add("""
        import sqlite3
        db = sqlite3.connect("out", isolation_level=None)
        def write() -> None:
            db.executescript("pragma journal_mode=wal; create table t(n); insert into t values (7)")
    """)
    (tmp_path / "out").write_bytes(written(agent, agent.call("write")))
    assert sqlite3.connect(tmp_path / "out").execute("select n from t").fetchall() == [(7,)]


def test_a_worker_flushes_a_file_of_the_hosts_and_stays_warm(human, tmp_path):
    human.add(f"""
        import os
        log = open({str(tmp_path / "log")!r}, "a")
        def note() -> int:
            log.write("x")
            return os.getpid()
    """)
    workers = {ok(human.call("note"))["result"] for _ in range(12)}
    assert (tmp_path / "log").read_text() == "x" * 12 and len(workers) < 12


def test_a_thread_that_never_ends_is_named_in_the_logs(author):
    source = """
        import threading
        def hang() -> None: threading.Thread(target=threading.Event().wait, name="poller").start()
    """
    author.add(source, timeout_ms=500)
    reply = author.call("hang")
    refused(reply, "timeout")
    assert "non-daemon thread poller" in ok(author.get(f"/calls/{reply.json()['call_id']}"))["logs"]


def test_a_tool_that_imports_nothing_can_leave_a_file_open_too(agent):
    agent.add(
        "def write() -> None:\n    global out\n    out = open('out', 'w')\n    out.write('a')"
    )
    assert written(agent, agent.call("write")) == b"a"


def test_data_files_in_the_working_folder_can_be_walked_and_renamed(author):
    source = """
        import os
        def tidy() -> list[str]:
            found = sorted(name for _, _, names in os.walk(".") for name in names)
            os.rename("data/rows.txt", "out")
            return [name for name in found if name.endswith(".txt")]
    """
    author.add(source, files=[{"path": "data/rows.txt", "content": "rows"}])
    for _ in range(2):
        reply = author.call("tidy")
        assert (ok(reply)["result"], written(author, reply)) == (["rows.txt"], b"rows")
