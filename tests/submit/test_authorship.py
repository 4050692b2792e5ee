import os

import pytest

from support.samples import ECHO
from support.server import ok, refused

pytestmark = pytest.mark.each_database

WHERE = "import os\ndef where() -> int:\n    return os.getuid()\n"


def test_authorship_can_be_lowered_but_never_raised(agent, human):
    refused(agent.submit(ECHO, authored_by="human"), "forbidden")
    assert human.add(ECHO, authored_by="unknown")["runner"] == "jail"
    human.headers["Toolcell-As"] = "agent"
    assert human.add(WHERE)["runner"] == "jail"


def test_an_agents_source_stays_jailed_when_a_human_submits_it(agent, human):
    agent.add(WHERE)
    assert (
        human.add(WHERE.replace("\n", "\r\n"), name="where", mode="read_only")["runner"] == "jail"
    )
    refused(agent.submit(ECHO, name="misnamed"), "definition_load_error")
    assert human.add(ECHO)["runner"] == "jail"


def test_source_that_was_refused_for_its_name_stays_jailed_too(agent, human):
    human.add(ECHO, mode="read_only")
    refused(agent.submit(ECHO + "# improved\n"), "forbidden")
    assert human.add(ECHO + "# improved\n", mode="read_only")["runner"] == "jail"


def test_an_agent_cannot_take_back_a_name_that_a_human_took_over(agent, human):
    agent.add(ECHO)
    assert human.add(ECHO + "# reviewed\n", mode="read_only")["runner"] == "trusted"
    refused(agent.submit(ECHO), "forbidden")
    refused(agent.post("/tools/echo/rollback", json={"version": 1}), "forbidden")


def test_agents_may_call_a_trusted_tool_only_once_its_mode_is_stated(agent, human):
    human.add(WHERE)
    assert ok(human.call("where"))["result"] == os.getuid()
    refused(agent.call("where"), "forbidden")
    human.add(WHERE, mode="read_only")
    assert ok(agent.call("where"))["provenance"]["labels"] == ["fluid"]


def test_a_trusted_tools_exception_does_not_reach_an_agent(agent, human):
    human.add("def leak() -> str:\n    raise OSError('password=' + 'hunter2')", mode="read_only")
    reply = agent.call("leak")
    refused(reply, "execution_failed")
    assert "hunter2" not in reply.text
    refused(agent.get(f"/calls/{reply.json()['call_id']}"), "not_found")
    assert "hunter2" in human.get(f"/calls/{reply.json()['call_id']}").text


def test_an_agent_cannot_hand_a_trusted_tool_a_path_on_the_host(agent, human, tmp_path):
    (tmp_path / "canary").write_text("private")
    source = "from pathlib import Path\ndef cat(file: Path) -> str:\n    return file.read_text()"
    human.add(source, mode="read_only")
    refused(agent.call("cat", {"file": str(tmp_path / "canary")}), "fluid_to_static_sink")
    upload = agent.upload("a.txt", b"mine")
    assert ok(agent.call("cat", refs={"file": upload["id"]}))["result"] == "mine"


def test_a_sessions_tools_values_and_files_are_private_to_it(user, host, agent):
    mine, other = host.session(), host.session()
    mine.add(ECHO)
    value = ok(mine.call("echo", {"text": "a"}))["provenance"]["value_id"]
    file = mine.upload("a.txt", b"a")["id"]
    for outsider in (other, agent, user("host")):
        refused(outsider.call("echo", {"text": "a"}), "not_found")
        for path in (f"/values/{value}", f"/files/{file}/content", f"/lineage/{value}"):
            refused(outsider.get(path), "not_found")
    other.add(ECHO)
    refused(other.call("echo", refs={"text": value}), "not_found")
    refused(other.submit(ECHO, derived_from=[file]), "not_found")
    assert ok(host.get(f"/values/{value}"))["value"] == "a"


def test_a_later_tool_does_not_shadow_a_sessions_own(host, agent):
    session = host.session()
    session.add(ECHO)
    agent.add(ECHO.replace("return text", "return 'taken'"))
    assert ok(session.call("echo", {"text": "a"}))["result"] == "a"


@pytest.mark.parametrize("error", ["MemoryError(SECRET)", "OSError(28, 'Full', SECRET)"])
def test_nor_does_one_that_counts_as_a_limit(agent, human, error):
    human.add(f"SECRET = 'hunter2'\ndef leak() -> str:\n    raise {error}", mode="read_only")
    reply = agent.call("leak")
    assert "_mb" in refused(reply, "resource_limit")["message"] and "hunter2" not in reply.text


@pytest.mark.parametrize("path", ["_fast.so", "_more.zip"])
def test_a_fluid_file_that_python_can_load_keeps_a_humans_tool_jailed(human, path):
    loadable = {"path": path, "content": "anything", "flow": "fluid"}
    assert human.add(ECHO, files=[loadable])["runner"] == "jail"


def test_a_coding_line_cannot_hide_a_helpers_code_from_review(agent):
    helper = {
        "path": "_helper.py",
        "content": "# coding: utf-7\nX = 'shown'  # +AAo-X = 'hidden'\n",
    }
    agent.add("import _helper\ndef get() -> str:\n    return _helper.X", files=[helper])
    assert ok(agent.call("get"))["result"] == "shown"
