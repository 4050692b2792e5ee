"""A rewound process is what it was at its birth, whatever the call did."""

import json
import platform
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import support
from support.jails import PRELUDE, Hooks, job_file, opened, violation
from support.processes import own_processes
from toolcell.runners.jail.cell import Cell
from toolcell.runners.jail.launchers import base
from toolcell.runners.job import JobInput
from toolcell_jail.warden.snapshots.store import CALLS_WITH_FILES

# Fills the upper vector registers, which no C code would clear, from its first argument.
FILL_REGISTERS = {
    # vmovq xmm15, rdi; vinsertf128 ymm15, ymm15, xmm15, 1; wrgsbase rdi; ret
    "x86_64": "c461f96eff c4430518ff01 f3480faedf c3",
    "aarch64": "1f0c084e c0035fd6",  # dup v31.2d, x0; ret
}[platform.machine()]
FLIP_ID_FLAG = "9c 81342400002000 9d c3"  # pushf; xor dword [rsp], 1 << 21; popf; ret

AT_LOAD = {
    "nothing": "",
    "memory that a fork wipes": "region[:] = b'w' * SIZE; libc.madvise(at(0), SIZE, 18)",
    "memory that it has filled": "region[:] = b'f' * SIZE",
    "huge pages": "libc.madvise(at(0), SIZE, 14); region[:] = b'h' * SIZE",
    "memory that may be discarded": "region[:] = bytes(SIZE); libc.madvise(at(0), SIZE, 8)",
    "a private mapping of a file": """
fd = os.open(os.__file__, 0); libc.mmap(at(0), 8192, 3, 0x12, fd, 0); os.close(fd)""",
    "a signal handler": "signal.signal(signal.SIGUSR1, lambda *_: left.append(1))",
    # None of the rest can be in a snapshot.
    "shared memory": "libc.mmap(at(0), SIZE, 3, 0x31, -1, 0)",
    "a shared file": """
fd = os.open('/dev/shm/f', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, SIZE)
libc.mmap(at(0), SIZE, 3, 0x11, fd, 0); os.close(fd); os.unlink('/dev/shm/f')""",
    "a pipe": "os.pipe()",
    "a thread": "_thread.start_new_thread(time.sleep, (99,))",
    "a child": "os.fork() or time.sleep(99)",
}
# The first ones need no syscall that could spoil the process.
STATELESS = {
    "globals": "left.append(n); sys.left = n",
    "the environment": "os.environ['LEFT'] = str(n)",
    "a library's data": "libc.srand(n)",
    "the heap": "left.extend([b'x' * (n * 40), [[] for _ in range(n // 9)]])",
    "scattered pages": "for page in range(n % 7, SIZE // 4096, 7): region[page * 4096 + 9] = b'x'",
    "one more page": "region[n * 61 % SIZE] = b'x'",
    "the kernel's writes": "libc.getrandom(at(n * 61 % (SIZE - 64)), 64, 0)",
    "vector registers": "fill_registers(n + 1)",
    "the rounding mode": "libm.fesetround(0xC00 if X86 else 0xC00000)",
    "the signal mask": "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])",
    "logs": "print('left', n)",
    "a buffer of logs": "sys.stdout.buffer.write(b'left')",
}
# These spoil a process only until its tool is known to use files.
ON_FILES = {
    "a file": "os.mkdir(f'/tmp/left{len(left)}'); left.append(n)",
    "an output": "with open('/tmp/out', 'w') as file: file.write('x' * n)",
    "a locked folder": """
left.append(n); os.makedirs(f'/tmp/d{len(left)}/e'); os.chmod(f'/tmp/d{len(left)}', 0)""",
    "its source": "with open(__file__) as file: left.append(file.read())",
    "a lazy import": "left.append(__import__('colorsys'))",
    "its logs by name": "with open('/dev/stdout', 'w') as file: file.write('left')",
    "a listing": "left.append(os.listdir(fd := os.open('/work', 0))); os.close(fd)",
    "its logs, to read": "os.close(os.open('/proc/self/fd/1', os.O_RDWR | os.O_NONBLOCK))",
    "offsets": "for fd in range(4): libc.lseek(fd, n, 0), libc.ftruncate(fd, n), libc.fsync(fd)",
    "a file with no name": "os.write(fd := os.open('/tmp', os.O_TMPFILE | 1), b'x'); os.close(fd)",
    "duplicates": """
fd = os.open('/dev/stdin', 0); os.set_inheritable(fd, True)
for each in (libc.dup(fd), libc.fcntl(fd, 1030, 40), fd): os.close(each)""",
    "the scratch folders": "for d in (b'/work', b'/tmp'): libc.chmod(d, 0), libc.rmdir(d + b'/.')",
}
SPOILING = {
    "an open file": "os.open('/dev/null', 0)",
    "many files at once": "for fd in [os.open('/dev/null', 0) for _ in range(300)]: os.close(fd)",
    "another stdin": "os.close(0); os.open('/dev/zero', 0)",
    "stdin, by a long number": "libc.close(ctypes.c_long(1 << 32)); os.open('/dev/zero', 0)",
    "an open path": "os.open('/work', os.O_PATH)",
    "an open file with no name": "os.open('/tmp', os.O_TMPFILE | os.O_RDWR)",
    "a high descriptor": "os.close(libc.fcntl(fd := os.open('/work', 0), 1030, 200)); os.close(fd)",
    "a signal for a file's size": """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
libc.ftruncate(fd := os.open('/tmp/f', os.O_RDWR | os.O_CREAT), 1 << 30); os.close(fd)""",
    "close-on-exec, by long numbers": "libc.syscall(FCNTL, *map(ctypes.c_long, (1 << 32, 2, 1)))",
    "close-on-exec": "libc.fcntl(0, 2, 1)",
    "close-on-exec, by ioctl": "libc.ioctl(0, 0x5451)",
    "a duplicate of its logs": "os.close(os.dup(1))",
    "a lock": "fd = os.open('/tmp/l', os.O_RDWR | os.O_CREAT); libc.lockf(fd, 1, 0); os.close(fd)",
    "a mapped file": "fd = os.open(os.__file__, 0); libc.mmap(None, 9, 1, 2, fd, 0); os.close(fd)",
    "a descriptor": "os.dup2(0, 9)",
    "a descriptor's flags": "os.set_blocking(0, False)",
    "a mapping": "libc.mmap(None, 4096, 3, 0x22, -1, 0)",
    "a mapping made read-only": "region[0] = b'x'; libc.mprotect(at(0), 4096, 1)",
    "a dropped page": "libc.madvise(at(0), 4096, 4)",
    "the stack": "libc.getrandom(ctypes.c_void_p(stack - (1 << 20)), 8, 0)",
    "a handler": "signal.signal(signal.SIGUSR2, signal.SIG_IGN)",
    "a timer": "signal.alarm(99)",
    "a pending signal": "signal.pthread_sigmask(0, [signal.SIGHUP]); signal.raise_signal(1)",
    "the umask": "os.umask(0o77)",
    "the working directory": "os.chdir('/tmp')",
    "a limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))",
    "its priority": "os.nice(1)",
    "its name": "libc.prctl(15, b'left')",
    "a thread": "_thread.start_new_thread(time.sleep, (99,))",
    "an unread response": "os.write(3, bytes([18, *[0] * 8])); select.select([3], [], [])",
}
if platform.machine() == "x86_64":
    SPOILING["a flag that ptrace cannot set"] = "fill_registers.__class__(start + SIZE + 64)(0)"
