"""Do real work with popular libraries over HTTP, and time repeated calls against a plain tool's.

Each row ends with the tool's own work: the same function, called again and again in one process
outside the jail, which keeps all its caches. No call that starts from a clean state can cost less.

It fails on a violation or a wrong answer, in a first call or a later one.

Run: PYTHONPATH=tests .venv/bin/python benchmarks/libraries.py [LIBRARY ...]
The service installs each library from the package index, which takes minutes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.library_tools import HEAVY, SCIENCE, WORK, as_tool, try_library
from support.server import Server, User, ok
from toolcell.runners.jail.launchers.base import VARIABLES

WARM_UP, TIMED = 6, 15  # calls
PLAIN = "def plain(): return 1"
LARGE_TABLE = """
SQUARES = {f"n{n}": n * n for n in range(500_000)}

def work():
    return SQUARES["n4711"]
"""
# As in a cell, so that both do the same work.
SETTINGS = {
    key: value
    for key, value in VARIABLES.items()
    if key.endswith(("THREADS", "PROCESSING", "BACKEND"))
}
OWN_WORK = f"""
def own_work():
    import contextlib, os, sys, tempfile, time
    os.environ.update({SETTINGS})
    seconds = []
    for _ in range({WARM_UP + TIMED}):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
        if "matplotlib.pyplot" in sys.modules:  # or each round would draw over the last
            sys.modules["matplotlib.pyplot"].close("all")
    return seconds
"""


def time_own_work(human: User, source: str) -> float:
    """A human's tool runs in a worker, which is an ordinary process with the same libraries."""
    human.add(source + OWN_WORK)
    return float(statistics.median(ok(human.call("own_work"))["result"][WARM_UP:]))


def time_against_plain(agent: User, answer: object) -> tuple[float, float]:
    """The median seconds of `work`, and of a plain tool that takes turns with it."""
    agent.add(PLAIN)
    seconds: dict[str, list[float]] = {"work": [], "plain": []}
    for _ in range(WARM_UP + TIMED):
        # The first plain call waits for the cell to clean up, so that counts as the library's.
        for name, calls in (("work", ("work", "plain")), ("plain", ("plain",))):
            started = time.perf_counter()
            results = [ok(agent.call(each))["result"] for each in calls]
            seconds[name].append(time.perf_counter() - started)
            if name == "work" and results[0] != answer:
                raise SystemExit(f"A repeated call gave {results[0]!r}, not {answer!r}.")
    both, plain = (statistics.median(each[WARM_UP:]) for each in seconds.values())
    return both - plain, plain


def users(server: Server, name: str) -> tuple[User, User]:
    workspace = f"{name}-{server.process.pid}"
    agent, human = (server.user(role, workspace=workspace) for role in ("agent", "human"))
    agent.timeout = human.timeout = 900
    return agent, human


def row(name: str, agent: User, answer: object, own_work: float) -> float:
    work, plain = time_against_plain(agent, answer)
    cost = f"{work * 1000:8.1f} ms {work / plain:7.1f} plain calls"
    print(f"{name:16} right {cost}   own work {own_work * 1000:6.1f} ms", flush=True)
    return work / plain


def repeats_its_draws(agent: User) -> bool:
    """sympy has a random generator of its own, which a copy inherits from its snapshot."""
    agent.add(as_tool("import sympy\nreturn sympy.randprime(10**15, 10**16)"))
    return len({ok(agent.call("work"))["result"] for _ in range(WARM_UP)}) < WARM_UP


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(WORK))
    parser.add_argument("--data", type=Path, help="a data folder to keep, with its environments")
    parser.add_argument("--jail", default="bubblewrap", choices=["bubblewrap", "docker"])
    options = parser.parse_args()
    failures, costs = 0, []
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(options.data or Path(scratch, "data"), jail=options.jail)
        try:
            for library in options.libraries:
                agent, human = users(server, library)
                fault = try_library(agent, library)
                if not fault:
                    body, answer = WORK[library]
                    source = as_tool(body, SCIENCE if library in HEAVY else "")
                    costs.append(row(library, agent, answer, time_own_work(human, source)))
                if library == "sympy" and not fault and repeats_its_draws(agent):
                    fault = "two calls drew the same random number"
                failures += bool(fault)
                if fault:
                    print(f"{library:16} {fault}", flush=True)
            agent, human = users(server, "table")
            agent.add(LARGE_TABLE)
            costs.append(row("a large table", agent, 4711**2, time_own_work(human, LARGE_TABLE)))
        finally:
            server.stop()
    print(f"{len(options.libraries) - failures} of {len(options.libraries)} right")
    print(f"The median tool costs {statistics.median(costs):.1f} plain calls.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
