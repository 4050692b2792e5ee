"""An admin denies a library that tools already use."""

import asyncio

import pytest
from sqlalchemy import event

from support.cli import Shell
from support.packages import push
from support.server import eventually, ok, refused
from toolcell.caller import operator
from toolcell.policy import make_policy
from toolcell.service import Settings, open_service
from toolcell.submit.request import Submission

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


def test_a_plain_call_asks_the_database_nothing_about_packages(tmp_path):
    async def queries_of_a_second_check():
        async with open_service(Settings(tmp_path, make_policy()), background=False) as service:
            caller = operator("default")
            service.dependencies.decide(caller, "idna", allow=False)
            submission = Submission(name="plain", source="def plain(): ...", authored_by="agent")
            version, _ = await service.submitter.submit(caller, submission)
            await service.dependencies.check(version)
            seen = []
            event.listen(service.database.engine, "engine_connect", seen.append)
            assert await service.dependencies.check(version) == ("idna",)
            return list(seen)

    assert asyncio.run(queries_of_a_second_check()) == []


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


def test_a_cell_hides_it_from_imports_that_no_scan_could_see(agent, admin):
    agent.add("def load(name: str) -> str: return __import__(name).__name__")
    ok(agent.call("load", {"name": "idna"}))
    assert decide(admin, "idna", "deny") == []
    refused(agent.call("load", {"name": "idna"}), "execution_failed")
    decide(admin, "requests", "deny")
    agent.add("import urllib3\ndef host(url: str): return urllib3.util.parse_url(url).host")
    assert ok(agent.call("host", {"url": "https://a.invalid"}))["result"] == "a.invalid"
    decide(admin, "idna", "allow")
    ok(agent.call("load", {"name": "idna"}))


def test_a_package_that_the_guest_patches_is_hidden_too(agent, admin):
    decide(admin, "pandas", "deny")
    error = refused(agent.run("__import__('pan' + 'das')"), "execution_failed")
    assert "No module named 'pandas'" in error["message"]


def test_a_tool_that_had_it_only_as_an_option_can_be_submitted_without_it(agent, admin):
    source = """
        import importlib.util, PIL.Image
        def has_it() -> bool: return importlib.util.find_spec("defusedxml") is not None
    """
    agent.add(source)
    assert ok(agent.call("has_it"))["result"] is True
    assert decide(admin, "defusedxml", "deny") == ["has_it"]
    agent.add(source)
    assert ok(agent.call("has_it"))["result"] is False


def test_a_worker_hides_it_too(admin):
    admin.add("def load(name: str) -> str: return __import__(name).__name__")
    for name in ("idna", "sqlalchemy"):  # no cell has the second
        ok(admin.call("load", {"name": name}))
        decide(admin, name, "deny")
        error = refused(admin.call("load", {"name": name}), "execution_failed")
        assert f"No module named '{name}'" in error["message"]
    decide(admin, "idna", "allow")
    ok(admin.call("load", {"name": "idna"}))
