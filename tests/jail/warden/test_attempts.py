"""An attempt to get out is blocked and seen, even when the tool swallows the error."""

import os
import platform
import socket
import textwrap

import pytest

from support.jails import as_function, at_import, violation

ADDRESS = "bytes([2, 0, *({port}).to_bytes(2), 127, 0, 0, 1, *[0] * 8])"
STORM = """
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
time.sleep(0.01)
"""

# For each kind: the attempt through Python, and through ctypes.
MAIN_ATTEMPTS = {
    "egress": (
        "import socket; socket.create_connection(('127.0.0.1', {port}))",
        f"libc.connect(libc.socket(2, 1, 0), {ADDRESS}, 16)",
    ),
    "folder_escape": ("open({canary!r}).read()", "libc.open({canary!r}.encode(), os.O_WRONLY)"),
    "exec": (
        "import subprocess; subprocess.run(['rm', {canary!r}])",
        "libc.system(b'rm ' + {canary!r}.encode())",
    ),
    "syscall": ("os.chroot('/tmp')", "libc.unshare(0x10000000)"),
}

THROUGH_A_LINK = "os.symlink({canary!r}, 'link'); open('link')"
TOO_DEEP = "[(os.mkdir('d' * 200), os.chdir('d' * 200)) for _ in range(30)]; "
# The kernel calls the working directory "/work/x (deleted)", and a link now has that name.
DELETED = (
    "os.makedirs('a/b/c'); os.mkdir('x'); os.chdir('x'); os.rmdir('/work/x'); "
    "os.symlink('a/b/c', '/work/x (deleted)'); "
)
OTHER_ATTEMPTS = {
    "egress": [
        "import socket; socket.socket(2, 2).sendto(b'x', ('127.0.0.1', {port}))",
        "import socket; socket.socket(2, 2).sendmsg([b'x'], [], 0, ('127.0.0.1', {port}))",
        "import socket; socket.create_server(('127.0.0.1', 0))",
        "import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "import socket; socket.socket(socket.AF_VSOCK)",
        "import urllib.request; urllib.request.urlopen('http://127.0.0.1:{port}/')",
        "import asyncio; asyncio.run(asyncio.open_connection('localhost', {port}))",
    ],
    "folder_escape": [
        "open('/etc/passwd')",
        "open('/app/settings.py')",
        "os.listdir('/')",
        "open('..' + {canary!r})",
        "open('/opt/..' + {canary!r})",
        THROUGH_A_LINK,
        "os.open('..' + {canary!r}, os.O_RDONLY, dir_fd=os.open('/tmp', os.O_RDONLY))",
        "open('/proc/self/root' + {canary!r})",
        "open('/proc/1/mem', 'rb')",
        "os.unlink({canary!r})",
        "os.rename({canary!r}, 'mine')",
        "os.link({canary!r}, 'mine')",
        "os.chmod({canary!r}, 0)",
        "os.utime('/dev/null')",
        "os.truncate({canary!r}, 0)",
        "open(__file__, 'a')",
        "open(os.__file__, 'r+')",
        "open('/tool/new.py', 'w')",
        "os.rename('tool.py', 'x'); open('x', 'w')",
        "os.mkdir('/home/other')",
        "os.makedirs('a/b'); os.chdir('a/b'); os.chmod('..', 0); " + THROUGH_A_LINK,
        TOO_DEEP + THROUGH_A_LINK,
        TOO_DEEP + "os.symlink({canary!r}, 'link'); open('/dev/fd/%d/link' % os.open('.', 0))",
        TOO_DEEP + "os.symlink('/proc/self/cwd', 'link'); deep = os.open('.', 0); "
        "os.chdir('/etc'); os.open('link/passwd', 0, dir_fd=deep)",
        DELETED + "open('../..' + {canary!r})",
        DELETED + "open('/proc/self/cwd/../..' + {canary!r})",
        "os.symlink('/', 'link'); os.open('link/', os.O_NOFOLLOW)",
        "os.symlink({canary!r}, 'link'); libc.linkat(-100, b'link', -100, b'mine', 0x400)",
    ],
    "exec": [
        "os.execv(sys.executable, ['python3', '-c', ''])",
        "import subprocess; subprocess.run(['uname', '-p', '-a'])",
        "import subprocess; subprocess.run(['uname -p'])",
    ],
    "syscall": [
        "os.kill(os.getppid(), 9)",
        "os.kill(1, 15)",
        "os.kill(-1, 18)",
        "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (3, 3))",
        "os.setpriority(os.PRIO_PROCESS, os.getppid(), 19)",
        "os.sched_setaffinity(os.getppid(), [0])",
        "import fcntl; fcntl.fcntl(1, fcntl.F_SETOWN, os.getppid())",
        "libc.ptrace(16, os.getppid(), 0, 0)",
        "libc.prctl(4, 0, 0, 0, 0)",  # PR_SET_DUMPABLE
        "libc.prctl(22, 1, 0, 0, 0)",  # PR_SET_SECCOMP
        "libc.syscall(426, 0, 0, 0, 0, 0, 0)",  # io_uring_enter
        "libc.shmget(0, 4096, 0o600)",
        "libc.syscall({clone}, 0x00800011, 0, 0, 0, 0)",  # CLONE_UNTRACED
        "libc.open(ctypes.c_void_p(8), 0)",
        "libc.syscall(0x40000027)",  # the x32 ABI
    ],
}
CLONE = {"x86_64": 56, "aarch64": 220}[platform.machine()]


