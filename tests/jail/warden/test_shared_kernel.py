"""Cells share a user, library files and processors. No call can use those against another."""

import re
import resource
import textwrap
from contextlib import contextmanager

import pytest

from support.jails import Hooks, as_function, opened, violation
from support.processes import own_processes
from support.server import eventually

HOLD = "\nos.write(3, bytes([17, *[0] * 8])); time.sleep(30)"


@contextmanager
def holding(jail, body):
    """Keep a call alive after `body`, unless the jail ends it first."""
    hooks = Hooks()
    running = jail.begin(jail.job(as_function(textwrap.dedent(body) + HOLD), hooks=hooks))
    try:
        eventually(lambda: hooks.progress_seen or running.done())
        yield running
    finally:
        running.cancel()


LOCKS = {
    "flock": "fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)",
    "lockf": "fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)",
    "ofd": "fcntl.fcntl(file, fcntl.F_OFD_SETLK, bytes([fcntl.F_WRLCK, *[0] * 31]))",
}


@pytest.mark.parametrize("path", ["os.__file__", "os.devnull"])
def test_a_lock_on_a_shared_file_holds_no_other_call_up(jail, path):
    body = f"import fcntl; file = open({path}); {LOCKS['flock']}"
    with holding(jail, body) as running:
        assert jail.value(f"{body}; return 'locked'") == "locked"
        assert not running.done()


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_in_the_scratch_space_is_real(jail, kind):
    body = f"""
        import fcntl
        file = open("lock", "w"); {LOCKS[kind]}
        if os.fork():
            return os.wait()[1] >> 8
        try: file = open("lock", "w"); {LOCKS[kind]}
        except BlockingIOError: os._exit(7)
    """
    assert jail.value(body) == 7


SEND_DESCRIPTORS = """
    import socket
    pair = socket.socketpair()
    try:
        for _ in range(8): socket.send_fds(pair[0], [b"x"], [0] * 250)
    except OSError: pass
"""


@contextmanager
def usual_descriptor_limit():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))  # as most hosts start a service
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_descriptors_in_flight_stop_no_other_cell(tmp_path):
    send = "import socket; pair = socket.socketpair(); return socket.send_fds(pair[0], [b'x'], [0])"
    with (
        usual_descriptor_limit(),
        opened("bubblewrap", tmp_path) as jail,
        holding(jail, SEND_DESCRIPTORS),
    ):
        assert jail.value(send) == 1


TIMER = "libc.timer_create(0, None, ctypes.byref(ctypes.c_void_p()))"
HOARDS = {
    "timers": f"for _ in range(2000): {TIMER}",
    "queued signals": """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
        for _ in range(2000): os.kill(os.getpid(), signal.SIGRTMIN)
    """,
    "epoll watches": """
        import select
        polls, events = [select.epoll() for _ in range(150)], [os.eventfd(0) for _ in range(150)]
        for poll in polls:
            for event in events: poll.register(event)
    """,
    "internet sockets": "for _ in range(500): libc.socket(2, 2, 0)",
    "sessions": "for _ in range(20): os.wait() if os.fork() else (os.setsid(), os._exit(0))",
    "descriptors in flight": SEND_DESCRIPTORS,
}


@pytest.mark.parametrize("hoard", HOARDS)
def test_a_call_cannot_hoard_what_the_kernel_counts_by_user(jail, hoard):
    with holding(jail, HOARDS[hoard]) as running:
        assert jail.value(f"return {TIMER}") == 0
        assert running.result(5).error.details["limit"] == "kernel_objects"


def test_a_socket_holds_no_more_than_it_is_charged(jail):
    body = """
        import socket
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 30)
        ours.setblocking(False)
        return ours.send(bytes(16 << 20))
    """
    assert jail.value(body) <= 512 << 10


UNCOUNTED = {
    "tiny shared mappings": """
        libc.mmap.restype = ctypes.c_void_p
        for _ in range(20_000): ctypes.memset(libc.mmap(None, 1, 3, 0x21, -1, 0), 1, 1)
        held = b"x" * (70 << 20); time.sleep(0.5)
    """,
    "a mapping that poses as a stack": "libc.mmap(None, 200 << 20, 3, 0x122, -1, 0)",
    "huge pages": "libc.mmap(None, 200 << 20, 1, 0x40022, -1, 0)",
}


@pytest.mark.parametrize("trick", UNCOUNTED)
def test_memory_that_no_rlimit_covers_is_counted(small_jail, trick):
    error = small_jail.call(UNCOUNTED[trick]).error
    assert error and error.details["limit"] == "memory_mb"


def test_a_winding_path_cannot_keep_the_warden_from_its_limits(jail):
    body = """
        for n in range(39): os.symlink("a/../" * 800 + f"link{n + 1}", f"link{n}")
        libc.open(b"link0", 0)
    """
    assert violation(jail.call(body))[0] == "syscall"


def test_many_processes_get_little_more_of_the_processor_than_a_few(jail):
    body = """
        def spin():
            while True: pass
        usual = os.nice(0)
        children = [os.fork() or spin() for _ in range(20)]
        for _ in range(100):
            if all(os.getpriority(os.PRIO_PROCESS, pid) > usual + 3 for pid in children): break
            time.sleep(0.05)
        return [os.getpriority(os.PRIO_PROCESS, pid) - usual for pid in children]
    """
    assert sum(1.25**-nice for nice in jail.value(body)) < 10  # the scheduler's weights


def test_a_crash_never_reaches_the_host_s_core_collector(jail):
    # The kernel pipes a core to a collector under any limit but this one.
    body = """
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        return resource.getrlimit(resource.RLIMIT_CORE)
    """
    assert jail.value(body) == [1, 1]


def test_the_warden_may_pass_more_descriptors_than_a_tool_can_hold_in_flight(tmp_path):
    """A tool that races the count of its messages is still stopped by its own, lower limit."""
    before = own_processes()
    with usual_descriptor_limit(), opened("bubblewrap", tmp_path, pool={"cells": 1}) as jail:
        tool = jail.value("import resource; return resource.getrlimit(resource.RLIMIT_NOFILE)[1]")
        limits = own_processes(but=before)[1].read("limits")
    assert int(re.search(r"open files +(\d+)", limits)[1]) > 2 * tool
