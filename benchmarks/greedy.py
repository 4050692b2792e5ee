"""An honest caller's latency, and the service's memory, while one agent does its worst.

    PYTHONPATH=tests python benchmarks/greedy.py [PART_OF_A_NAME ...]

Each attack gets a new service with the default policy, and is sent from 16 threads of another
process, at the lowest priority as if from another machine. The honest caller makes a plain call
every 10 ms. A stall counts for every call that was due during it, so that none is hidden.
"""

import http.client
import json
import multiprocessing
import os
import secrets
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from support.packages import push
from support.processes import Process
from support.samples import ECHO
from support.server import Server, ok

THREADS, SECONDS, PERIOD = 16, 10, 0.01
MB = 1 << 20
TOOLS = {
    "take": "def take(value) -> int: return 1",
    "back": "def back(value): return value",
    "rows": "def rows(n: int) -> list[dict]: return [{'a': 'bc'}] * n",
    "burn": "def burn() -> None:\n    while True: pass",
    "heavy": "def heavy() -> int: return len([str(n) for n in range(3_000_000)])",
    "nap": "import time\ndef nap() -> None: time.sleep(50)",
    "chat": "def chat(ctx) -> None:\n    while True: ctx.progress('x')",
    "fill": "def fill() -> None: open('big', 'wb').write(bytes(100 << 20))",
    "many": "def many() -> None:\n    for n in range(900): open(str(n), 'w').write('x')",
}
INNER_CALLS = "import asyncio\nawait asyncio.gather(*(tools.take.aio(value=n) for n in range(900)))"


def call(tool, **body):
    return "POST", f"/tools/{tool}/call", json.dumps(body, separators=",:").encode()


def run(code):
    return "POST", "/run", json.dumps({"code": code}).encode()