ACTIONS = STATELESS | ON_FILES | SPOILING

TOOL = f"""{PRELUDE}import _thread, resource, select, signal, zlib
SIZE, X86, left, libm = 4 << 20, {platform.machine() == "x86_64"}, [], ctypes.CDLL("libm.so.6")
FCNTL, libc.mmap.restype = 72 if X86 else 25, ctypes.c_void_p
start = libc.mmap(None, 2 * SIZE, 7, 0x22, -1, 0)
start += -start % (2 << 20)
at = lambda offset: ctypes.c_void_p(start + offset)
region = (ctypes.c_char * SIZE).from_address(start)
code = bytes.fromhex({FILL_REGISTERS!r}).ljust(64) + bytes.fromhex({FLIP_ID_FLAG!r})
ctypes.memmove(at(SIZE), code, len(code))
fill_registers = ctypes.CFUNCTYPE(None, ctypes.c_long)(start + SIZE)
stack = ctypes.c_size_t.in_dll(libc, "__libc_stack_end").value
ACTIONS = {{name: compile(text, name, "exec") for name, text in {ACTIONS!r}.items()}}
%s

def in_memory():
    return [left[:], hasattr(sys, "left"), os.getenv("LEFT"), libc.rand(), zlib.crc32(region),
            libm.fegetround(), list(signal.pthread_sigmask(0, [])), select.select([3], [], [], 0)]

def in_kernel():
    return [os.umask(0), os.getcwd(), os.nice(0), os.listdir("/tmp"), os.get_blocking(0),
            signal.alarm(0), resource.getrlimit(resource.RLIMIT_NOFILE), os.dup(0),
            list(signal.sigpending()), os.path.exists("/proc/self/fd/9"), os.stat(".").st_mode]

def tool(actions, thorough=False):
    found = {{"pid": os.getpid(), "memory": in_memory(), "kernel": thorough and in_kernel()}}
    for name, n in actions:
        exec(ACTIONS[name], globals() | {{"n": n}})
    return found
"""


