"""Replays AgentDojo's ground truth through a real service, with no model.

AgentDojo is installed in a temporary environment, where `replay.py` runs. docs/agentdojo.md has
the method, the figures and the credit. `run.py 3 4` runs only those setups.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import uv

from support.server import Server

PACKAGES = ["agentdojo==0.1.35", "httpx"]
SUITES = ("workspace", "travel", "banking", "slack")


def install(folder: Path) -> Path:
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, folder], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "-p", folder, *PACKAGES], check=True)
    return folder / "bin/python"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        python = install(Path(folder, "agentdojo"))
        server = Server(Path(folder, "data"))
        try:
            admins = [f"{name}={server.user('admin', workspace=name).token}" for name in SUITES]
            command = [
                python,
                "-B",
                Path(__file__).with_name("replay.py"),
                server.url,
                *sys.argv[1:],
            ]
            env = {"PATH": os.defpath, "HOME": folder}  # no model's key
            return subprocess.run(command, input=" ".join(admins), text=True, env=env).returncode
        finally:
            server.stop()


if __name__ == "__main__":
    sys.exit(main())
