"""What mounting adds to a call of an MCP server. Run: python benchmarks/mounts.py

The same tool is called directly with the official SDK's client, and through toolcell's HTTP API.
It fails if the second takes over 1 ms longer, by the clock or in processor time.
"""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from mcp import Client, StdioServerParameters

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.load import Connection
from support.mounted import reference_server
from support.server import Server, ok

ROUNDS, CALLS = 20, 100
MOST_ADDED_MS = 1
PYTHON_SERVER = """
import socket, sys, uvicorn
from mcp.server import MCPServer
server = MCPServer("bare", log_level="ERROR")
@server.tool()
async def echo(message: str) -> str: return message
listener = socket.socket(fileno=int(sys.argv[1]))
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
"""


def cpu_seconds(service):
    """Of this process and of the service. The MCP server does the same work either way."""
    threads = Path(f"/proc/{service.process.pid}/task").glob("*/schedstat")
    return time.process_time() + sum(int(each.read_text().split()[0]) for each in threads) / 1e9


async def compare(title, service, direct_address, mount):
    workspace, http = "http" if "url" in mount else "stdio", Connection(service.port)
    admin, agent = (service.user(role, workspace=workspace) for role in ("admin", "agent"))
    ok(admin.put("/admin/mcp-servers/it", json=mount | {"tools": {"echo": {"mode": "read_only"}}}))

    async def directly():
        assert not (await client.call_tool("echo", {"message": "hi"})).is_error

    async def mounted():
        reply = http.send(
            agent.token, "POST /tools/it_echo/call", b'{"arguments":{"message":"hi"}}'
        )
        assert reply.startswith(b'{"ok":true'), reply

    clock, cpu = ({directly: [], mounted: []} for _ in range(2))
    async with Client(direct_address) as client:
        for _ in range(ROUNDS):  # in turns, so that a busy machine slows both alike
            for call in (directly, mounted):
                before = cpu_seconds(service)
                for _ in range(CALLS):
                    started = time.perf_counter()
                    await call()
                    clock[call].append(time.perf_counter() - started)
                cpu[call].append((cpu_seconds(service) - before) / CALLS)
    added = []
    for measure, times in (("clock", clock), ("processor", cpu)):
        theirs, ours = (median(each) * 1000 for each in times.values())
        added.append(ours - theirs)
        print(
            f"{title:28} {measure:10} {ours:5.2f} ms against {theirs:5.2f} ms  {added[-1]:+.2f} ms"
        )
    return max(added)


def main():
    with ExitStack() as stack:
        service = Server(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data")
        stack.callback(service.stop)
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-c", PYTHON_SERVER, str(port.fileno())]
        stack.callback(
            stack.enter_context(subprocess.Popen(command, pass_fds=[port.fileno()])).kill
        )
        url = f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
        node, *arguments = command = reference_server("everything", "stdio")
        stdio = StdioServerParameters(command=node, args=arguments)
        added = [
            asyncio.run(compare("server-everything, stdio", service, stdio, {"command": command})),
            asyncio.run(
                compare("Python SDK, HTTP", service, url, {"url": url, "allow_private": True})
            ),
        ]
    if max(added) > MOST_ADDED_MS:
        sys.exit(f"Mounting adds more than {MOST_ADDED_MS} ms.")


if __name__ == "__main__":
    main()
