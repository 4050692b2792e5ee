"""A tool cannot tell that it was loaded ahead, and a snapshot gives one call nothing of another."""

import json
import os
import re
import signal
import textwrap

import pytest

from support.jails import PRELUDE, Hooks, job_file, opened, violation
from support.processes import Process, own_processes
from support.server import eventually, ok
from toolcell.policy import MB
from toolcell.runners.jail import preparer, snapshots
from toolcell.runners.job import JobInput


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    with opened("bubblewrap", tmp_path_factory.mktemp("data"), True, pool={"cells": 1}) as jail:
        yield jail


def source_of(top, result="X"):
    return f"{PRELUDE}{textwrap.dedent(top)}\ndef tool(): return repr({result})\n"


def answers(jail, source, times=4, **options):
    outcomes = [jail.run(jail.job(source, **options)) for _ in range(times)]
    assert [each.error for each in outcomes] == [None] * times, outcomes[-1].trace
    return [json.loads(each.result) for each in outcomes]


def held(jail):
    return list(jail.pool.preparer.snapshots._shelves)


def is_loaded(jail, source, **options):
    key = jail.job(source, **options).program.key
    return any(each.has_tool and each.key[1] == key for each in held(jail))


# Each with its imports.
FRESH = {
    "random.random()": "random",
    "random.Random().random()": "random",
    "numpy.random.rand()": "numpy",
    "numpy.random.default_rng().random()": "numpy",
    "uuid.uuid4()": "uuid",
    "secrets.token_hex()": "secrets",
    "ssl.RAND_bytes(16)": "ssl",
    "os.urandom(16)": "os",
    "open('/dev/urandom', 'rb').read(16)": "os",
    "tempfile.mktemp()": "tempfile",
    "time.time()": "time",
    "time.monotonic()": "time",
    "time.perf_counter_ns()": "time",
    "timeit.default_timer()": "timeit",  # which took the clock before the tool was loaded
    "datetime.datetime.now()": "datetime",
    "pandas.Timestamp.now()": "pandas",
}


@pytest.mark.parametrize("draw", FRESH)
def test_entropy_and_clocks_differ_on_each_call(hot, draw):
    imports = [FRESH[draw]]
    in_call = source_of(f"import {imports[0]}", draw)
    assert len(set(answers(hot, in_call, imports=imports))) == 4
    assert is_loaded(hot, in_call, imports=imports)
    at_top = source_of(f"import {imports[0]}\nX = {draw}")
    assert len(set(answers(hot, at_top, imports=imports))) == 4


@pytest.mark.parametrize("made", ["random.Random()", "numpy.random.default_rng()"])
def test_a_generator_made_at_the_top_differs_on_each_call(hot, made):
    source = source_of(f"import numpy, random\nG = {made}", "G.random()")
    assert len(set(answers(hot, source, imports=["numpy", "random"]))) == 4


def test_arrow_s_random_numbers_differ_too(hot):
    source = source_of("import pyarrow.compute as pc\nX = pc.random(1)[0]", "(X, pc.random(1)[0])")
    assert len(set(answers(hot, source, imports=["pyarrow"]))) == 4


@pytest.mark.parametrize("reading", ["libc.time(None)", "time.gmtime()"])
def test_a_clock_in_seconds_is_seen_too(hot, reading):
    source = source_of(f"X = {reading}")
    answers(hot, source, 1)
    assert not is_loaded(hot, source)


def test_a_clock_that_the_top_only_keeps_is_the_real_one(hot):
    top = "import pickle\nfrom time import monotonic"
    source = source_of(top, "pickle.loads(pickle.dumps(monotonic)) is monotonic")
    assert answers(hot, source, 2, imports=["pickle"]) == ["True"] * 2
    assert is_loaded(hot, source, imports=["pickle"])


