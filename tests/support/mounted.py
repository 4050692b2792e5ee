"""MCP servers for tests to mount."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from support.server import ok

SCRIPT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_server.py"))]
TEXT = {"type": "string"}
CHOICES = {"look": {"mode": "read_only"}, "send": {"mode": "write", "static_params": ["to"]}}


def reference_server(name, *arguments):
    """The command of an official server, which `make test` installs."""
    package = Path(sys.prefix, "npm/node_modules/@modelcontextprotocol", f"server-{name}")
    assert package.exists(), "Run `.ci/system-packages test` first."
    return [shutil.which("node"), str(package / "dist/index.js"), *map(str, arguments)]


def tool(name, description="Does it.", **fields):
    schema = {"type": "object", "properties": {"do": TEXT, "value": TEXT, "to": TEXT}}
    return {"name": name, "description": description, "inputSchema": schema, **fields}


class Remote:
    """`mcp_server.py`, over "stdio" or "http"."""

    def __init__(self, folder, transport="stdio"):
        self.folder, self.process, self.port = folder, None, 0
        folder.mkdir()
        (folder / "seen").touch()
        self.lists(tool("look", annotations={"readOnlyHint": True}), tool("send"), tool("other"))
        self.address = {"command": [*SCRIPT, str(folder)]}
        if transport == "http":
            self.start()
            self.address = {"url": f"http://127.0.0.1:{self.port}/mcp", "allow_private": True}

    def lists(self, *tools):
        (self.folder / "next.json").write_text(json.dumps(tools))
        (self.folder / "next.json").replace(self.folder / "tools.json")

    def seen(self, method):
        messages = map(json.loads, (self.folder / "seen").read_text().split("\n")[:-1])
        return [each for each in messages if each.get("method") == method]

    def put(self, admin, name="crm", **fields):
        body = self.address | {"tools": CHOICES} | fields
        return admin.put(f"/admin/mcp-servers/{name}", json=body)

    def mount(self, admin, name="crm", **fields):
        return tools_of(self.put(admin, name, **fields))

    def start(self):
        """Start again, if it is not a process that the service starts."""
        self.stop()
        if "url" in self.address or not self.seen("initialize"):
            command = [*SCRIPT, self.folder, str(self.port)]
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            self.port = int(self.process.stdout.readline())

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


def tools_of(response):
    return {each["name"]: each for each in ok(response)["tools"]}


def unmount_all(admin):
    for each in ok(admin.get("/admin/mcp-servers"))["items"]:
        ok(admin.delete(f"/admin/mcp-servers/{each['name']}"))
