"""What a newcomer does: follow the README in a clean copy, or install the package elsewhere."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.prebuilt import lend_bytecode
from support.samples import ECHO
from support.server import Server, eventually, ok

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def checkout(tmp_path):
    """A repository with the project's files as they are now, and nothing that git ignores."""
    copy = tmp_path / "checkout"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *command], cwd=copy, check=True)
    return copy


def test_the_readmes_first_screen_reaches_a_call_and_a_violation(checkout, tmp_path):
    start, first_steps = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[:2]
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    env |= {"ARGS": "--port 0", "PYTHON": sys._base_executable}  # any free port; this Python
    # Compiling every library would double the time.
    lend = shlex.join(["env", f"PYTHONPATH={ROOT / 'tests'}", sys.executable, "-msupport.prebuilt"])
    env["MAKEFLAGS"] = "COMPILE=" + lend.replace(" ", "\\ ")
    log = tmp_path / "log"
    with log.open("w") as output:
        service = subprocess.Popen(
            start, shell=True, cwd=checkout, env=env, stdout=output, stderr=output, process_group=0
        )
    try:
        eventually(lambda: "toolcell call" in log.read_text() or service.poll() is not None, 800)
        assert service.poll() is None, log.read_text()
        done = subprocess.run(
            ["bash", "-c", first_steps], cwd=checkout, env=env, capture_output=True, text=True
        )
    finally:
        os.killpg(service.pid, signal.SIGTERM)
        service.wait()
    assert done.stdout.count("Hello, Ada!") == 1, done
    assert "jail_violation" in done.stderr and "echo escaped" in done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_tool_away_from_the_checkout(checkout, tmp_path, source):
    wanted = f"git+{checkout.as_uri()}"
    if source == "wheel":
        subprocess.run([*UV, "build", "-q", "-o", tmp_path / "dist"], cwd=checkout, check=True)
        [wanted] = (tmp_path / "dist").glob("*.whl")
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([*UV, "venv", "-q", "-p", sys._base_executable, python.parents[1]], check=True)
    pins = ["-c", ROOT / ".ci" / "constraints.txt"]
    subprocess.run([*UV, "pip", "install", "-q", "-p", python, *pins, wanted], check=True)
    shutil.rmtree(checkout)
    lend_bytecode(python.parents[1] / "lib")

    server = Server(tmp_path / "data", program=[python.with_name("toolcell")])
    try:
        agent = server.user("agent")
        agent.add(ECHO)
        assert ok(agent.call("echo", {"text": "hi"}))["result"] == "hi"
        assert agent.get("/console", follow_redirects=True).status_code == 200
    finally:
        server.stop()
    installed = {path.name for path in python.parents[1].glob("lib/*/site-packages/*")}
    assert not installed & {"service", "jail", "policies", "images"}
