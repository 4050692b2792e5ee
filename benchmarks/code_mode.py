"""A script that makes 100 tool calls, in turn or at once: toolcell, FastMCP's code mode, monty.

Both servers get the script over HTTP on 127.0.0.1 from the same client, with default settings but
for FastMCP's cap of 50 calls. Contenders take turns, scripts differ, and answers are checked.
"""

import inspect
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx
import uv
from code_mode_peers import add

from calls import seconds_of, service
from support.server import Server, ok

PEERS = ["fastmcp[code-mode]==4.2.12", "pydantic-monty==1.7.0", "uvicorn[standard]"]
PEER_SCRIPT = str(Path(__file__).with_name("code_mode_peers.py"))
CALLS = 100
CATALOGS = (1, 20, 100)  # tools on each server; FastMCP lists them all for every call
ROUNDS = int(os.environ.get("ROUNDS", "15"))

Contender = Callable[[int], object]


def script(start: int, call: str) -> str:
    return f"total = {start}\nfor n in range({CALLS}):\n    total = {call}\n"


def gathering(start: int, call: str, result: str = "each") -> str:
    return (
        f"import asyncio\ndone = await asyncio.gather(*[{call} for n in range({CALLS})])\n"
        f"total = {start} + sum([{result} for each in done])\n"
    )


def install_peers(folder: str) -> str:
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, folder], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "-p", folder, *PEERS], check=True)
    return f"{folder}/bin/python"


def toolcell(server: Server, tools: int, author_role: str, at_once: bool) -> Contender:
    workspace = f"{author_role}-{tools}-{at_once}"
    author, agent = (server.user(role, workspace=workspace) for role in (author_role, "agent"))
    for number in range(tools):
        source = inspect.getsource(add).replace("add", f"add{number or ''}")
        author.add(source, mode="read_only")

    def run(start: int) -> object:
        code = script(start, "tools.add(a=total, b=n)")
        if at_once:
            code = gathering(start, "tools.add.aio(a=0, b=n)")
        return ok(agent.post("/run", json={"code": code + "total"}))["result"]

    return run


def fastmcp(stack: ExitStack, python: str, tools: int, at_once: bool) -> Contender:
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    command = [python, PEER_SCRIPT, "fastmcp", str(tools), str(listener.fileno())]
    process = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
    stack.callback(process.terminate)
    headers = {"Accept": "application/json, text/event-stream"}
    client = stack.enter_context(httpx.Client(headers=headers, timeout=120, trust_env=False))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

    def run(start: int) -> object:
        code = script(start, '(await call_tool("add", {"a": total, "b": n}))["result"]')
        if at_once:
            code = gathering(start, 'call_tool("add", {"a": 0, "b": n})', 'each["result"]')
        params = {"name": "execute", "arguments": {"code": code + "return total"}}
        request = {"jsonrpc": "2.0", "id": start, "method": "tools/call", "params": params}
        return json.loads(ok(client.post(url, json=request))["result"]["content"][0]["text"])

    return run


def monty(stack: ExitStack, python: str) -> Contender:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen([python, PEER_SCRIPT, "monty"], **pipes))

    def run(start: int) -> object:
        process.stdin.write(json.dumps(script(start, "add(total, n)") + "total").encode() + b"\n")
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    return run


def race(contenders: dict[str, Contender]) -> dict[str, float]:
    """The median milliseconds of each, after a round to warm up."""
    starts, seconds = itertools.count(), {name: [] for name in contenders}

    def checked(run: Contender) -> None:
        start = next(starts)
        assert run(start) == start + sum(range(CALLS))

    for _ in range(ROUNDS + 1):
        for name, run in contenders.items():
            seconds[name].append(seconds_of(lambda run=run: checked(run)))
    return {name: statistics.median(each[1:]) * 1000 for name, each in seconds.items()}


def main() -> None:
    with ExitStack() as stack:
        python = install_peers(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(service())
        for tools, at_once in itertools.product(CATALOGS, (False, True)):
            contenders = {
                "FastMCP's code mode": fastmcp(stack, python, tools, at_once),
                "toolcell, a person's tool": toolcell(server, tools, "human", at_once),
                "toolcell, a jailed tool": toolcell(server, tools, "agent", at_once),
            }
            if not at_once:
                contenders["pydantic-monty, no server"] = monty(stack, python)
            medians = race(contenders)
            how = "all at once" if at_once else "in turn"
            print(f"\n{CALLS} calls {how}; tools on the server: {tools}")
            for name, median in medians.items():
                speed = medians["FastMCP's code mode"] / median
                print(f"  {name:28} median {median:7.1f} ms   {speed:6.2f}x FastMCP's speed")


if __name__ == "__main__":
    main()
