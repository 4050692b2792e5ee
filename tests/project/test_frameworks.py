"""The examples for agent frameworks, in an environment of their own, on default settings."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import ok

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ["pydantic_ai", "openai_agents", "langgraph"]
QUESTION = "approve, endorse or deny?"

# With no help from the application: the model itself is told to wait, and asks for too long.
UNAIDED = """
import asyncio, json, os
import agents, agents.mcp, pydantic_ai.mcp
from pydantic_ai.models.function import FunctionModel

url = os.environ["TOOLCELL_URL"] + "/mcp"
headers = {"Authorization": "Bearer " + os.environ["TOOLCELL_TOKEN"]}

def impatient(messages, info):
    if len(messages) == 1:
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("send", {"text": "hi"})])
    id = messages[-1].parts[0].content["approval_id"]
    resume = pydantic_ai.ToolCallPart("toolcell", {"action": "resume", "id": id})
    return pydantic_ai.ModelResponse([resume if len(messages) < 9 else pydantic_ai.TextPart(id)])

async def main():
    agents.set_tracing_disabled(True)
    toolset = pydantic_ai.mcp.MCPToolset(url, headers=headers)
    id = (await pydantic_ai.Agent(FunctionModel(impatient), toolsets=[toolset]).run("Go.")).output
    async with agents.mcp.MCPServerStreamableHttp({"url": url, "headers": headers}) as server:
        result = await server.call_tool("toolcell", {"action": "resume", "id": id, "wait": 50})
    print(result.is_error, result.structured_content["state"])

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def python():
    """Kept inside the tests' own environment, so that only the first run installs and compiles."""
    home, uv = Path(sys.prefix) / "frameworks", [sys.executable, "-m", "uv", "--quiet"]
    program = home / "bin" / "python"
    if not program.exists():
        subprocess.run([*uv, "venv", "-p", sys._base_executable, home], check=True)
    wanted = ["-r", ROOT / ".ci" / "frameworks.txt", ROOT / "clients" / "python"]
    install = [*uv, "pip", "install", "--reinstall-package", "toolcell-client", "-p", program]
    subprocess.run([*install, *wanted], check=True)
    return program


def run(python, user, *arguments, typed=""):
    env = {"TOOLCELL_URL": str(user.base_url).rstrip("/"), "TOOLCELL_TOKEN": user.token}
    env |= {"PATH": os.environ["PATH"], "FASTMCP_CHECK_FOR_UPDATES": "off"}  # and no provider's key
    return subprocess.check_output([python, *arguments], env=env, input=typed, text=True)


def example(framework):
    return ROOT / "examples" / "frameworks" / f"with_{framework}.py"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_user_sees_three_writes_and_approves_once(python, admin, framework):
    printed = run(python, admin, example(framework), typed="approve\n")
    shown, happened = printed.split(QUESTION)
    paths = [f"/tickets/T-{number}/close" for number in (101, 102, 103)]
    assert re.findall(r"^\d\. POST http://[^/]+(\S+)", shown, re.M) == paths
    assert shown.count('body: {"note": "Fixed."}') == 3 and "help desk:" not in shown
    sent = [f'help desk: {path} {{"note": "Fixed."}}' for path in paths]
    assert happened.strip().splitlines() == [*sent, "agent: Closed 3 tickets."]
    [approval] = ok(admin.get("/admin/approvals"))["items"]
    assert approval["decided_by"] == "host:app for ana@example.com"


@pytest.mark.parametrize("framework", ["pydantic_ai", "langgraph"])  # these two raise on an error
def test_a_denial_sends_nothing_and_reaches_the_model(python, admin, framework):
    _, happened = run(python, admin, example(framework), typed="deny\n").split(QUESTION)
    assert happened.strip() == "agent: I could not: approval_denied."


def test_a_model_that_waits_by_itself_neither_crashes_nor_times_out(python, agent, human):
    human.add("def send(text: str) -> str: return text", mode="write")
    assert run(python, agent, "-c", UNAIDED).split() == ["False", "pending"]
