"""The peers of `code_mode.py`, in an environment of their own. Each serves only local functions.

`fastmcp TOOLS FD` serves code mode on a listening socket. `monty` runs the script that it reads on
each line, and prints its result.
"""

import json
import os
import sys


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def fastmcp(tools: str, fd: str) -> None:
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    os.environ["FASTMCP_TELEMETRY_MODE"] = "off"
    import socket

    import uvicorn
    from fastmcp import FastMCP
    from fastmcp.experimental.transforms.code_mode import CodeMode

    server = FastMCP("peer", transforms=[CodeMode(max_tool_calls=None)])  # by default, 50
    for number in range(int(tools)):
        server.tool(add, name=f"add{number or ''}")
    app = server.http_app(stateless_http=True, json_response=True)
    config = uvicorn.Config(app, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(fd))])


def monty() -> None:
    from pydantic_monty import Monty

    with Monty() as pool:
        for line in sys.stdin:
            with pool.checkout() as session:
                result = session.feed_run(json.loads(line), external_lookup={"add": add})
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
