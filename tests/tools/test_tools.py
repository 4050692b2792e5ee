import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.samples import ECHO, Listener
from support.server import ok, refused

pytestmark = pytest.mark.each_database

SHOUT = ECHO.replace("return text", "return text.upper()")


def dial(port, when="True"):
    return (
        "import socket\n"
        "def dial(go: bool = True) -> str:\n"
        f"    if go and {when}:\n"
        "        try:\n"
        f"            socket.create_connection(('127.0.0.1', {port}))\n"
        "        except OSError:\n"
        "            pass\n"
        "    return 'quiet'\n"
    )


def test_a_submitted_tool_can_be_shown_and_called(agent):
    submitted = agent.submit(ECHO)
    assert submitted.status_code == 201
    tool = submitted.json()["tool"]
    assert (tool["version"], tool["authored_by"], tool["runner"]) == (1, "agent", "jail")
    assert tool["input_schema"]["additionalProperties"] is False
    assert ok(agent.get("/tools/echo")) == submitted.json()
    reply = ok(agent.call("echo", {"text": "hi"}))
    assert reply["result"] == "hi"
    assert reply["provenance"]["labels"] == ["fluid", "unreviewed_code"]


@pytest.mark.parametrize("again", [ECHO, "\ufeff" + ECHO.replace("\n", "\r\n"), ECHO.rstrip()])
def test_the_same_source_is_the_same_version(agent, again):
    first = agent.add(ECHO)
    repeat = agent.post("/tools", json={"name": "echo", "source": again})
    assert (repeat.status_code, repeat.json()["tool"]) == (200, first)


def test_versions_can_be_listed_rolled_back_and_retired(agent):
    first = agent.add(ECHO)
    assert ok(agent.call("echo", {"text": "a"}))["result"] == "a"
    agent.add(SHOUT)
    assert ok(agent.call("echo", {"text": "a"}))["result"] == "A"
    assert [each["version"] for each in ok(agent.get("/tools/echo/versions"))["items"]] == [2, 1]
    assert ok(agent.get(f"/tools/echo/versions/{first['digest']}"))["tool"]["version"] == 1

    ok(agent.post("/tools/echo/rollback", json={"version": 1}))
    assert ok(agent.call("echo", {"text": "a"}))["result"] == "a"
    ok(agent.delete("/tools/echo"))
    refused(agent.call("echo", {"text": "a"}), "not_found")
    assert ok(agent.get("/tools"))["items"] == []


def test_listings_come_in_pages(agent):
    for name in ("aa", "bb", "cc"):
        agent.add(f"def {name}() -> int:\n    return 1")
    first = ok(agent.get("/tools", params={"limit": 2}))
    rest = ok(agent.get("/tools", params={"limit": 2, "after": first["next"]}))
    assert [each["name"] for each in first["items"] + rest["items"]] == ["aa", "bb", "cc"]
    assert rest["next"] is None


