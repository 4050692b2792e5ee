"""Each limit ends the call with its own code and name, and the next call is none the worse."""

import sys

import pytest

from support.jails import Hooks, as_function, at_import

HOGS = {
    "one allocation": ("memory_mb", "return len(bytearray(200 << 20))"),
    "children together": (
        "memory_mb",
        """
        for _ in range(4):
            if not os.fork():
                held = b"x" * (60 << 20)
                time.sleep(20)
        time.sleep(20)
        """,
    ),
    "shared memory": ("memory_mb", "import mmap; mmap.mmap(-1, 200 << 20)"),
    "socket buffers": (
        "memory_mb",
        "import socket; held = [socket.socketpair() for _ in range(400)]; time.sleep(20)",
    ),
    "forks": ("processes", "for _ in range(6): os.fork()\ntime.sleep(20)"),
    "zombies": (
        "processes",
        "for _ in range(500): time.sleep(0.002) if os.fork() else os._exit(0)",
    ),
    "threads": (
        "processes",
        """
        import threading
        threading.stack_size(1 << 18)
        for _ in range(40): threading.Thread(target=time.sleep, args=[20]).start()
        """,
    ),
    "one file": ("scratch_mb", "open('big', 'wb').write(bytes(20 << 20))"),
    "folders together": (
        "scratch_mb",
        "for f in ('.', '/tmp', '/dev/shm'): open(f + '/x', 'wb').write(bytes(7 << 20))",
    ),
    "empty files": ("scratch_mb", "for n in range(5000): open(f'/dev/shm/{n}', 'w').close()"),
    "sparse files": ("scratch_mb", "for name in 'abc': open(name, 'w').truncate(10 << 20)"),
    "an endless result": (
        "result_mb",
        "os.write(3, bytes([19, 0, 0, 0, 0, 255, 255, 255, 255])); time.sleep(20)",
    ),
}
AMOUNTS = {"memory_mb": "128 MB", "processes": "16", "scratch_mb": "16 MB", "result_mb": "1 MB"}


@pytest.mark.parametrize("hog", HOGS)
def test_a_hog_is_told_which_limit_it_passed(small_jail, hog):
    limit, body = HOGS[hog]
    error = small_jail.call(body).error
    assert (error.code, error.details["limit"]) == ("resource_limit", limit)
    assert AMOUNTS[limit] in error.message
    assert small_jail.value("return os.listdir('/work')") == ["tool.py"]


def test_a_call_may_use_most_of_each_limit(small_jail):
    body = """
        held = b"x" * (90 << 20)
        open("/dev/shm/x", "wb").write(bytes(14 << 20))
        for _ in range(10):
            if not os.fork(): time.sleep(20)
        time.sleep(0.1)
        return "y" * 1_000_000
    """
    assert len(small_jail.value(body)) == 1_000_000


def test_processes_that_have_ended_do_not_count(small_jail):
    assert small_jail.value("for _ in range(50): os.wait() if os.fork() else os._exit(0)") is None


@pytest.mark.parametrize(
    "loop",
    [
        "while True: pass",
        "while True: os.kill(os.getpid(), 28)",
        "while True: open('/dev/null').close()",
        "os.close(3); time.sleep(20)",
    ],
)
def test_a_timeout_keeps_the_logs_so_far(jail, loop):
    outcome = jail.call(f"print('started')\n{loop}", timeout_ms=500)
    assert (outcome.error.code, outcome.logs, outcome.finished) == ("timeout", "started\n", False)
    assert "500 ms" in outcome.error.message


def test_a_loop_at_import_times_out(jail):
    job = jail.job(at_import("while True: pass"), do="compile", timeout_ms=300)
    assert jail.run(job).error.code == "timeout"


def test_a_flood_of_logs_is_cut_and_the_result_is_unharmed(small_jail):
    outcome = small_jail.call("for _ in range(500): os.write(2, b'x' * 50_000)\nreturn 7")
    assert (outcome.result, outcome.logs, outcome.logs_cut) == (b"7", "x" * 4096, True)


def test_a_flood_of_progress_is_dropped(jail):
    hooks = Hooks()
    flood = "for _ in range(50_000): os.write(3, bytes([17, *[0] * 8]))\nreturn 7"
    assert jail.value(flood, hooks=hooks) == 7
    assert 1000 <= len(hooks.progress_seen) < 3000


