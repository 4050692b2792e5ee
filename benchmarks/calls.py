"""What a call costs, beside its peers, in one run. `calls.py [PART ...]` runs only some parts."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from chart import draw
from contenders import over_http
from race import Timing, bare_echo, race
from workloads import WORKLOADS

from support.docker_engine import engine_for_cells
from support.postgres import Postgres
from support.processes import Process
from support.server import Server, User

STRING = WORKLOADS["normalize"]
AT_ONCE = 2 * (os.cpu_count() or 1)


@contextmanager
def service(**options: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder) / "data", **options)
        try:
            yield server
        finally:
            server.stop()


def through(server: Server, user: User, name: str = STRING.name) -> list[object]:
    return ["over_http", name, server.port, user.token]


def show(title: str, timings: dict[str, Timing]) -> None:
    """The last column is each median over the first one's."""
    first = next(iter(timings.values()))
    print(f"\n{title}")
    for name, each in timings.items():
        print(
            f"  {name:28} median {each.median_ms:7.2f} ms   p99 {each.p99_ms:7.2f} ms"
            f"   {each.per_second:6.0f}/s   {each.median_ms / first.median_ms:6.2f}x",
            flush=True,
        )


def latency() -> None:
    """With CHART set to a path, this also draws the manual's chart."""
    figures = {}
    with service() as server:
        agent = server.user("agent")
        for name, workload in WORKLOADS.items():
            agent.add(workload.source)
            figures[workload.title] = race(
                {
                    "toolcell": through(server, agent, name),
                    "sandlock fork": ["sandlock_fork", name],
                    "bare fork, no jail": ["bare_fork", name],
                    "new bubblewrap and Python": ["new_bubblewrap", name],
                }
            )
            show(f"{workload.title}, one call after another", figures[workload.title])
    if path := os.environ.get("CHART"):
        draw(figures, path)


def throughput() -> None:
    with service() as server:
        agent = server.user("agent")
        for name, workload in WORKLOADS.items():
            agent.add(workload.source)
            commands = {
                "toolcell": through(server, agent, name),
                "sandlock fork": ["sandlock_fork", name],
                "bare fork, no jail": ["bare_fork", name],
            }
            show(f"{workload.title}, {AT_ONCE} callers at once", race(commands, AT_ONCE))


def trusted() -> None:
    in_process = {"trusted": {"in_process": True}}
    with (
        bare_echo() as echo,
        bare_echo("floor.py") as floor,
        service() as workers,
        service(policy=in_process) as inside,
    ):
        commands: dict[str, list[object]] = {
            "bare echo": ["over_http", STRING.name, echo, "-"],
            "only a thread and the record": ["over_http", STRING.name, floor, "-"],
        }
        for title, server in (("in a worker", workers), ("in process", inside)):
            server.user("human").add(STRING.source, mode="read_only")
            commands[title] = through(server, server.user("agent"))
        show("the human fast path", race(commands))


def docker() -> None:
    with engine_for_cells(), service() as bubblewrap, service(jail="docker") as in_docker:
        commands = {}
        for server in (bubblewrap, in_docker):
            agent = server.user("agent")
            agent.add(STRING.source)
            commands[server.jail] = through(server, agent)
        show("launchers", race(commands))


def postgres() -> None:
    """What the sizing model rests on."""
    cluster = Postgres()
    try:
        url = cluster.new_database()
        with service() as on_sqlite, service(database=url) as on_postgres:
            commands = {}
            for title, server in (("SQLite", on_sqlite), ("PostgreSQL", on_postgres)):
                agent = server.user("agent")
                agent.add(STRING.source)
                commands[title] = through(server, agent)
            show("databases, one call after another", race(commands))
            before = postgres_usage(cluster, url)
            show(f"databases, {AT_ONCE} callers at once", race(commands, AT_ONCE))
            calls, cpu, size, log = (
                b - a for a, b in zip(before, postgres_usage(cluster, url), strict=True)
            )
            print(
                f"  each call cost PostgreSQL {cpu / calls * 1000:.2f} ms of CPU, "
                f"{size / calls:.0f} bytes of tables and {log / calls:.0f} bytes of log"
            )
    finally:
        cluster.remove()


def postgres_usage(cluster: Postgres, url: str) -> list[float]:
    with psycopg.connect(url) as connection:
        calls, size, log = connection.execute(
            "SELECT count(*), pg_total_relation_size('entries'), pg_current_wal_lsn() - '0/0' "
            "FROM entries"
        ).fetchone()
    master = Process.of(int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0]))
    cpu_seconds = sum(each.cpu_seconds() for each in (master, *master.children()))
    return [calls, cpu_seconds, size, float(log)]


def many_tools() -> None:
    with service() as server:
        agent, submits = server.user("agent"), []
        agent.add(STRING.source)
        for number in range(1000):
            source = STRING.source.replace(STRING.name, f"{STRING.name}_{number}")
            submits.append(seconds_of(lambda source=source: agent.add(source)))
        each_in_turn = partial(over_http(STRING, server.port, agent.token, 1000), STRING.case(0)[0])
        first = statistics.median(seconds_of(each_in_turn) for _ in range(1000)) * 1000
        one = through(server, agent)
        timings = race(
            {"one tool": one, "1,000 tools": [*one, 1000], "start": ["new_bubblewrap", STRING.name]}
        )
        start = timings.pop("start").median_ms
        show("calls spread over tools", timings)
        submit = statistics.median(submits) * 1000
        print(f"  a tool's first call: median {first:.2f} ms")
        print(f"\na submit {submit:.1f} ms; one start of bubblewrap and Python {start:.1f} ms")