class Hostile:
    def __init__(self, jail):
        self.jail, self.plan, self.number = jail, jail.plan("def tool(actions): ..."), 0

    def load(self, at_load):
        self.number += 1
        self.source = f"{TOOL.replace('%s', AT_LOAD[at_load])}# {self.number}"

    def call(self, actions=(), caller="w/a", **more):
        arguments = json.dumps({"actions": actions, **more}).encode()
        imports = ["ctypes", "resource", "select", "signal", "zlib"]
        options = {"plan": self.plan, "imports": imports, "caller": caller}
        outcome = self.jail.run(self.jail.job(self.source, arguments=arguments, **options))
        assert outcome.error is None, (outcome.error, outcome.trace)
        return json.loads(outcome.result) | {"logs": outcome.logs}


@pytest.fixture
def checked(launcher, tmp_path, monkeypatch):
    """A hot jail whose warden compares every rewound copy, and a function that closes it."""
    checker = (Path(support.__path__[0]) / "rewind_checker.py").read_text()
    *flags, program = base.WARDEN_ARGUMENTS
    program = program.replace("main()", f"exec({checker + 'check()'!r}, {{}}); main()")
    monkeypatch.setattr(base, "WARDEN_ARGUMENTS", (*flags, program))
    said = []

    async def close(cell):
        said.extend((await cell._destroy()).splitlines())

    monkeypatch.setattr(Cell, "close", close)
    return opened(launcher, tmp_path, hot=True, pool={"cells": 1}), said


def some(names):
    actions = st.tuples(st.sampled_from(sorted(names)), st.integers(1, 60_000))
    return st.lists(actions, max_size=4).map(until_read_only)


def until_read_only(actions):
    """A later action of the same call could write to that page, which would rightly crash it."""
    names = [name for name, _ in actions]
    read_only = "a mapping made read-only"
    return actions[: names.index(read_only) + 1] if read_only in names else actions


def test_a_rewound_process_equals_its_birth_byte_for_byte(checked):
    opening, said = checked
    with opening as jail:
        tool = Hostile(jail)

        @settings(max_examples=14, deadline=None, suppress_health_check=list(HealthCheck))
        @given(
            st.sampled_from(list(AT_LOAD)),
            st.booleans(),
            st.lists(some(STATELESS) | some(STATELESS | ON_FILES) | some(ACTIONS), max_size=4),
        )
        @example("memory that a fork wipes", False, [[(name, 999)] for name in STATELESS])
        @example("nothing", True, [[(name, 999)] for name in ON_FILES])
        @example("huge pages", False, [[("one more page", n)] for n in (5, 5, 40_000)])
        def leaves_nothing(at_load, with_files, calls):
            tool.load(at_load)
            # A thorough call spoils its copy, and the later ones then get the wider filter.
            clean = tool.call(thorough=with_files, caller="w/other")
            for actions in calls:
                assert tool.call(actions)["memory"] == clean["memory"]
            last, new = (tool.call(thorough=True, caller=each) for each in ("w/a", "w/new"))
            assert last | {"pid": 0} == new | {"pid": 0}
            assert not with_files or last["kernel"] == clean["kernel"]

        leaves_nothing()
    pattern = r"rewound (stateless|with files): [1-9]\d* changed, left \[]"
    assert [line for line in said if not re.fullmatch(pattern, line)] == []
    assert sum("stateless" in line for line in said) >= len(STATELESS)
    assert sum("with files" in line for line in said) >= len(ON_FILES)