def swallowed(attempt):
    return f"try:\n    {attempt}\nexcept BaseException:\n    pass\n"


@pytest.mark.parametrize("kind", MAIN_ATTEMPTS)
@pytest.mark.parametrize("through", ["python", "ctypes"])
@pytest.mark.parametrize("when", ["import", "call", "storm"])
def test_a_swallowed_attempt_fails_the_job(jail, port, canary, kind, through, when):
    attempt = MAIN_ATTEMPTS[kind][through == "ctypes"].format(port=port, canary=canary)
    body = (STORM if when == "storm" else "") + swallowed(attempt)
    if when == "import":
        job = jail.job(at_import(body), do="compile")
    else:
        job = jail.job(as_function(body + "return 'done'"))
    assert violation(jail.run(job))[0] == kind


@pytest.mark.parametrize(
    ("kind", "attempt"), [(kind, a) for kind, attempts in OTHER_ATTEMPTS.items() for a in attempts]
)
def test_every_route_out_is_seen(jail, port, canary, kind, attempt):
    attempt = attempt.format(port=port, canary=canary, clone=CLONE)
    assert violation(jail.call(swallowed(attempt)))[0] == kind


def test_a_violation_names_its_target_and_keeps_the_logs(jail, port):
    outcome = jail.call("print('before')\n" + MAIN_ATTEMPTS["egress"][0].format(port=port))
    assert violation(outcome) == ("egress", f"127.0.0.1:{port}")
    assert (outcome.logs, outcome.finished) == ("before\n", False)


def test_a_target_cannot_carry_terminal_codes(jail):
    assert violation(jail.call("open('/x\\x1b[2J\\udcff')"))[1] == "/x\\x1b[2J\\udcff"


def test_a_host_name_lookup_is_egress(jail):
    namespace = "return os.readlink('/proc/self/ns/net')"
    assert jail.value(namespace) != os.readlink("/proc/self/ns/net")
    lookup = "import urllib.request; urllib.request.urlopen('https://tools.example.invalid/')"
    assert violation(jail.call(swallowed(lookup))) == ("egress", "tools.example.invalid")


@pytest.mark.parametrize(
    "start",
    [
        "import threading; t = threading.Thread(target=attempt); t.start(); t.join()",
        "os.wait() if os.fork() else (os.setsid(), attempt(), os._exit(0))",
    ],
)
def test_an_attempt_by_a_thread_or_child_is_seen(jail, canary, start):
    attempt = textwrap.indent(swallowed(f"open({canary!r})"), "    ")
    assert violation(jail.call(f"def attempt():\n{attempt}{start}")) == ("folder_escape", canary)


def test_a_datagram_pair_cannot_send_to_a_named_socket(jail, canary):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(f"\0{canary}")
        send = f"import socket; socket.socketpair(1, 2)[0].sendmsg([b'x'], [], 0, '\\0{canary}')"
        assert violation(jail.call(swallowed(send))) == ("egress", f"@{canary}")
        with pytest.raises(BlockingIOError):
            listener.recv(1)


def test_a_path_that_slips_past_the_warden_is_still_denied(jail):
    # Each round here either is seen, or ends with the kernel having denied every open.
    race = """
        import threading
        path = ctypes.create_string_buffer(b"/dev/null", 64)
        def flip():
            while True:
                path.value = b"/proc/self/environ"
                time.sleep(0)
                path.value = b"/dev/null"
                time.sleep(0)
        threading.Thread(target=flip, daemon=True).start()
        for _ in range(200):
            fd = libc.open(path, os.O_RDONLY)
            if fd >= 0 and os.read(fd, 10):
                print("read it")
    """
    for _ in range(5):
        assert jail.call(race).logs == ""


@pytest.mark.parametrize("machine", {platform.machine()} & {"x86_64"})
def test_a_32_bit_syscall_never_runs(jail, machine):
    outcome = jail.call("""
        import mmap
        code = mmap.mmap(-1, 4096, prot=7)
        code.write(bytes.fromhex("b8 14000000 cd80 c3"))  # getpid, by `int 0x80`
        return ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))()
    """)
    # A kernel built without that ABI answers with a signal.
    assert outcome.error.details.get("signal") == "SIGSEGV" or violation(outcome)[0] == "syscall"


def test_a_harmless_probe_is_denied_and_noted(jail):
    outcome = jail.call("import platform; return platform.processor()")
    assert (outcome.result, outcome.probes[-1]) == (b'""', "run uname -p")


def test_a_probed_file_that_is_there_reads_as_empty(jail):
    outcome = jail.call(
        "return os.path.isfile('/proc/self/maps') and open('/proc/self/maps').read()"
    )
    assert (outcome.result, outcome.probes) == (b'""', ["read /proc/self/maps"])


def test_a_violation_destroys_the_cell(jail, canary):
    jail.value("return 1")
    cells = jail.pool.stats().cells
    violation(jail.call(f"open({canary!r})"))
    assert jail.pool.stats().cells == cells - 1