@pytest.mark.parametrize("result", ["0", "time.perf_counter()"])
def test_numba_s_compiler_may_time_itself_but_not_the_tool(hot, result):
    compiler = "{'__name__': 'numba.core.event', 'time': time}"
    source = source_of(f"exec('time.perf_counter()', {compiler})\nX = {result}")
    assert len(set(answers(hot, source))) == (1 if result == "0" else 4)
    assert is_loaded(hot, source) == (result == "0")


WORK = "sum(range(30_000_000))"  # several times what counts as slow
REASONS = {
    "time.time()": "it reads the clock",
    "libc.gettimeofday(bytes(16), None)": "it reads the clock",
    "time.monotonic()": "it calls monotonic",
    "open('out', 'w').close()": "it writes a file",
}


def warnings_of(jail, source, **options):
    return [each for _ in range(3) for each in jail.run(jail.job(source, **options)).warnings]


@pytest.mark.parametrize("top", REASONS)
def test_slow_top_level_code_that_runs_on_every_call_is_explained_once(hot, top):
    [warning] = warnings_of(hot, source_of(f"{top}\nX = {WORK}"))
    assert warning.endswith(f"since {REASONS[top]}.")


def test_top_level_code_that_is_quick_or_runs_once_gets_no_warning(hot):
    assert warnings_of(hot, source_of("X = time.time()", WORK)) == []
    assert warnings_of(hot, source_of(f"X = {WORK}")) == []


def test_the_call_that_is_given_a_reason_gets_the_labels_behind_it(hot):
    top = f"""
        if any(each.name == "_load_tool" for each in __import__("traceback").extract_stack()):
            os.path.exists("/inputs/" + open("canary").read())
        X = {WORK}
    """
    source = f"{source_of(top)}def tool(n): return 1 / n"
    options = {"files": {"canary": b"secret"}}
    assert hot.run(hot.job(source, arguments=b'{"n": 0}', **options)).warnings == []
    outcome = hot.run(hot.job(source, arguments=b'{"n": 1}', hooks=(hooks := Hooks()), **options))
    assert "/inputs/secret" in outcome.warnings[0] and "canary" in hooks.reads


def test_top_level_code_is_seen_under_each_launcher(jail):
    assert len(set(answers(jail, source_of("X = time.time_ns()"), 6))) == 6
    counter = source_of("import itertools; C = itertools.count()", "(next(C), os.getpid())")
    assert len(set(answers(jail, counter, 8)[-3:])) == 1
    assert is_loaded(jail, counter)


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_a_seed_at_the_top_gives_every_call_the_same_draws(hot, module):
    source = source_of(f"import {module}\n{module}.seed(7)", f"{module}.random()")
    assert len(set(answers(hot, source, imports=[module.partition(".")[0]]))) == 1


def test_a_library_s_own_generator_is_seeded_again(hot):
    source = source_of("import hypothesis.internal.conjecture.engine as e", "e._random.random()")
    assert len(set(answers(hot, source, imports=["hypothesis"]))) == 4
    assert is_loaded(hot, source, imports=["hypothesis"])


def test_an_import_that_cannot_be_kept_does_not_cost_the_others(hot):
    source = "import sys\ndef tool(): return 'csv' in sys.modules\n"
    source += "def unused(): import csv, unittest.__main__"
    assert answers(hot, source, 1, imports=["csv", "unittest"]) == [True]


def test_what_loading_printed_and_read_belongs_to_every_call(hot):
    source, files = source_of("X = open('a').read(); print('loaded')"), {"a": b"x", "b": b"y"}
    for _ in range(3):
        hooks = Hooks()
        outcome = hot.run(hot.job(source, files=files, hooks=hooks))
        assert (outcome.result, outcome.logs, set(hooks.reads)) == (b"\"'x'\"", "loaded\n", {"a"})
    assert is_loaded(hot, source, files=files)


@pytest.mark.parametrize(
    "top", ["X = open('out', 'w').write('x')", "X = open('out', 'w'); X.write('x')"]
)
def test_a_file_written_at_the_top_is_written_on_every_call(hot, top):
    plan = hot.plan(source_of(top))
    for _ in range(3):
        hooks = Hooks()
        assert hot.run(hot.job(source_of(top), hooks=hooks, plan=plan)).error is None
        assert hooks.kept == {"out": b"x"}