@pytest.mark.parametrize(
    "body",
    [
        "for n in range(6): open(f'{n}.txt', 'w').close()",
        "os.makedirs(path := '/'.join(['d' * 200] * 6)); open(path + '/x', 'w').close()",
    ],
)
def test_a_call_fails_if_its_files_cannot_all_be_returned(small_jail, body):
    hooks = Hooks()
    error = small_jail.call(body, hooks=hooks).error
    assert (error.code, error.details, hooks.kept) == (
        "resource_limit",
        {"limit": "output_files"},
        {},
    )


@pytest.mark.parametrize("folder", ["/inputs", "/tool", "/home/user", "/mnt/user-data/outputs"])
def test_every_writable_folder_counts_as_scratch(small_jail, folder):
    body = f"""
        os.mkdir("{folder}/.cache")
        for n in range(3): open(f"{folder}/.cache/{{n}}", "wb").write(bytes(6 << 20))
    """
    assert small_jail.call(body).error.details == {"limit": "scratch_mb"}


@pytest.mark.parametrize(
    ("death", "cause"),
    [("os._exit(3)", "status 3"), ("ctypes.string_at(0)", "SIGSEGV"), ("os.abort()", "SIGABRT")],
)
def test_a_death_is_named(jail, death, cause):
    outcome = jail.call(death)
    assert (outcome.error.code, outcome.finished) == ("execution_failed", False)
    assert cause in outcome.error.message


@pytest.mark.parametrize(
    ("ending", "advice"),
    [
        ("ctypes.string_at(0)", "threading.stack_size"),
        ("import signal; signal.setitimer(0, 0.01); time.sleep(50)", "signal.signal"),
        ("os.execv('/no/program', ['program'])", "use a library"),
    ],
)
def test_a_sudden_end_comes_with_advice(jail, ending, advice):
    assert advice in jail.call(ending).error.message


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 14), reason="Python caps recursion through C")
def test_a_thread_can_have_a_larger_stack(jail):
    body = """
        import functools, threading
        sys.setrecursionlimit(10**6), threading.stack_size(256 << 20)
        depth, found = functools.cache(lambda n: n and 1 + depth(n - 1)), []
        (thread := threading.Thread(target=lambda: found.append(depth(100_000)))).start()
        return thread.join() or found
    """
    assert jail.value(body) == [100_000]


def test_an_error_drops_the_tool_s_folder_only_from_the_start_of_a_path(jail):
    outcome = jail.call("raise LookupError('/tool/a /home/tool/b ./tool/c')")
    assert "LookupError: a /home/tool/b ./tool/c " in outcome.error.message


def forged(kind, head):
    return f"from toolcell_jail.protocol import pack; os.write(3, pack({kind}, {head!r}, b'1'))"


@pytest.mark.parametrize(
    "forgery",
    [
        "os.write(3, b'not a frame at all')",
        "os.write(3, bytes([19, 0, 0, 0, 1, 0, 0, 0, 0]) + b'{')",
        forged(39, {}),  # the warden's END
        forged(36, {"path": "/tool/tool.py"}),  # the warden's FETCH
        forged(20, {"code": "approval_required", "message": "x"}),
        forged(20, {"code": "jail_violation", "message": "x"}),
        forged(19, {"warnings": 5}),
        forged(16, {}),  # bytecode, to poison the cache
    ],
)
def test_a_forged_frame_fails_only_its_own_call(jail, forgery):
    for _ in range(2):
        assert jail.call(f"{forgery}; time.sleep(20)").error.code == "execution_failed"
    assert jail.value("return 7") == 7


def test_honest_calls_keep_their_answers_beside_hostile_ones(small_jail):
    hostile = {body: "resource_limit" for _, body in HOGS.values()}
    hostile |= {"os.kill(os.getppid(), 9)": "jail_violation", "os._exit(1)": "execution_failed"}
    bad = {
        body: small_jail.begin(small_jail.job(as_function(body), caller="a")) for body in hostile
    }
    while not all(call.done() for call in bad.values()):
        assert small_jail.value("open('x', 'x').close(); return sum(range(100))") == 4950
    assert {body: call.result().error.code for body, call in bad.items()} == hostile
