"""`clients/python` is the same client, with none of the service."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import toolcell.client

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]

PROGRAM = """
import importlib.util, toolcell_client
assert not any(map(importlib.util.find_spec, ["toolcell", "pydantic"]))
with toolcell_client.Client() as client:
    client.submit("double", "def double(x: int) -> int: return 2 * x")
    print(client.call("double", {"x": 4}).result, *toolcell_client.__all__)
"""


def test_the_client_installs_alone_and_makes_a_call(server, agent, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([*UV, "venv", "-p", sys._base_executable, tmp_path / "venv"], check=True)
    wanted = ["-c", ROOT / ".ci" / "constraints.txt", ROOT / "clients" / "python"]
    install = [*UV, "pip", "install", "--reinstall-package", "toolcell-client", "-p", python]
    subprocess.run([*install, *wanted], check=True)
    env = os.environ | {"TOOLCELL_URL": server.url, "TOOLCELL_TOKEN": agent.token}
    printed = subprocess.check_output([python, "-I", "-c", PROGRAM], env=env, text=True)
    assert printed.split() == ["8", *toolcell.client.__all__]


def test_a_wheel_built_from_the_sdist_holds_the_shared_source_and_nothing_else(tmp_path):
    subprocess.run([*UV, "build", "-o", tmp_path, ROOT / "clients" / "python"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info" not in name}
    source = filter(Path.is_file, Path(toolcell.client.__file__).parent.iterdir())
    assert shipped == {f"toolcell_client/{path.name}": path.read_bytes() for path in source}
