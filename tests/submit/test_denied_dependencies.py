"""An admin denies a library that tools already use."""

import pytest

from support.cli import Shell
from support.packages import push
from support.server import eventually, ok, refused

PINNED = '# /// script\n# dependencies = ["six==1.16.0"]\n# ///\ndef pinned() -> int: return 1'
DIRECT = "import idna\ndef direct() -> int: return 1"
INDIRECT = "import requests\ndef indirect() -> int: return 1"


def decide(admin, name, answer):
    return ok(admin.post(f"/admin/dependencies/{name}/{answer}"))["stopped_tools"]


def denied(reply):
    return refused(reply, "approval_denied")["details"]["dependencies"]


@pytest.mark.each_database
def test_its_tools_stop_until_it_is_allowed_again(agent, admin, server, workspace):
    elsewhere = server.user("agent", workspace=f"{workspace}-other")
    for author, source in ((agent, INDIRECT), (admin, DIRECT), (elsewhere, DIRECT)):
        author.add(source)
    agent.add("def unrelated() -> int: return 1")
    ok(agent.call("indirect"))

    assert decide(admin, "IDNA", "deny") == ["direct", "indirect"]
    [listed] = ok(admin.get("/admin/dependencies"))["items"]
    assert listed["stopped_tools"] == ["direct", "indirect"]
    assert denied(agent.call("indirect")) == denied(admin.call("direct")) == ["idna"]
    assert denied(agent.submit(DIRECT.replace("direct", "another"))) == ["idna"]
    ok(agent.call("unrelated"))
    ok(elsewhere.call("direct"))

    assert decide(admin, "idna", "allow") == []
    assert ok(agent.call("indirect"))["result"] == 1


def test_a_pinned_package_on_the_policys_list_can_be_denied(agent, admin):
    agent.add(PINNED)
    assert decide(admin, "six", "deny") == ["pinned"]
    assert denied(agent.call("pinned")) == denied(agent.submit(PINNED)) == ["six"]
    agent.add("def pinned() -> int: return 2")
    assert ok(agent.call("pinned"))["result"] == 2


def test_the_command_names_the_tools(server, agent, admin, tmp_path):
    agent.add(INDIRECT)
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token)
    assert shell.out("dependency", "deny", "idna", "--as", "admin").endswith(
        "These tools are stopped: indirect"
    )
    assert "indirect" in shell.out("dependency", "list", "--as", "admin")


def test_an_approved_write_is_not_resumed_and_keeps_its_approval(agent, admin):
    admin.add(DIRECT, mode="write")
    asked = refused(agent.call("direct", key="k"), "approval_required")["details"]["approval_id"]
    ok(admin.post(f"/admin/approvals/{asked}/approve"))
    decide(admin, "idna", "deny")
    assert denied(agent.post(f"/approvals/{asked}/resume")) == ["idna"]
    decide(admin, "idna", "allow")
    assert ok(agent.call("direct", key="k"))["result"] == 1


def test_a_scheduled_tool_stops(agent, admin):
    def outcomes():
        calls = ok(admin.get("/admin/calls", params={"tool": "shop_direct"}))["items"]
        return {call["outcome"] for call in calls}

    schedule = "[tools.direct]\nschedule = { every_seconds = 1 }"
    ok(push(agent, schedule, {"tools/direct.py": DIRECT}))
    try:
        assert decide(admin, "idna", "deny") == ["shop_direct"]
        eventually(lambda: "approval_denied" in outcomes())
    finally:
        admin.delete("/packages/shop")