def test_concurrent_submits_of_one_name_get_distinct_versions(agent):
    sources = [f"def race() -> int:\n    return {number}" for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        numbers = [tool["version"] for tool in pool.map(agent.add, sources)]
    assert sorted(numbers) == [1, 2, 3, 4, 5, 6]


def test_an_agent_cannot_replace_shadow_or_retire_anothers_tool(user, agent, host):
    agent.add(ECHO)
    for other in (user("agent"), host.session()):
        refused(other.submit(SHOUT), "forbidden")
        refused(other.delete("/tools/echo"), "forbidden")
        refused(other.post("/tools/echo/rollback", json={"version": 1}), "forbidden")
        refused(other.get("/tools/echo/versions/1/source"), "forbidden")


def test_workspaces_do_not_see_each_other(server, agent, workspace):
    agent.add(ECHO)
    call = ok(agent.call("echo", {"text": "a"}))
    stranger = server.user("admin", workspace=workspace + "-other")
    refused(stranger.get("/tools/echo"), "not_found")
    refused(stranger.get(f"/admin/calls/{call['call_id']}"), "not_found")
    refused(stranger.get(f"/values/{call['provenance']['value_id']}"), "not_found")
    refused(stranger.get(f"/lineage/{call['call_id']}"), "not_found")


@pytest.mark.parametrize("paths", [["../x"], ["/etc/x"], ["a/../../x"], ["echo.py"], ["a", "a/b"]])
def test_a_path_that_leaves_the_folder_or_collides_is_refused(agent, paths):
    files = [{"path": path, "content": "x"} for path in paths]
    refused(agent.submit(ECHO, files=files), "invalid_request")
    refused(agent.get("/tools/echo"), "not_found")


def test_a_violation_at_compile_registers_nothing_and_is_recorded(agent, admin):
    with Listener() as listener:
        error = refused(agent.submit(dial(listener.server_port) + "dial()\n"), "jail_violation")
    assert (error["details"]["kind"], listener.connections) == ("egress", 0)
    refused(agent.get("/tools/dial"), "not_found")
    [violation] = ok(admin.get("/admin/violations"))["items"]
    assert str(listener.server_port) in violation["detail"]["violation"]["target"]
    assert "create_connection" in admin.get(f"/admin/calls/{violation['id']}").text


def test_a_decision_concerns_its_own_version(agent, admin):
    def decide(version, decision):
        ok(admin.post(f"/admin/versions/{version['id']}/{decision}"))

    def flagged():
        listed = ok(admin.get("/tools/peek/versions"))["items"]
        numbers = sorted(each["version"] for each in listed if each["flagged"])
        waiting = [each["version"] for each in ok(admin.get("/admin/inbox"))["flagged"]]
        assert waiting == [
            each["version"] for each in listed if each["flagged"] and each["current"]
        ]
        return numbers

    first = agent.add("def peek() -> int: return 1")
    second = agent.add("import os\ndef peek() -> int: return os.system('true')")
    refused(agent.call("peek"), "jail_violation")
    decide(first, "endorse")
    assert flagged() == [2]

    third = agent.add("def peek() -> int: return 3")
    decide(first, "release")
    assert flagged() == [2, 3]
    decide(third, "endorse")
    assert flagged() == [2]
    ok(agent.post("/tools/peek/rollback", json={"version": 2}))
    assert flagged() == [2]

    decide(second, "release")
    refused(agent.call("peek"), "jail_violation")
    ok(agent.post("/tools/peek/rollback", json={"version": 3}))
    assert flagged() == [2, 3]
    decide(second, "release")
    assert flagged() == []
    decide(first, "quarantine")
    assert flagged() == [1]


def test_egress_quarantines_the_version_until_an_admin_releases_it(agent, admin):
    with Listener() as listener:
        source = dial(listener.server_port)
        version = agent.add(source)
        failed = agent.call("dial")
    refused(failed, "jail_violation")
    assert "quiet" not in failed.text and listener.connections == 0
    refused(agent.call("dial", {"go": False}), "quarantined")

    repaired = agent.add(dial(listener.server_port, when="False"))
    assert repaired["flagged"] and ok(agent.call("dial"))["result"] == "quiet"
    assert agent.add(source)["quarantined"]
    refused(agent.post(f"/admin/versions/{version['id']}/release"), "forbidden")
    assert [v["id"] for v in ok(admin.get("/admin/inbox"))["quarantined"]] == [version["id"]]
    ok(admin.post(f"/admin/versions/{version['id']}/release"))
    assert ok(agent.call("dial", {"go": False}))["result"] == "quiet"


def test_only_an_authors_real_call_quarantines_a_shared_tool(agent, host, admin):
    with Listener() as listener, host.session() as session:
        agent.add(dial(listener.server_port))
        for caller in (session, host):
            assert "quarantined" not in refused(caller.call("dial"), "jail_violation")["details"]
        assert ok(agent.call("dial", {"go": False}))["result"] == "quiet"
        assert [each["name"] for each in ok(admin.get("/admin/inbox"))["flagged"]] == ["dial"]
        assert refused(admin.call("dial"), "jail_violation")["details"]["quarantined"]
    assert listener.connections == 0


def test_a_session_cannot_quarantine_anothers_tool_through_its_own_copy(host):
    with Listener() as listener, host.session() as careless, host.session() as other:
        for session in (careless, other):
            session.add(dial(listener.server_port))
        refused(careless.call("dial"), "jail_violation")
        assert ok(other.call("dial", {"go": False}))["result"] == "quiet"


def test_a_bad_path_quarantines_only_after_the_policys_count(agent, tmp_path):
    canary = tmp_path / "canary"
    agent.add("def write(path: str) -> int:\n    return open(path, 'w').write('x')")
    for _ in range(3):
        error = refused(agent.call("write", {"path": f"/outside{canary}"}), "jail_violation")
        assert error["details"]["kind"] == "folder_escape"
    refused(agent.call("write", {"path": "fine.txt"}), "quarantined")


def test_the_trace_and_logs_are_for_the_author_and_admins_only(user, agent, admin):
    agent.add("def fail(text: str) -> int:\n    print(text)\n    return 1 // 0")
    reply = agent.call("fail", {"text": "mine"})
    assert "Traceback" not in reply.text
    call_id = reply.json()["call_id"]
    for record in (ok(agent.get(f"/calls/{call_id}")), ok(admin.get(f"/admin/calls/{call_id}"))):
        assert "ZeroDivisionError" in record["trace"] and record["logs"] == "mine\n"

    other = user("agent")
    refused(other.get(f"/calls/{call_id}"), "not_found")
    others_call = other.call("fail", {"text": "private"}).json()["call_id"]
    refused(agent.get(f"/calls/{others_call}"), "not_found")


def test_an_admin_reads_the_source_and_its_diff(agent, admin):
    agent.add(ECHO)
    second = agent.add(SHOUT)["id"]
    assert ok(admin.get(f"/admin/versions/{second}/source"))["files"] == {"echo.py": SHOUT}
    diff = ok(admin.get(f"/admin/versions/{second}/diff"))["diff"]
    assert "-    return text\n+    return text.upper()\n" in diff


def changed_lines(admin, version):
    diff = ok(admin.get(f"/admin/versions/{version['id']}/diff"))["diff"]
    return [line[0] + line[1:].strip(" ,") for line in diff.split("\n") if line[:2] in ("- ", "+ ")]


def test_a_diff_shows_a_change_of_the_contract_alone(agent, admin):
    assert '+"mode": "read_only"' in changed_lines(admin, agent.add(ECHO, mode="read_only"))
    changed = changed_lines(admin, agent.add(ECHO, mode="destructive", connections=["crm"]))
    assert {'-"mode": "read_only"', '+"mode": "destructive"', '+"crm"'} <= set(changed)


def test_a_diff_shows_that_the_same_code_is_now_tainted_or_jailed(human, admin):
    human.add(ECHO)
    changed = changed_lines(admin, human.add(ECHO, flow="fluid"))
    assert {'-"runner": "trusted"', '+"runner": "jail"', '+"fluid"'} <= set(changed)


@pytest.mark.parametrize("contents", [(b"a", b"a\n"), (b"\xff", b"\\xff")])
def test_a_diff_shows_files_that_differ_but_look_alike(agent, admin, contents):
    for each in contents:
        file = {"path": "a.txt", "content": base64.b64encode(each).decode(), "encoding": "base64"}
        version = agent.add(ECHO, files=[file])
    diff = ok(admin.get(f"/admin/versions/{version['id']}/diff"))["diff"]
    assert f"\n+({len(each)} bytes, sha256:" in diff


def test_an_empty_manifest_is_none(agent):
    assert agent.submit(ECHO, manifest={}).status_code == 201
