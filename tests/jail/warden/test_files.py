"""Files on their way into a cell, which count as read exactly when opened, and out of it."""

import asyncio
import textwrap
import tracemalloc

import pytest

from support.jails import Hooks
from toolcell.errors import ToolcellError
from toolcell.runners.job import JobFile, JobInput

FILES = {"words.txt": b"alpha", "data/more.txt": b"beta", "_helper.py": b"ANSWER = 42", "e": b""}


@pytest.mark.parametrize(
    ("body", "value", "reads"),
    [
        ("return open('words.txt').read()", "alpha", ["words.txt"]),
        ("return open('data/more.txt').read()", "beta", ["data/more.txt"]),
        ("return open(os.path.dirname(__file__) + '/words.txt').read()", "alpha", ["words.txt"]),
        ("return [open('e').read(), open('e').read()]", ["", ""], ["e"]),
        ("return os.path.getsize('words.txt'), os.access('words.txt', os.R_OK)", [5, True], []),
        ("return os.listdir('/tool/data')", ["more.txt"], []),
        (
            "import shutil; return open(shutil.copy2('words.txt', 'c')).read()",
            "alpha",
            ["words.txt"],
        ),
        (
            "return os.read(os.open('more.txt', 0, dir_fd=os.open('/tool/data', 0)), 9).decode()",
            "beta",
            ["data/more.txt"],
        ),
        ("return 'def tool' in open(__file__).read()", True, []),
    ],
)
def test_the_files_read_are_exactly_those_opened(jail, body, value, reads):
    hooks = Hooks()
    assert jail.value(body, files=FILES, hooks=hooks) == value
    assert hooks.reads == reads


def test_a_helper_counts_as_read_once_it_is_imported(jail):
    source, hooks = "def tool():\n    import _helper\n    return _helper.ANSWER", Hooks()
    job = jail.job(source, plan=jail.plan(source, files=FILES), files=FILES, hooks=hooks)
    assert (jail.run(job).result, hooks.reads) == (b"42", ["_helper.py"])


def test_threads_that_open_one_file_together_all_get_it_whole(jail):
    hooks = Hooks()
    body = """
        from concurrent.futures import ThreadPoolExecutor
        return list(ThreadPoolExecutor(8).map(lambda n: open(n).read().count("x"), "abababab"))
    """
    files = {"a": b"x" * 3_000_000, "b": b"x" * 5}
    assert jail.value(body, files=files, hooks=hooks) == [3_000_000, 5] * 4
    assert sorted(hooks.reads) == ["a", "b"]


def test_a_missing_file_is_an_ordinary_error(jail):
    for path in ("nope.txt", "/tool/nope.txt", "/tmp/a/b"):
        error = jail.call(f"open({path!r})").error
        assert (error.code, "FileNotFoundError" in error.message) == ("execution_failed", True)


def test_a_large_input_streams_in_flat_memory_and_is_not_scratch(small_jail):
    hooks = Hooks({"big": lambda: (b"x" * (1 << 20) for _ in range(200))})
    source = textwrap.dedent("""
        from pathlib import Path
        def tool(table: Path) -> int:
            table.with_name("small.txt").touch()
            with open(table, "rb") as file:
                return sum(chunk.count(b"x") for chunk in iter(lambda: file.read(1 << 20), b""))
    """)
    inputs = {"table": JobInput("big.csv", [JobFile("big", "big.csv", 200 << 20)])}
    job = small_jail.job(source, plan=small_jail.plan(source), hooks=hooks, inputs=inputs)
    tracemalloc.start()
    outcome = small_jail.run(job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.result == str(200 << 20).encode(), outcome
    assert peak < 20 << 20


def test_a_link_out_is_not_returned_however_long_its_way(jail):
    hooks = Hooks()
    body = """
        os.mkdir("__pycache__"); os.chdir("__pycache__")
        folder, way, last = "d" * 247, "", "l" * 254
        for step in "abcdefghijklmnop":  # spelt out, the way is longer than a path may be
            os.mkdir(way + folder); os.symlink(folder, way + step); way += step + "/"
        os.symlink("../" * 16, way + last)
        os.symlink(f"__pycache__/{way}{last}/../..{os.__file__}", "/work/out")
        return os.path.isfile("/work/out")
    """
    outcome = jail.call(body, hooks=hooks)
    assert (outcome.result, hooks.kept) == (b"true", {})
    assert "(1 in all): '/work/out'." in outcome.warnings[0]


def test_files_left_in_scratch_are_returned(jail):
    hooks = Hooks()
    body = """
        os.makedirs("sub/__pycache__")
        for path in ("out.csv", "sub/deep.txt", "/mnt/data/x.png", "/tmp/out.csv", "/dev/shm/no",
                     "sub/__pycache__/no"):
            open(path, "w").write(path)
        open("big", "wb").write(bytes(3_000_000))
        os.chmod("out.csv", 0); os.chmod("sub", 0)
        os.symlink("/etc/hosts", "link"); os.symlink("/opt", "folder"); os.mkfifo("fifo")
    """
    (warning,) = jail.call(body, files=FILES, hooks=hooks).warnings
    assert "(4 in all): '/work/fifo', '/work/folder', '/work/link', '/dev/shm/no'." in warning
    assert hooks.kept == {
        "big": bytes(3_000_000),
        "out.csv": b"out.csv",
        "sub/deep.txt": b"sub/deep.txt",
        "x.png": b"/mnt/data/x.png",
        "tmp/out.csv": b"/tmp/out.csv",
    }


def test_files_saved_at_home_are_returned_and_caches_are_not(jail):
    hooks = Hooks()
    body = """
        for path in ("~/a", "~/Documents/b", "/home/user/c", "/mnt/user-data/outputs/d",
                     "~/.cache/no", "/home/user/.unknown/no"):
            path = os.path.expanduser(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "w").close()
    """
    (warning,) = jail.call(body, hooks=hooks).warnings
    assert set(hooks.kept) == {"a", "Documents/b", "c", "d"}
    assert "(1 in all): '/home/user/.unknown/no'." in warning


def test_a_write_outside_says_where_to_write(jail):
    error = jail.call("os.makedirs('/output')").error
    assert (error.code, "Write to the working directory" in error.message) == (
        "jail_violation",
        True,
    )


@pytest.mark.parametrize("end", ["raise ValueError", "open('/etc/passwd')", "os._exit(0)"])
def test_a_failed_call_returns_no_files(jail, end):
    hooks = Hooks()
    assert jail.call(f"open('out.csv', 'w').close(); {end}", hooks=hooks).error
    assert hooks.kept == {}


ASK = """
    from toolcell_jail.protocol import REQUEST, Channel
    print("asking")
    Channel(3).send(REQUEST, {"n": 1}, b"x" * 3_000_000)
    _, head, body = Channel(3).receive()
    return head, body.count(b"X")
"""


def test_a_request_gets_its_response(jail):
    assert jail.value(ASK) == [{"n": 1}, 3_000_000]


def test_a_refused_request_ends_the_job_with_the_refusal(jail):
    class Refusing(Hooks):
        async def request(self, head, body):
            raise ToolcellError("grant_required", "no")

    outcome = jail.call(ASK, hooks=Refusing())
    assert (outcome.error.code, outcome.logs) == ("grant_required", "asking\n")


def test_a_slow_request_counts_against_the_time_limit(jail):
    class Slow(Hooks):
        async def request(self, head, body):
            await asyncio.sleep(60)

    outcome = jail.call(ASK, hooks=Slow(), timeout_ms=500)
    assert (outcome.error.code, outcome.logs) == ("timeout", "asking\n")
