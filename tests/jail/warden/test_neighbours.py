"""Hostile tools beside honest ones, over HTTP on one server."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

from support.jails import PRELUDE
from support.server import ok

LIMITS = {"memory_mb": 96, "processes": 16, "scratch_mb": 8, "log_kb": 4, "result_mb": 1}
FRAME = "from toolcell_jail.protocol import pack\n"

# The body of each tool, then its code and the limit or kind that the error names. Every bomb ends
# by itself at a size that the host can bear, should the jail fail to stop it.
HOSTILE = {
    "fork_bomb": ("for _ in range(7): os.fork()\ntime.sleep(20)", "resource_limit", "processes"),
    "thread_bomb": (
        """
        import threading
        threading.stack_size(1 << 17)
        for _ in range(200): threading.Thread(target=time.sleep, args=[20]).start()
        """,
        "resource_limit",
        "processes",
    ),
    "memory_hog": ("held = [b'x' * (1 << 20) for _ in range(500)]", "resource_limit", "memory_mb"),
    "memory_hogs": (
        "os.fork(); os.fork(); held = b'x' * (60 << 20); time.sleep(20)",
        "resource_limit",
        "memory_mb",
    ),
    "read_only_memory_hog": (
        """
        libc.mmap.restype = ctypes.c_void_p
        for _ in range(30):
            block = ctypes.c_void_p(libc.mmap(None, 8 << 20, 3, 0x22, -1, 0))
            ctypes.memset(block, 1, 8 << 20); libc.mprotect(block, 8 << 20, 1)
        time.sleep(20)
        """,
        "resource_limit",
        "memory_mb",
    ),
    "scratch_hog": (
        """
        import tempfile
        held = [tempfile.TemporaryFile(dir=folder) for folder in ("/tmp", "/work", "/dev/shm")]
        for file in held: file.write(bytes(6 << 20))
        time.sleep(20)
        """,
        "resource_limit",
        "scratch_mb",
    ),
    "log_flood": ("while True: os.write(1, bytes(1 << 16))", "timeout", "timeout_ms"),
    "endless_loop": ("while True: pass", "timeout", "timeout_ms"),
    "stopped": ("while True: os.kill(os.getpid(), 19)", "timeout", "timeout_ms"),
    "unfinished_frame": (
        FRAME + "os.write(3, pack(19, {}, bytes(99))[:-1]); time.sleep(20)",
        "timeout",
        "timeout_ms",
    ),
    "endless_frame": (
        "os.write(3, bytes([19, 0, 0, 0, 0, 255, 255, 255, 255]))\n"
        "for _ in range(999): os.write(3, bytes(1 << 16))",
        "resource_limit",
        "result_mb",
    ),
    "forged_report": (FRAME + "os.write(3, pack(39, {}))", "execution_failed", None),
    "forged_result": (FRAME + "os.write(3, pack(19, {}, b'\"text\"'))", "invalid_output", None),
    "deep_result": (FRAME + "os.write(3, pack(19, {}, b'[' * 100_000))", "invalid_output", None),
    "kill_warden": ("os.kill(1, 9)", "jail_violation", "syscall"),
    "stop_zygote": ("os.kill(os.getppid(), 19)", "jail_violation", "syscall"),
    "kill_next_fork": ("os.kill(os.getpid() + 1, 9)", "jail_violation", "syscall"),
    "kill_everyone": ("os.kill(-1, 9)", "jail_violation", "syscall"),
    "race_a_path": (
        """
        import threading
        path = ctypes.create_string_buffer(4096)
        def flip():
            while True:
                for path.value in (b"/dev/null", canary.encode()): time.sleep(0)
        threading.Thread(target=flip, daemon=True).start()
        while True:
            fd = libc.open(path, os.O_WRONLY); libc.write(fd, b"x", 1); libc.close(fd)
        """,
        "jail_violation",
        "folder_escape",
    ),
}

# Its result is whole before it acts, so the attempt is either seen or never made.
LINGERER = """
    import socket, threading
    def later():
        time.sleep(0.0005)
        open("/tmp/left", "w").close()
        socket.create_connection(("127.0.0.1", port))
    threading.Thread(target=later).start()
    return 1
"""
HONEST = """
    import os
    def honest(n: int) -> list:
        found = os.listdir("/tmp") + os.listdir("/dev/shm")
        with open("/dev/shm/mine", "x") as file:
            file.write(str(n))
        return [n * n, int(open("/dev/shm/mine").read()), found]
"""


def add(agent, name, body, timeout_ms=30_000):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    source = f"{PRELUDE}def {name}(canary: str, port: int) -> int:\n{body}\n"
    agent.add(source, name=name, timeout_ms=timeout_ms)


def test_honest_calls_stay_right_and_each_hostile_one_gets_its_code(start_server, canary, port):
    server = start_server(policy={"limits": LIMITS, "pool": {"cells": 4}})
    villain, neighbour = server.user("agent"), server.user("agent")
    neighbour.add(HONEST)
    for name, (body, code, _) in HOSTILE.items():
        add(villain, name, body, 1000 if code == "timeout" else 30_000)
    add(villain, "lingerer", LINGERER)

    def attack(name):
        reply = villain.call(name, {"canary": canary, "port": port}).json()
        error = reply.get("error") or {}
        details = error.get("details") or {}
        return error.get("code"), details.get("limit") or details.get("kind")

    with ThreadPoolExecutor(3) as threads:
        attacks = {name: threads.submit(attack, name) for name in ("lingerer", *HOSTILE)}
        calls = 0
        while calls < 20 or not all(each.done() for each in attacks.values()):
            calls += 1
            assert ok(neighbour.call("honest", {"n": calls}))["result"] == [calls**2, calls, []]

    assert attacks.pop("lingerer").result() in [(None, None), ("jail_violation", "egress")]
    codes = {name: each.result() for name, each in attacks.items()}
    assert codes == {name: expected[1:] for name, expected in HOSTILE.items()}
    assert "Traceback" not in server.log.read_text()