def waiting_calls() -> None:
    """The pool has to grow for them: the replica has made only a few calls, one at a time."""
    source = "import time\ndef nap() -> int:\n    time.sleep(2)\n    return 2"
    for kind, role in (("jailed", "agent"), ("trusted", "human")):
        with service() as server, ThreadPoolExecutor(48) as threads:
            callers, beside = [server.user("agent") for _ in range(3)], server.user("agent")
            server.user(role).add(source, mode="read_only")
            beside.add(STRING.source)
            plain = partial(over_http(STRING, server.port, beside.token), STRING.case(0)[0])

            def paced(plain: Callable[[], object] = plain) -> float:
                time.sleep(0.01)
                return seconds_of(plain)

            for pool in ("that has to grow", "that has grown"):
                idle, busy = [paced() for _ in range(100)], []
                started = time.perf_counter()
                naps = [threads.submit(caller.call, "nap") for caller in callers * 16]
                while not all(nap.done() for nap in naps):
                    busy.append(paced())
                assert [nap.result().json()["result"] for nap in naps] == [2] * 48
                print(
                    f"\n48 {kind} calls that each wait 2 s, in a pool {pool}: "
                    f"{time.perf_counter() - started:.1f} s; a plain call beside them "
                    f"{statistics.median(busy) / statistics.median(idle):.1f}x idle"
                )


def burst_of_scripts() -> None:
    """The same 200 runs, each with pandas and three inner calls, on a replica that has run few."""
    code = "import pandas\n[tools.double(pandas.Series([{}]).sum()) for _ in range(3)][0]"
    seconds = {}
    for at_once in (4, 200):
        with service() as server, ThreadPoolExecutor(at_once) as threads:
            server.user("agent").add("def double(n: int) -> int:\n    return 2 * n")
            host = server.user("host")
            sessions = [host.session() for _ in range(200)]
            sessions[0].run(code.format(0))
            started = time.perf_counter()
            replies = [threads.submit(each.run, code.format(n)) for n, each in enumerate(sessions)]
            assert [each.result().json()["result"] for each in replies] == [*range(0, 400, 2)]
            seconds[at_once] = time.perf_counter() - started
    print(
        f"\n200 sessions' runs at once: {seconds[200]:.1f} s; "
        f"four at a time {seconds[4]:.1f} s; {seconds[200] / seconds[4]:.1f}x"
    )


def large_arguments() -> None:
    shapes = {
        "rows": [{"id": n, "name": f"customer {n}", "score": n / 7} for n in range(80_000)],
        "one string": "All work and no play. " * 230_000,
    }
    with service() as server:
        agent = server.user("agent")
        agent.add("def same(value: list[dict] | str) -> list[dict] | str:\n    return value")
        for shape, value in shapes.items():
            body, once, called = json.dumps({"arguments": {"value": value}}).encode(), [], []
            for _ in range(9):
                once.append(seconds_of(lambda body=body: json.dumps(json.loads(body))))
                reply = agent.post("/tools/same/call", content=body)
                called.append(reply.elapsed.total_seconds())
                assert reply.json()["result"] == value
            call_ms, once_ms = statistics.median(called) * 1000, statistics.median(once) * 1000
            print(
                f"\n{len(body) / 1e6:.1f} MB of {shape} in and out: {call_ms:.0f} ms; "
                f"json.loads and json.dumps once {once_ms:.0f} ms; {call_ms / once_ms:.1f}x"
            )


def large_file() -> None:
    with service() as server:
        agent, megabyte = server.user("agent"), os.urandom(1 << 20)
        agent.add("""
            import shutil
            def copy(path: str) -> None:
                shutil.copyfile(path, 'copy.bin')
        """)
        process = Process.of(server.process.pid)
        peak_kb, started = process.status("VmHWM"), time.perf_counter()
        file = agent.upload("large.bin", (megabyte for _ in range(200)))
        uploaded = time.perf_counter()
        [copy] = agent.call("copy", refs={"path": file["id"]}).json()["files"]
        copied = time.perf_counter()
        with agent.stream("GET", f"/files/{copy['id']}/content") as reply:
            size = sum(map(len, reply.iter_raw()))
        assert (size, copy["digest"]) == (200 << 20, file["digest"])
        print(
            f"\na 200 MB file: up {uploaded - started:.1f} s, "
            f"through a tool {copied - uploaded:.1f} s, "
            f"down {time.perf_counter() - copied:.1f} s; "
            f"the service's peak memory grew {(process.status('VmHWM') - peak_kb) / 1024:.0f} MB"
        )


def memory() -> None:
    with service() as server:
        agent = server.user("agent")
        agent.add(STRING.source)
        agent.call(STRING.name, STRING.case(0)[0]).raise_for_status()
        time.sleep(1)
        process = Process.of(server.process.pid)
        own = process.pss_mb()
        cells = sorted(
            sum(each.pss_mb() for each in (cell, *cell.descendants()))
            for cell in process.children()
        )
        listed = ", ".join(f"{each:.0f}" for each in cells)
        print(
            f"\nidle (PSS): {own + sum(cells):.0f} MB in all; the service {own:.0f}, cells {listed}"
        )


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


PARTS = (
    latency,
    throughput,
    trusted,
    docker,
    postgres,
    many_tools,
    waiting_calls,
    burst_of_scripts,
    large_arguments,
    large_file,
    memory,
)

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