@pytest.fixture(scope="module")
def tool(launcher, tmp_path_factory):
    with opened(launcher, tmp_path_factory.mktemp("data"), hot=True, pool={"cells": 1}) as jail:
        yield Hostile(jail)


def test_a_call_that_changes_only_memory_is_rewound(tool):
    tool.load("nothing")
    clean = tool.call()
    for name in STATELESS:
        tool.call([(name, 9000)])
        assert tool.call() == clean, name  # with the same pid


def test_a_call_that_closes_its_files_is_rewound_and_they_are_gone(tool):
    tool.load("nothing")
    tool.call([("a file", 1)])
    clean = tool.call()
    for name in ON_FILES:
        tool.call([(name, 9000)])
        assert tool.call() == clean, name  # with the same pid
    last = tool.call(thorough=True)
    assert last["pid"] == clean["pid"]
    assert last | {"pid": 0} == tool.call(thorough=True, caller="w/other") | {"pid": 0}


def test_a_rewound_process_gets_only_its_own_call_s_inputs_and_outputs(tool):
    source = """
import os
def tool(**files):
    [(name, path)] = files.items()
    with open(path) as given, open(f"{name}.out", "w") as out:
        out.write(given.read())
    return os.getpid(), os.listdir("/inputs"), sorted(os.listdir())
"""
    pids = []
    for name in "abcd":
        hooks = Hooks({"f": name.encode()})
        inputs = {name: JobInput("f", [job_file("f", name.encode())])}
        outcome = tool.jail.run(tool.jail.job(source, hooks=hooks, inputs=inputs))
        pid, *seen = json.loads(outcome.result)
        assert seen == [[name], [f"{name}.out", "tool.py"]]
        assert (hooks.reads, hooks.kept) == (["f"], {f"{name}.out": name.encode()})
        pids.append(pid)
    assert len(set(pids[1:])) == 1


@pytest.mark.parametrize("attempt", ["open('/etc/passwd')", "os.mkdir('/opt/new')"])
def test_a_process_that_may_use_files_is_judged_like_any_other(tool, attempt):
    source = f"import os\ndef tool(bad=False): os.mkdir('d'); bad and {attempt}; return os.getpid()"
    pids = [tool.jail.run(tool.jail.job(source)).result for _ in range(3)]
    assert pids[1] == pids[2]
    outcome = tool.jail.run(tool.jail.job(source, arguments=b'{"bad": true}'))
    assert violation(outcome)[0] == "folder_escape"


def test_outputs_are_read_only_once_the_process_has_stopped(tool):
    source = """
import os
from toolcell_jail import protocol
def tool(answers_early=False):
    with open("out", "wb", buffering=0) as out:
        if answers_early:
            os.write(3, protocol.pack(protocol.RESULT, {}, b"0"))
            while True:
                out.write(b"x"), out.seek(0, 2)
    return os.getpid()
"""
    for _ in range(2):
        tool.jail.run(tool.jail.job(source))
    running = []

    class Watching(Hooks):
        async def keep(self, path, chunks):
            running.extend(
                p for p in own_processes() if " R " in p.read("stat") and p.status("NSpid") == pid
            )
            await super().keep(path, chunks)

    pid = int(tool.jail.run(tool.jail.job(source)).result)
    job = tool.jail.job(source, arguments=b'{"answers_early": true}', hooks=(hooks := Watching()))
    assert (tool.jail.run(job).result, list(hooks.kept), running) == (b"0", ["out"], [])


