"""What the commands tell an admin about one-off code and its writes."""

import re

import pytest

from support.cli import Shell
from support.console import ask_to_run
from support.dataset_tools import COUNT, WIDE
from support.samples import sender
from support.scripts import children
from support.server import ok
from toolcell.cli import output
from toolcell.console.rendering import size_in_words


@pytest.fixture
def shell(server, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox", then="assert to != 'nobody'"), mode="write")
    return Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token)


@pytest.mark.parametrize("writes", [1, 2])
def test_an_approval_shows_the_source_of_its_run_once(shell, agent, writes):
    approval = ask_to_run(agent, f"for n in range({writes}):\n    tools.send(str(n))")
    assert shell.out("approvals", approval, "--as", "admin").count("│ for n in range(") == 1


def test_an_approval_shows_its_helpers_its_run_and_its_warnings(shell, agent):
    helper = agent.upload("who.py", b"TO = 'zoe'  # \x1b[2J")["id"]
    asked = agent.run("import who\ntools.send(who.TO)", key="k").json()
    shell.run("taint", helper, "--as", "admin")
    out, err = shell.run("approvals", asked["error"]["details"]["approval_id"], "--as", "admin")
    assert f"who.py ({helper})\n│ TO = 'zoe'  # \\u001b[2J" in out and asked["call_id"] in out
    assert "marked as untrusted" in err


def test_an_approval_says_that_a_dataset_has_more_rows(shell, admin, agent):
    admin.add(COUNT, mode="write")
    code = "import pandas as pd\ntools.count(pd.DataFrame({'n': range(100_000)}))"
    assert "only a preview" in shell.out("approvals", ask_to_run(agent, code), "--as", "admin")


def test_a_failed_write_shows_in_its_approval_the_list_and_lineage(shell, agent):
    approval = ask_to_run(agent, "tools.send('nobody')")
    shell.run("approve", approval, "--as", "admin")
    failed = agent.post(f"/approvals/{approval}/resume").json()
    shown = shell.out("approvals", approval, "--as", "admin")
    assert re.search(rf"state +done, failed\n.*call +{failed['call_id']}", shown, re.S)
    assert f"│ {failed['error']['message']}" in shown
    assert "done, failed" in shell.out("approvals", "--state", "done", "--as", "admin")
    drawn = shell.out("lineage", failed["call_id"], "--as", "admin")
    assert re.search(r"call send +call_\w+ +execution_failed", drawn)


def test_logs_prints_a_runs_source_as_lines(shell, agent):
    call = agent.run('x = "a"\n1 / 0').json()["call_id"]
    assert 'code\n│ x = "a"\n│ 1 / 0\n' in shell.out("logs", call, "--as", "admin")


def test_a_dataset_that_only_passed_between_calls_is_said_to_be_gone(shell, admin, agent):
    agent.add(WIDE)
    [inner] = children(admin, ok(agent.run("len(tools.wide())")))
    err = shell.run("value", inner["id"].replace("call_", "val_"), "--as", "admin")[1]
    assert "was deleted" in err and "download" not in err
    assert "inner call" in shell.err(
        "download", inner["result"]["file_id"], "--as", "admin", exits=1
    )


@pytest.mark.parametrize("size", [1024, 801_242, 1_048_575, 5 << 20, 3 << 30])
def test_sizes_are_those_of_the_console(size):
    assert output.size(size) == size_in_words(size)