def test_what_the_top_leaves_for_the_exit_is_done_on_every_call(hot):
    source = source_of("import atexit; X = atexit.register(print, 'bye')")
    plan = hot.plan(source)
    assert [hot.run(hot.job(source, plan=plan)).logs for _ in range(3)] == ["bye\n"] * 3
    assert is_loaded(hot, source, plan=plan)


def test_a_large_table_is_not_searched_or_freed_though_the_exit_has_work(hot):
    top = """
        import logging.handlers, weakref
        log = logging.getLogger()
        log.addHandler(logging.handlers.MemoryHandler(9, target=logging.StreamHandler()))
        TABLE = [{n} for n in range(2000)]
        watch = weakref.ref(TABLE[0], lambda _, write=os.write: write(1, b"freed"))
        TABLE.append(watch)
        def work():
            global file
            file = open("a", "w")
            file.write("b")
            log.warning("held")
            return any(each is TABLE for each in __import__("gc").get_objects())
    """
    source = source_of(top, "work()")
    plan = hot.plan(source)
    for _ in range(3):
        job = hot.job(source, plan=plan, imports=["logging"], hooks=(hooks := Hooks()))
        outcome = hot.run(job)
        assert (outcome.result, outcome.logs) == (b'"False"', "held\n")
        assert hooks.kept["a"] == b"b"


@pytest.mark.parametrize("top", ["", "next(early := steps())"])
def test_a_generator_in_a_large_table_or_beside_one_is_finished(hot, top):
    top = f"""
        import logging
        def steps():
            try: yield
            finally: print(os.name)
        TABLE = list(range(2000))
        HANDLER = logging.StreamHandler()
        {top}
    """
    source = source_of(top, "TABLE.append(late := steps()) or next(late)")
    plan = hot.plan(source)
    for _ in range(3):
        logs = hot.run(hot.job(source, plan=plan, imports=["logging"])).logs
        assert logs == "posix\n" * (1 + ("early" in top))


def test_a_tool_that_collects_garbage_frees_what_its_top_made(hot):
    top = """
        import gc, weakref
        class Model: ...
        held = [model := Model()]
        model.itself, watch = model, weakref.ref(model)
        del model
    """
    source = source_of(top, "[held.clear(), gc.collect(), watch()][-1]")
    assert answers(hot, source, imports=["gc", "weakref"]) == ["None"] * 4
    assert is_loaded(hot, source, imports=["gc", "weakref"])


def test_a_call_that_fails_keeps_the_logs_that_a_handler_held(hot):
    top = """
        import logging.handlers, threading
        threading.Thread(target=time.sleep, args=[50]).start()
        log = logging.getLogger()
        log.addHandler(logging.handlers.MemoryHandler(9, target=logging.StreamHandler()))
    """
    outcome = hot.run(hot.job(source_of(top, "log.warning('held') or 1 / 0")))
    assert (outcome.error.code, outcome.logs) == ("execution_failed", "held\n")


def test_a_rounding_set_before_an_import_holds(hot):
    top = "import decimal\ndecimal.DefaultContext.rounding = decimal.ROUND_UP\nimport pandas"
    source = source_of(top, "decimal.getcontext().rounding")
    assert answers(hot, source, 2, imports=["decimal", "pandas"]) == ["'ROUND_UP'"] * 2


def test_the_warden_writes_to_a_copy_only_where_the_zygote_left_room(hot):
    """The warden imports more after that fork, so any later buffer of its own is not there."""
    source = source_of("", "any(sys.modules['toolcell_jail.warden.zygote']._ROOM.raw)")
    assert answers(hot, source, 2) == ["True"] * 2


def test_the_top_sees_each_call_s_inputs(hot):
    source = "import os; X = os.listdir('/inputs')\ndef tool(**files): return X"
    for name in ("a", "b"):
        job = hot.job(
            source, hooks=Hooks({"f": b""}), inputs={name: JobInput("f", [job_file("f", b"")])}
        )
        assert json.loads(hot.run(job).result) == [name]


