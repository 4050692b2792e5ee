"""MCP through both major versions of the official TypeScript client."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# Its output schema refers to itself, and has a pattern that JavaScript cannot compile.
ODD = """
    from pydantic import BaseModel, Field
    class Node(BaseModel):
        code: str = Field(pattern="(?i)^abc$")
        next: "Node | None" = None
    def odd() -> Node:
        return Node(code="ABC")
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    shutil.copytree(Path(__file__).with_name("typescript"), folder, dirs_exist_ok=True)
    options = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(["npm", "install", *options], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(("major", "revision"), [("1", "2025-11-25"), ("2", "2026-07-28")])
def test_the_typescript_client_submits_finds_and_calls(installed, server, agent, major, revision):
    agent.add(ODD)
    command = ["node", installed / "client.js", major, server.url]
    env = os.environ | {"TOOLCELL_TOKEN": agent.token}
    assert json.loads(subprocess.check_output(command, env=env, timeout=60)) == {
        "revision": revision,
        "listed": ["toolcell", "count_words", "odd"],
        "result": [2, ["a", "b"]],
        "refusal": "invalid_input",
        "odd": {"code": "ABC", "next": None},
    }
