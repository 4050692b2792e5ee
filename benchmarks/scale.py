"""A large install against a small one, side by side.

Run: PYTHONPATH=tests python benchmarks/scale.py

Each figure is a median, and the two installs take turns so that both see the same machine.
"""

import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from large_install import SOURCE, fill

from support.server import TOOLCELL, Server, ok

SIZES = ((1000, 100_000), (10_000, 1_000_000))  # tools, calls


class Install:
    def __init__(self, data: Path, tools: int, calls: int) -> None:
        self.filled = fill(data, tools, calls)
        self.server = Server(data, policy={"quotas": {"tools": 1_000_000}})
        self.agent, self.admin = self.server.user("agent", "builder"), self.server.user("admin")

    def restart(self) -> None:
        self.server.kill()
        self.server.start()

    def call(self, name: str) -> None:
        assert ok(self.agent.call(name, {"text": " a "}))["result"] == "a"

    def submit(self) -> None:
        self.agent.add(SOURCE.replace("tidy", f"tidy_{time.time_ns()}"))

    def verify(self) -> None:
        command = [*TOOLCELL, "audit", "verify", *self.server.options]
        subprocess.run(command, check=True, capture_output=True)


def get(path: str) -> Callable[[Install], object]:
    def run(install: Install) -> object:
        user = install.admin if path.startswith(("/admin", "/lineage")) else install.agent
        return ok(user.get(path.format(hub=install.filled.hub_value, tool=install.filled.tools[0])))

    return run


# What is timed, and how many times.
STEPS: dict[str, tuple[Callable[[Install], object], int]] = {
    "start-up": (Install.restart, 3),
    "call one tool": (lambda each: each.call(each.filled.tools[0]), 300),
    "call any tool": (lambda each: each.call(random.choice(each.filled.tools)), 100),
    "submit": (Install.submit, 15),
    "list tools": (get("/tools"), 30),
    "definitions for a model": (get("/definitions"), 30),
    "search": (get("/search?q=score+invoice"), 30),
    "submit, then search": (lambda each: (each.submit(), get("/search?q=tidy")(each)), 7),
    "submit, then definitions": (lambda each: (each.submit(), get("/definitions")(each)), 7),
    "list calls": (get("/admin/calls"), 30),
    "list one tool's calls": (get("/admin/calls?tool={tool}"), 30),
    "list an absent actor's calls": (get("/admin/calls?actor=agent:absent"), 7),
    "list violations": (get("/admin/violations?limit=20"), 30),
    "lineage": (get("/lineage/{hub}?direction=down"), 30),
    "inbox": (get("/admin/inbox"), 30),
    "checkpoint": (lambda each: ok(each.admin.post("/admin/audit/checkpoint")), 7),
    "audit verify": (Install.verify, 1),
}


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="toolcell-scale-")))
        installs = []
        for tools, calls in SIZES:
            installs.append(Install(folder / str(tools), tools, calls))
            stack.callback(installs[-1].server.stop)
        print(f"{'':30}{'small ms':>10}{'large ms':>10}{'ratio':>7}")
        for name, (step, times) in STEPS.items():
            taken: list[list[float]] = [[] for _ in installs]
            for _ in range(times):
                for install, seconds in zip(installs, taken, strict=True):
                    began = time.perf_counter()
                    step(install)
                    seconds.append(time.perf_counter() - began)
            small, large = (statistics.median(each) * 1000 for each in taken)
            print(f"{name:30}{small:10.1f}{large:10.1f}{large / small:7.1f}", flush=True)


if __name__ == "__main__":
    main()