def mcp(tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return "POST", "/mcp", json.dumps(message, separators=",:").encode()


def objects(megabytes):
    """The JSON that takes the most memory for its size."""
    return [{f"{n:x}": "bc".ljust(megabytes - 13)} for n in range(999_000)]


def big_value(agent):
    made = agent.call("rows", {"n": 8 * MB // 11}, only_reference=True)
    return ok(made)["provenance"]["value_id"]


def pending(agent):
    return agent.call("gated", {"value": 1}, key="k").json()["error"]["details"]["approval_id"]


def search(agent):
    for n in range(200):
        agent.add(f'def tool_{n}(text: str):\n    "Turn text into other text, number {n}."')
    return "GET", "/search?q=turn+text+into+number&limit=50", None


def submit(agent):
    source = "def wide(): pass\n" + "".join(f"x{n} = {n}\n" for n in range(50_000))
    return "POST", "/tools", json.dumps({"name": "wide", "source": source}).encode()


def many_references(agent):
    names = [f"p{n}" for n in range(100)]
    agent.add(f"def several({', '.join(names)}) -> int: return 1")
    return call("several", refs=dict.fromkeys(names, big_value(agent)))


def batch(agent):
    read = json.loads(mcp("toolcell", action="read", id=big_value(agent))[2])
    return "POST", "/mcp", json.dumps([read] * 100).encode()


def schedules(agent):
    names = [f"tick{n}" for n in range(16)]
    toml = "".join(f"[tools.{name}]\nschedule = {{ every_seconds = 1 }}\n" for name in names)
    source = "".join(f"def {name}(): return 'a' * (30 << 20)\n" for name in names)
    ok(push(agent, toml, {"tools/ticks.py": source}))
    return "GET", "/packages", None


def downloads(agent):
    return "GET", f"/files/{agent.upload('a', os.urandom(200 * MB))['id']}/content", None


# Each makes the request to repeat.
ATTACKS = {
    "plain calls": lambda agent: call("take", arguments={"value": 1}),
    "calls that burn a core": lambda agent: call("burn"),
    "calls that fill memory": lambda agent: call("heavy"),
    "calls that sleep": lambda agent: call("nap"),
    "a flood of progress": lambda agent: call("chat"),
    "runs": lambda agent: run("open('a', 'w').write('x')"),
    "runs full of inner calls": lambda agent: run(INNER_CALLS),
    "14 MB bodies": lambda agent: call("take", arguments={"value": objects(14)}),
    "the worst body, echoed": lambda agent: call("back", arguments={"value": objects(30)}),
    "the worst body, by MCP": lambda agent: mcp("back", value=objects(30)),
    "the worst body, to approve": lambda agent: call("gated", arguments={"value": objects(30)}),
    "30 MB strings, echoed": lambda agent: call("back", arguments={"value": "a" * 30 * MB}),
    "the worst result": lambda agent: call("rows", arguments={"n": 999_000}),
    "references to 8 MB": lambda agent: call("take", refs={"value": big_value(agent)}),
    "a reference in 100 parameters": many_references,
    "batches of reads, by MCP": batch,
    "scheduled large results": schedules,
    "downloads": downloads,
    "reads of 8 MB": lambda agent: ("GET", f"/values/{big_value(agent)}", None),
    "replies left unread": lambda agent: ("GET", f"/values/{big_value(agent)}", None),
    "uploads": lambda agent: ("POST", "/files?name=a", os.urandom(20 * MB)),
    "large output files": lambda agent: call("fill"),
    "many output files": lambda agent: call("many"),
    "approvals": lambda agent: call("gated", arguments={"value": 1}),
    "waits left unread": lambda agent: ("GET", f"/approvals/{pending(agent)}?wait=60", None),
    "searches": search,
    "large submits": submit,
    "readiness probes": lambda agent: ("GET", "/readyz", None),
    "the OpenAPI document": lambda agent: ("GET", "/openapi.json", None),
}


def attack(port, token, request, unread, stop, counts):
    os.nice(19)
    statuses, kept = Counter(), []

    def repeat():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3 * SECONDS)
        while not stop.is_set() and len(kept) < 1000:
            headers = {
                "Authorization": f"Bearer {token}",
                "Idempotency-Key": secrets.token_hex(8),
                "Content-Type": "application/json",
                "Accept": "application/json" + ", text/event-stream" * (request[1] == "/mcp"),
            }
            try:
                connection.request(*request, headers)
                if unread:
                    kept.append(connection)
                    connection = http.client.HTTPConnection("127.0.0.1", port)
                    continue
                response = connection.getresponse()
                while response.read(MB):
                    pass
                statuses[response.status] += 1
            except (OSError, http.client.HTTPException):
                connection.close()

    for _ in range(THREADS):
        threading.Thread(target=repeat, daemon=True).start()
    stop.wait(4 * SECONDS)
    counts.put(dict(statuses))


def honest_calls(server, token, seconds):
    """The milliseconds from when each call was due to its reply, and how many failed."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.connect()
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    request, times, failed = call("echo", arguments={"text": "a"}), [], 0
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        connection.request(*request, {"Authorization": f"Bearer {token}"})
        failed += json.load(connection.getresponse()).get("result") != "a"
        took = time.perf_counter() - began
        times += [1000 * (took - n * PERIOD) for n in range(int(took / PERIOD) + 1)]
        time.sleep(PERIOD - took % PERIOD)
    return times, failed


def measure(name, make_request, folder):
    server = Server(folder / "data")
    try:
        honest, greedy = server.user("agent"), server.user("agent")
        honest.add(ECHO)
        for source in TOOLS.values():
            greedy.add(source)
        greedy.add("def gated(value) -> int: return 1", mode="write")
        honest_calls(server, honest.token, 0.5)
        idle = statistics.median(honest_calls(server, honest.token, 2)[0])
        request = make_request(greedy)
        stop, counts = multiprocessing.Event(), multiprocessing.Queue()
        job = (server.port, greedy.token, request, "unread" in name, stop, counts)
        (attacker := multiprocessing.Process(target=attack, args=job)).start()
        times, failed = honest_calls(server, honest.token, SECONDS)
        stop.set()
        statuses = counts.get()
        attacker.join()
        peak = Process.of(server.process.pid).status("VmHWM") / 1024
        ratio = statistics.median(times) / idle
        print(f"| {name} | {ratio:.1f} | {max(times):.0f} | {failed} | {peak:.0f} | {statuses} |")
    finally:
        server.kill()
        with suppress(Exception):
            server.stop()


if __name__ == "__main__":
    print("| attack | median over idle | slowest, ms | errors | peak MB | the attacker's replies |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, make_request in ATTACKS.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as folder:
                measure(name, make_request, Path(folder))
