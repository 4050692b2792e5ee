"""Nothing that one call leaves reaches the next, in the same cell."""

import pytest

LOOK = """
    import resource, signal, stat
    def has_a_call_s_logs(pid):
        # A snapshot has no stdout, the zygote and a fork that is starting have /dev/null,
        # and a waiting fork or copy has logs that nobody may open.
        try: mode = os.stat(f"/proc/{pid}/fd/1").st_mode
        except OSError: return False
        return stat.S_ISFIFO(mode) and stat.S_IMODE(mode) != 0
    folders = ["/work", "/tmp", "/mnt/data", "/dev/shm", "/home/tool", "/tool", "/inputs",
               "/home/user", "/mnt/user-data/outputs"]
    return {
        "files": [sorted(os.listdir(folder)) for folder in folders],
        "modes": [os.stat(folder).st_mode for folder in folders],
        "old": [os.stat(folder).st_mtime < 1e6 for folder in folders],
        "attributes": [os.listxattr(folder) for folder in folders],
        "processes": [p for p in range(3, os.getpid() + 200)
                      if p != os.getpid() and has_a_call_s_logs(p)],
        "state": [hasattr(sys, "left"), sorted(os.environ), os.getcwd(), os.umask(0)],
        "limits": [resource.getrlimit(resource.RLIMIT_NOFILE), os.nice(0)],
        "cores": len(os.sched_getaffinity(0)),
        "descriptors": [os.get_blocking(fd) for fd in range(4)],
        "more": [fd for fd in range(4, 64) if os.path.exists(f"/proc/self/fd/{fd}")],
    }
"""

LEAVINGS = {
    "memory": "sys.left = 1; os.environ['LEFT'] = '1'; os.chdir('/tmp'); os.umask(0o777)",
    "files": """
        for folder in (".", "/tmp", "/mnt/data", "/dev/shm", "/home/tool", "/home/user",
                       "/mnt/user-data/outputs", "/tool", "/inputs"):
            open(folder + "/left", "w").close()
    """,
    "changes to the tool's files": """
        open("top.txt", "a").write("more"); os.rename("/tool/data", "/tool/moved")
    """,
    "odd files": """
        import socket
        os.mkfifo("fifo"); os.symlink("/tmp", "link"); socket.socket(1).bind("/tmp/socket")
    """,
    "a deep, locked tree": """
        os.makedirs("locked/inner"); os.chmod("locked/inner", 0); os.chmod("locked", 0)
        os.mkdir(".cache"); os.chdir(".cache")
        for _ in range(1200):
            os.mkdir("d" * 99); os.chdir("d" * 99)
    """,
    "metadata of the folders": """
        for folder in ("/work", "/tmp", "/dev/shm", "/tool", "/inputs"):
            fd = os.open(folder, os.O_RDONLY)
            for target in (folder, fd):
                for change in (lambda: os.chmod(target, 0o700), lambda: os.utime(target, (1, 1)),
                               lambda: os.setxattr(target, "user.left", b"1")):
                    try: change()
                    except OSError: pass
    """,
    "daemons": """
        for _ in range(3):
            if not os.fork():
                os.setsid()
                time.sleep(100) if not os.fork() else os._exit(0)
    """,
    "a process that keeps moving": """
        if not os.fork():
            while True:
                time.sleep(0.001)
                if os.fork(): os._exit(0)
        time.sleep(0.02)
    """,
    "limits": """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8)); os.nice(5); os.sched_setaffinity(0, [0])
    """,
    "descriptor flags": "[os.set_blocking(fd, False) for fd in range(3)]",
}
WHICH_CELL = "return os.readlink('/proc/self/ns/pid'), os.getpid()"


@pytest.mark.parametrize("leaving", LEAVINGS)
def test_the_next_call_finds_nothing(jail, leaving):
    cell, _ = jail.value(WHICH_CELL)
    clean = jail.value(LOOK)
    jail.value(LEAVINGS[leaving], files={"data/words.txt": b"x", "top.txt": b"y"})
    assert jail.value(LOOK) == clean
    assert jail.value(WHICH_CELL)[0] == cell


def test_the_look_would_find_a_process_of_a_call(jail):
    start_one = "\n    if not os.fork(): time.sleep(100)"
    assert len(jail.value(start_one + LOOK)["processes"]) == 1


def test_a_cell_in_which_descriptors_may_be_in_flight_is_retired(jail):
    jail.value("return 1")
    cells = jail.pool.stats().cells
    jail.value(
        "import socket; a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [b.fileno()])"
    )
    assert jail.pool.stats().cells == cells - 1


def test_each_call_has_a_new_process_and_new_random_numbers(jail):
    draw = "import random, uuid; return os.getpid(), random.random(), str(uuid.uuid4())"
    first, second = (jail.value(draw, imports=["random"]) for _ in range(2))
    assert all(a != b for a, b in zip(first, second, strict=True))


def test_a_lock_is_gone_before_the_next_call(jail):
    lock = """
        import fcntl
        sys.held = open(os.__file__)
        fcntl.flock(sys.held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return "locked"
    """
    assert {jail.value(lock) for _ in range(30)} == {"locked"}


def test_an_earlier_call_s_data_is_nowhere_in_memory(jail):
    jail.value("print('needle' + '-7f3a'); return 'needle-7f3a'", files={"f": b"needle-7f3a"})
    search = """
        import re
        pattern, pipe = re.compile(b"needle-7[f]3a"), os.pipe()
        found = readable = 0
        for start in {id(o) & -(1 << 20) for o in (*sys.modules.values(), bytes(9999), [0] * 999)}:
            for page in range(start - (1 << 20), start + (2 << 20), 4096):
                if libc.write(pipe[1], ctypes.c_void_p(page), 4096) == 4096:
                    readable += 1
                    found += bool(pattern.search(os.read(pipe[0], 4096)))
        return found, readable > 500
    """
    assert jail.value(search) == [0, True]


def test_a_cell_shows_nothing_of_the_host(jail, canary):
    seen = jail.value(f"""
        import socket
        return [os.getuid(), socket.gethostname(), os.path.exists({canary!r}),
                [path for path in (*sys.path, os.__file__) if not path.startswith(
                    ("/opt/", "/usr/lib", "/usr/local/lib", "/tool"))],
                "PYTEST_CURRENT_TEST" in os.environ]
    """)
    assert seen == [65534, "toolcell", False, [], False]
