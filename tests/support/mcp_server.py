"""A small MCP server that can be told to misbehave: `mcp_server.py FOLDER [PORT]`.

It lists FOLDER/tools.json, and notes each message in FOLDER/seen. With a port it speaks HTTP.
A call does what its `do` argument says, whatever the tool.
"""

import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
SESSION = f"session-{os.getpid()}"


def text(said):
    return {"content": [{"type": "text", "text": said}]}


def call(params, send, headers):
    given = params.get("arguments", {})
    match given.get("do"):
        case "hang":
            time.sleep(60)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(60)
        case "die":
            os._exit(3)
        case "huge":
            return text("x" * (11 << 20))
        case "dense":
            return {"content": [], "structuredContent": {"rows": [{}] * 1_000_000}}
        case "flood":
            for _ in range(1_000_000):
                send({"method": "notifications/message", "params": {"level": "info", "data": "."}})
        case "announce":
            send({"method": "notifications/tools/list_changed"})
        case "progress":
            for step in (1, 2):
                report = {"progress": step, "total": 4, "message": f"step {step}"}
                report["progressToken"] = params["_meta"]["progressToken"]
                send({"method": "notifications/progress", "params": report})
        case "raise":
            raise ValueError(given["value"])
        case "result":
            return json.loads(given["value"])
        case "read":
            return text(Path(given["value"]).read_text())
        case "tell":
            environment = Path("/proc/self/environ").read_text().split("\0")[:-1]
            told = {"pid": os.getpid(), "env": environment, "headers": headers, "argv": sys.argv}
            return {"content": [], "structuredContent": told}
    return text(json.dumps({"tool": params["name"], **given}))


def handle(message, write, headers=None):
    def send(body):
        write(json.dumps({"jsonrpc": "2.0", **body}))

    with (FOLDER / "seen").open("a") as seen:
        seen.write(json.dumps(message) + "\n")
    if "id" not in message:
        return
    params = message.get("params", {})
    try:
        match message["method"]:
            case "initialize":
                result = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "test", "version": "1"},
                }
            case "tools/list":
                tools, at = json.loads((FOLDER / "tools.json").read_text()), params.get("cursor")
                result = {"tools": tools[2:]} if at else {"tools": tools[:2], "nextCursor": "2"}
            case "tools/call":
                result = call(params, send, headers)
            case _:
                raise LookupError("Unknown method")
    except (LookupError, OSError, ValueError) as error:
        send({"id": message["id"], "error": {"code": -32000, "message": str(error)}})
    else:
        send({"id": message["id"], "result": result})


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        given = message.get("params", {}).get("arguments", {})
        if self.headers.get("mcp-session-id", SESSION) != SESSION:
            self.send_error(404)
            return
        if self.path.startswith("/moved?"):
            self.send_response(307)
            self.send_header("location", self.path.partition("?")[2])
            self.end_headers()
            return
        if given.get("do") == "status":
            self.send_error(int(given["value"]))
            return
        self.send_response(200 if "id" in message else 202)
        self.send_header("content-type", "text/event-stream")
        self.send_header("mcp-session-id", SESSION)
        self.end_headers()
        headers = {name.lower(): value for name, value in self.headers.items()}
        handle(message, lambda line: self.wfile.write(f"data: {line}\n\n".encode()), headers)

    def do_GET(self):
        self.send_error(405)


def write_line(line, lock=threading.Lock()):  # noqa: B008
    with lock:
        print(line, flush=True)


if len(sys.argv) > 2 and sys.argv[2].isdigit():
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Http) as listener:
        print(listener.server_port, flush=True)
        listener.serve_forever()
write_line("Welcome! This line is not JSON.")
for line in sys.stdin:
    threading.Thread(target=handle, args=(json.loads(line), write_line), daemon=True).start()
