"""Each other feature over HTTP, small and large, as a multiple of a plain call in the same run."""

import itertools
import os
import statistics
import subprocess
from collections.abc import Callable
from functools import partial

from calls import STRING, seconds_of, service
from support.server import TOOLCELL, User, ok

ECHO = "def echo(text: str) -> str:\n    return text\n"
SLOW_IMPORT = """
    PRIMES = [n for n in range(2, 30_000) if all(n % d for d in range(2, int(n**0.5) + 1))]
    def prime(index: int) -> int:
        return PRIMES[index]
"""
numbers = itertools.count()


def median_ms(work: Callable[[], object], times: int = 15) -> float:
    work()
    return statistics.median(seconds_of(work) for _ in range(times)) * 1000


def approved_write(agent: User, admin: User, text: str) -> None:
    asked = agent.call("send", {"text": text}, key=str(next(numbers))).json()
    approval_id = asked["error"]["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{approval_id}/approve"))
    assert ok(agent.post(f"/approvals/{approval_id}/resume"))["result"] == text


def chain(agent: User, length: int) -> str:
    reply = ok(agent.call("echo", {"text": "a"}))
    for _ in range(length - 1):
        reply = ok(agent.call("echo", refs={"text": reply["provenance"]["value_id"]}))
    return reply["provenance"]["value_id"]


def main() -> None:
    with service() as server:
        agent, admin = server.user("agent"), server.user("admin")
        for source in (STRING.source, ECHO, SLOW_IMPORT):
            agent.add(source)
        agent.add(ECHO.replace("echo", "send"), mode="write")
        helper = {"path": "_words.py", "content": "GREETING = 'hi'"}
        agent.add("import _words\ndef greet() -> str:\n    return _words.GREETING", files=[helper])
        agent.add("def save() -> int:\n    return open('out.txt', 'w').write('a')")
        crowded = server.user("agent")
        ok(crowded.run("for number in range(1000): open(str(number), 'w').write('a')"))
        short, long = chain(agent, 1), chain(agent, 100)
        env = os.environ | {"TOOLCELL_URL": server.url, "TOOLCELL_TOKEN": agent.token}
        command = [*TOOLCELL, "call", "echo", "text=a"]

        def submit(functions: int) -> None:
            padding = "".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(functions))
            agent.add(f"# {next(numbers)}\n{padding}{ECHO.replace('echo', 'changing')}")

        features: dict[str, Callable[[], object]] = {
            "a plain call": lambda: ok(agent.call("echo", {"text": "a"})),
            "a run of `1 + 1`": lambda: ok(agent.run("1 + 1")),
            "a run of code never seen before": lambda: ok(agent.run(f"1 + {next(numbers)}")),
            "`1 + 1` with 1,000 files": lambda: ok(crowded.run("1 + 1")),
            "a run that opens one of them": lambda: ok(crowded.run("open('7').read()")),
            "a run that imports pandas": lambda: ok(agent.run("import pandas")),
            "a call by reference": lambda: ok(agent.call("echo", refs={"text": long})),
            "a call that imports a helper": lambda: ok(agent.call("greet")),
            "a call that writes a file": lambda: ok(agent.call("save")),
            "a call with slow import-time work": lambda: ok(agent.call("prime", {"index": 9})),
            "ask, approve and resume a write": partial(approved_write, agent, admin, "a"),
            "the same with 5 MB": partial(approved_write, agent, admin, "a" * 5_000_000),
            "submit 2 lines": partial(submit, 0),
            "submit 10,000 lines": partial(submit, 5000),
            "lineage of 1 call": lambda: ok(agent.get(f"/lineage/{short}")),
            "lineage of a chain of 100": lambda: ok(agent.get(f"/lineage/{long}")),
            "export 1 call": lambda: ok(admin.get(f"/admin/attestations/{short}")),
            "export a chain of 100": lambda: ok(admin.get(f"/admin/attestations/{long}")),
            "`toolcell call`": lambda: subprocess.check_output(command, env=env),
        }
        plain = median_ms(features["a plain call"], 300)
        for name, work in features.items():
            took = plain if name == "a plain call" else median_ms(work)
            print(f"{name:36} {took:8.1f} ms {took / plain:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