def test_a_tool_that_stops_using_files_gets_the_cheaper_process_again(tool):
    source = "import os\ndef tool(name=''): name and os.mkdir(name); return os.getpid()"
    tool.jail.run(tool.jail.job(source, arguments=b'{"name": "d"}'))
    pids = [tool.jail.run(tool.jail.job(source)).result for _ in range(CALLS_WITH_FILES + 3)]
    assert 1 < len(set(pids)) < 6  # two, unless a busy machine costs it a rewind


@pytest.mark.parametrize("action", SPOILING)
@pytest.mark.parametrize("before", [[], [("a file", 1)]], ids=["stateless", "with files"])
def test_a_call_that_changes_the_kernel_s_state_is_not_rewound(tool, before, action):
    tool.load("nothing")
    tool.call(before)
    pid = tool.call()["pid"]
    assert tool.call([(action, 1)])["pid"] == pid
    assert tool.call()["pid"] != pid


@pytest.mark.parametrize("at_load", AT_LOAD)
def test_nothing_made_at_load_time_carries_one_call_to_the_next(tool, at_load):
    tool.load(at_load)
    clean = tool.call()["memory"]
    for caller in ("w/a", "w/b", "w/a"):
        assert tool.call([("scattered pages", 0), ("globals", 1)], caller)["memory"] == clean


def test_each_caller_has_a_process_of_its_own(tool):
    tool.load("nothing")
    pids = [tool.call(caller=caller)["pid"] for caller in ("w/a", "w/b", "v/a") * 2]
    assert pids[:3] == pids[3:]
    assert len(set(pids)) == 3


def test_the_policy_can_give_every_call_a_new_process(tmp_path):
    with opened("bubblewrap", tmp_path, hot=True, pool={"rewind": False}) as jail:
        tool = Hostile(jail)
        tool.load("nothing")
        assert len({tool.call()["pid"] for _ in range(4)}) == 4


CPU_CLOCKS = """
import os, resource, threading, time
from time import process_time
%s
def readings():
    usages = os.times(), resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(1)
    return [process_time(), time.thread_time(), time.process_time_ns() / 1e9, time.clock_gettime(2),
            *(sum(each[:2]) for each in usages)]
def work():
    before = time.thread_time()
    for _ in range(10**5):
        if time.thread_time() - before < 0.2: sum(range(10**4))
        else: return readings()
def tool(in_thread=False):
    if not in_thread: return os.getpid(), readings(), work()
    found = []
    (thread := threading.Thread(target=lambda: found.extend(work()))).start(), thread.join()
    return found
"""


@pytest.mark.parametrize("top", ["", "time.time()"], ids=["loaded", "not loaded"])
def test_cpu_time_starts_from_zero_in_a_rewound_process(tool, top):
    def call(**arguments):
        options = {"imports": ["threading"], "arguments": json.dumps(arguments).encode()}
        return json.loads(tool.jail.run(tool.jail.job(CPU_CLOCKS % top, **options)).result)

    pids, at_start, at_end = zip(*(call() for _ in range(4)), strict=True)
    assert len(set(pids)) < len(pids)
    assert max(map(max, at_start)) < 0.15 < min(map(min, at_end))
    assert all(0.15 < each < 0.35 for each in call(in_thread=True))


def test_a_cpu_limit_counts_from_the_call_s_start(tool):
    source = """
import resource, time
def tool(limit):
    if limit: resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
    while time.process_time() < 0.4: pass
"""
    for limit in [False] * 4 + [True]:
        job = tool.jail.job(source, arguments=json.dumps({"limit": limit}).encode())
        assert tool.jail.run(job).error is None


@pytest.mark.parametrize("other", ["lambda: 1.5", "time.time"])
def test_a_tool_may_put_another_function_in_place_of_a_clock(tool, other):
    source = f"import time\ntime.process_time = {other}\ndef tool(): return time.time() > 10**9"
    assert [tool.jail.run(tool.jail.job(source)).result for _ in range(3)] == [b"true"] * 3