def test_a_setting_made_before_an_import_reaches_the_library(hot):
    top = "os.environ['MPLBACKEND'] = 'svg'\nimport matplotlib\nX = matplotlib.get_backend()"
    assert answers(hot, source_of(top), 1, imports=["matplotlib"]) == ["'svg'"]


def test_imports_inside_functions_are_done_ahead(hot):
    source = "import sys\ndef tool(): return 'xml.dom.minidom' in sys.modules\n"
    source += "def other():\n    from xml.dom import (\n  pulldom as p,\n  minidom)"
    assert answers(hot, source, 1, imports=["xml"]) == [True]


def test_an_import_that_is_never_made_is_not_held_against_the_tool(hot):
    source = "def tool(): return 1\ndef unused(): import antigravity, no_such_module"
    assert answers(hot, source, 2, imports=["antigravity", "no_such_module"]) == [1, 1]


def test_an_attempt_made_only_while_a_snapshot_loads_is_seen(hot):
    source = """
import sys
frame = sys._getframe()
while frame := frame.f_back:
    if frame.f_code.co_name == "_load_tool":
        try: open("/etc/passwd")
        except OSError: pass
def tool(): return 1
"""
    assert violation(hot.run(hot.job(source))) == ("folder_escape", "/etc/passwd")


# A hostile tool can end the watch on its loading, and ask to be held at once.
HELD_AT_ONCE = """
from toolcell_jail.warden import marks
marks.make(marks.LOADED)
{}
X = 1
"""
SHARED_WITH_COPIES = {
    "nothing": "",
    "shared memory": "libc.mmap(None, 4096, 0, 0x21, -1, 0)",
    "a descriptor": "os.pipe()",
    "a socket": "import socket; a, b = socket.socketpair(); os.dup2(a.fileno(), 0); del a, b",
    "a thread": "import _thread; _thread.start_new_thread(time.sleep, (99,))",
    "a child": "os.fork() or time.sleep(99)",
    "a timer": "libc.timer_create(0, None, ctypes.byref(ctypes.c_void_p()))",
    "a file": "open('left', 'w').close()",
    "a mapping of its file": "libc.mmap(None, 9, 1, 2, os.open(__file__, 0), 0); os.close(4)",
    "a response": "os.write(3, bytes([18, *[0] * 8]))",
}


@pytest.mark.parametrize("thing", SHARED_WITH_COPIES)
def test_a_process_that_holds_what_its_copies_would_share_is_not_kept(hot, thing):
    source = source_of(HELD_AT_ONCE.format(SHARED_WITH_COPIES[thing]))
    outcome = hot.run(hot.job(source))
    assert outcome.result == b'"1"'
    assert is_loaded(hot, source) == (thing == "nothing")


def test_a_call_cannot_reach_the_processes_that_wait_beside_it(hot):
    [pid] = set(answers(hot, source_of("", "os.getpid()")))
    for attempt in (f"open('/proc/{pid}/mem')", f"open('/proc/{pid}/fd/1')", f"os.kill({pid}, 9)"):
        answers(hot, source_of("", "os.getpid()"))
        assert violation(hot.call(attempt))
    [pid] = set(answers(hot, source_of("", "os.getpid()")))
    assert hot.call("os.kill(0, 9)").error.details["signal"] == "SIGKILL"
    assert answers(hot, source_of("", "os.getpid()"), 1) == [pid]


def test_a_version_gets_a_snapshot_only_once_it_is_called_again(tmp_path, monkeypatch):
    monkeypatch.setattr(preparer, "SLOW", 1e9)
    with opened("bubblewrap", tmp_path, pool={"cells": 1}) as jail:
        sources = [f"def tool(): return {n}" for n in range(preparer.RECENT + 1)]
        for source in sources * 2:
            answers(jail, source, 1)
        answers(jail, sources[0], preparer.HOT)
        assert not any(each.has_tool for each in held(jail))
        answers(jail, sources[0], 1)
        assert is_loaded(jail, sources[0])


def test_snapshots_keep_within_their_memory(tmp_path):
    before = own_processes()
    with opened("bubblewrap", tmp_path, True, pool={"cells": 1, "snapshots_mb": 64}) as jail:
        sources = [source_of(f"X = b'{n}' * (20 << 20)", "len(X)") for n in range(5)]
        too_large = source_of("X = b'x' * (80 << 20)", "len(X)")
        for source in (*sources, too_large):
            answers(jail, source, 2)
        assert [is_loaded(jail, each) for each in (*sources, too_large)] == [0, 0, 0, 1, 1, 0]
        answers(jail, sources[-1], 1)
        rollups = [each.read("smaps_rollup") for each in own_processes(but=before)]
        used = sum(int(text.split("Pss_Anon:")[1].split()[0]) for text in rollups if text)
        assert 40 * MB < used << 10 < (64 + 30) * MB


def test_loading_counts_against_the_call_s_memory(tmp_path):
    with opened("bubblewrap", tmp_path, True, limits={"memory_mb": 128}) as jail:
        source = source_of("X = b'x' * (80 << 20)", "len(X + b'y')")
        assert jail.run(jail.job(source)).error.details["limit"] == "memory_mb"
        assert is_loaded(jail, source)


@pytest.mark.parametrize("which", [-1, -3], ids=["copy", "snapshot"])  # -2 is the next fork
def test_a_held_process_that_is_killed_is_replaced_silently(tmp_path, which):
    before = own_processes()
    with opened("bubblewrap", tmp_path, True, pool={"cells": 1}) as jail:
        source = source_of("X = 1")
        answers(jail, source)
        victim = sorted(own_processes(but=before), key=lambda each: each.pid)[which]
        eventually(lambda: ") t " in victim.read("stat"))
        os.kill(victim.pid, signal.SIGKILL)
        eventually(lambda: not victim.is_running)
        assert answers(jail, source) == ["1"] * 4


def test_a_quarantine_drops_the_snapshot(server, agent, admin):
    version = agent.add("import os\nX = b'x' * (90 << 20)\ndef big(): return os.getpid()")
    eventually(lambda: len({ok(agent.call("big"))["result"] for _ in range(3)}) == 1)

    def holders():
        statuses = (each.read("status") for each in Process.of(server.process.pid).descendants())
        stopped = (text for text in statuses if "tracing stop" in text)
        sizes = (int(size) for text in stopped for size in re.findall(r"RssAnon:\s*(\d+)", text))
        return [size for size in sizes if size > 90 << 10]

    before = len(holders())
    ok(admin.post(f"/admin/versions/{version['id']}/quarantine"))
    eventually(lambda: len(holders()) <= before - 2)


def test_a_run_that_is_repeated_is_rewound_and_still_sees_its_folder(agent):
    def run(code):
        return ok(agent.post("/run", json={"code": code}))["result"]

    code = "import os\nos.getpid(), os.getcwd()"
    eventually(lambda: run(code) == run(code) == run(code))
    for number in range(6):
        run(f"open('n', 'w').write('{number}')")
        assert run("open('n').read()") == str(number)


def test_a_large_room_passes_from_an_idle_cell_to_a_busy_one(monkeypatch):
    monkeypatch.setattr(snapshots, "LARGE_ROOMS", 2)
    monkeypatch.setattr(snapshots, "IDLE_SECONDS", 1e9)
    store, dropped = snapshots.Snapshots(MB), [[], [], []]
    shelves = [snapshots.Shelf({}, each.append) for each in dropped]

    def large_after(*used):
        for number in used:
            store.offer_large_room(shelves[number])
        return [n for n, shelf in enumerate(shelves) if shelf.room == snapshots.LARGE_ROOM]

    assert large_after(0, 1, 0, 2) == [0, 1]
    monkeypatch.setattr(snapshots, "IDLE_SECONDS", 0)
    assert (large_after(2), dropped) == ([0, 2], [[], [0], []])
