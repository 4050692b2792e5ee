"""A mounted tool takes the one pipeline, and whatever its server does harms nothing else."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.console import Console
from support.mounted import CHOICES, TEXT, tool
from support.plans import approve
from support.server import eventually, ok, refused

each_transport = pytest.mark.parametrize("remote", ["stdio", "http"], indirect=True)


def approved(admin, arguments, key="k"):
    asked = refused(admin.call("crm_send", arguments, key=key), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    return lambda: admin.call("crm_send", arguments, key=key)


def returning(agent, result):
    return agent.call("crm_look", {"do": "result", "value": json.dumps(result)})


@pytest.mark.each_database
def test_its_tools_are_found_validated_labelled_and_recorded(remote, admin, agent):
    remote.lists(tool("look", "Finds a customer's invoices."), tool("send"), tool("other"))
    remote.mount(admin)
    found = ok(agent.get("/search", params={"q": "invoices"}))["items"]
    assert [each["name"] for each in found] == ["crm_look"]
    shown = ok(agent.get("/tools/crm_look"))["tool"]
    assert (shown["runner"], shown["author"], shown["mode"]) == ("mounted", "mcp:crm", "read_only")
    refused(agent.call("crm_other"), "not_found")
    refused(agent.call("crm_look", {"value": 1}), "invalid_input")
    refused(agent.call("crm_look", {"unnamed": "x"}), "invalid_input")
    assert not remote.seen("tools/call")

    reply = ok(admin.call("crm_look", {"value": "é"}))
    assert json.loads(reply["result"]) == {"tool": "look", "value": "é"}
    assert reply["provenance"]["labels"] == ["fluid"]
    assert "crm_look" in admin.get(f"/calls/{reply['call_id']}").text
    refused(agent.submit("def crm_look() -> int:\n    return 1"), "forbidden")
    refused(agent.get("/admin/mcp-servers/crm"), "forbidden")
    refused(remote.put(agent, "mine"), "forbidden")


@each_transport
def test_a_write_needs_a_static_target_and_is_sent_once(remote, admin, agent):
    remote.mount(admin)
    refused(agent.call("crm_send", {"to": "eve"}, key="k"), "fluid_to_static_sink")
    send = approved(admin, {"to": "ann"})
    assert not remote.seen("tools/call")
    assert ok(send()) == ok(send())
    assert [each["params"]["arguments"] for each in remote.seen("tools/call")] == [{"to": "ann"}]


def test_a_loop_of_writes_takes_one_approval_or_a_rule(remote, admin, agent):
    remote.mount(admin)
    ok(admin.put("/admin/slots/crm_send.to", json={"allow": ["ann", "bob"]}))
    script = "[tools.crm_send(to=name) for name in ('ann', 'bob')]"
    asked = refused(agent.run(script, key="a"), "approval_required")["details"]["approval_id"]
    assert len(ok(admin.get(f"/admin/approvals/{asked}"))["steps"]) == 2
    assert not remote.seen("tools/call")
    ok(admin.post(f"/admin/approvals/{asked}/approve"))
    sent = ok(agent.post(f"/approvals/{asked}/resume"))["result"]
    assert [json.loads(each)["to"] for each in sent] == ["ann", "bob"]
    ok(admin.put("/admin/rules/notes", json={"tool": "crm_send", "per_hour": 5}))
    ok(agent.run(script, key="b"))
    assert len(remote.seen("tools/call")) == 4


def test_a_script_is_told_of_text_and_can_spell_any_parameter(remote, admin, agent):
    takes = {"from": TEXT, "max-results": TEXT, "private": {"type": "boolean", "default": False}}
    remote.lists(tool("send", inputSchema={"type": "object", "properties": takes}))
    remote.mount(admin, tools={"send": {"mode": "write", "static_params": []}})
    [found] = ok(agent.get("/search", params={"query": "crm_send"}))["items"]
    assert found["signature"].endswith("-> str[often JSON]")
    script = "import json\n[json.loads(tools.crm_send(from_=n, max_results='2')) for n in 'ab']"
    steps = approve(admin, agent.run(script, key="k"))["steps"]
    assert [each["name"] for each in steps[1]["arguments"]] == ["from", "max-results"]
    echoed = ok(agent.run(script, key="k"))["result"][1]
    assert (echoed["from"], echoed["max-results"]) == ("b", "2")


def test_a_write_whose_result_misses_its_schema_is_known_to_be_made(remote, admin, agent):
    remote.lists(tool("send", outputSchema={"type": "object", "required": ["id"]}))
    remote.mount(admin, tools={"send": {"mode": "write"}})
    approve(admin, agent.run("tools.crm_send()", key="k"))
    error = refused(agent.run("tools.crm_send()", key="k"), "execution_failed")
    assert "its write was made" in error["message"]
    assert error["details"]["sent"][0]["outcome"] == "succeeded"


def test_a_mounted_version_is_like_any_other_to_the_rest_of_the_service(remote, admin, agent):
    remote.mount(admin)
    version = ok(admin.get("/tools/crm_look"))["tool"]["id"]
    call = ok(agent.call("crm_look"))["call_id"]
    agent.add("import tools\ndef wrap() -> str:\n    return tools.crm_look(value='x')")
    assert json.loads(ok(agent.call("wrap"))["result"])["value"] == "x"
    assert "Does it." in admin.get(f"/admin/versions/{version}/diff").text
    refused(agent.get("/tools/crm_look/versions/1/source"), "forbidden")
    tabs = [f"/versions/{version}{tab}" for tab in ("", "/changes", "/contract", "/run")]
    console = Console(admin)
    assert ok(admin.post("/admin/audit/verify", json={}))["problems"] == []
    for path in (*tabs, f"/lineage/{call}", "/tools", "/overview", "/settings/usage"):
        assert console.get(path).status_code == 200, path


@each_transport
def test_results_and_errors_come_through(remote, admin, agent):
    remote.mount(admin)
    said = [
        {"type": "text", "text": "12"},
        {"type": "resource", "resource": {"text": "cut \ud83d"}},
    ]
    assert ok(returning(agent, {"content": said}))["result"] == "12\ncut \ufffd"
    assert ok(returning(agent, {"content": said, "structuredContent": {"n": 1}}))["result"] == {
        "n": 1
    }
    texts = [{"type": "text", "text": each} for each in ('{"n": 1}', "[warn] Rows were left out")]
    call = ok(returning(agent, {"content": texts, "structuredContent": {"n": 1}}))["call_id"]
    assert ok(admin.get(f"/calls/{call}"))["logs"] == "[warn] Rows were left out"
    image = {
        "type": "image",
        "mimeType": "image/png",
        "data": base64.b64encode(b"\xff\xfe").decode(),
    }
    reply = ok(returning(agent, {"content": [image, image, {"type": "hologram"}]}))
    assert [each["path"] for each in reply["files"]] == ["image.png", "image~2.png"]
    assert reply["files"][0]["labels"] == ["fluid"] and "could not be read" in reply["warnings"][0]
    assert agent.get(f"/files/{reply['files'][1]['id']}/content").content == b"\xff\xfe"
    error = refused(returning(agent, {"content": said[:1], "isError": True}), "execution_failed")
    assert error["message"] == "12"
    error = refused(agent.call("crm_look", {"do": "raise", "value": "No row"}), "execution_failed")
    assert error["message"] == "No row"


def test_a_result_is_held_to_the_output_schema(remote, admin, agent):
    remote.lists(tool("look", outputSchema={"type": "object", "required": ["n"]}))
    remote.mount(admin)
    refused(returning(agent, {"structuredContent": {"m": 1}}), "invalid_output")
    as_text = {"content": [{"type": "text", "text": '{"n": 1}'}]}
    assert ok(returning(agent, as_text))["result"] == {"n": 1}


@each_transport
def test_progress_and_cancellation_come_through(remote, admin, agent):
    remote.mount(admin)
    body, events = {"arguments": {"do": "progress"}}, {"Accept": "text/event-stream"}
    streamed = agent.post("/tools/crm_look/call", json=body, headers=events).text
    assert streamed.index("step 1") < streamed.index("step 2") and "50" in streamed

    body, at_once = {"arguments": {"do": "hang"}}, {"Prefer": "respond-async"}
    call_id = agent.post("/tools/crm_look/call", json=body, headers=at_once).json()["call_id"]
    hanging = eventually(lambda: remote.seen("tools/call")[1:])[0]
    agent.post(f"/calls/{call_id}/cancel")
    [notice] = eventually(lambda: remote.seen("notifications/cancelled"))
    assert notice["params"]["requestId"] == hanging["id"]
    ok(agent.call("crm_look"))
    assert len(remote.seen("initialize")) == 1


@each_transport
@pytest.mark.parametrize("do", ["hang", "die", "huge"])
def test_a_write_with_no_answer_is_an_unknown_outcome_and_is_not_sent_again(remote, admin, do):
    remote.mount(admin, timeout_ms=400 if do == "hang" else 20_000)
    send = approved(admin, {"do": do})
    refused(send(), "outcome_unknown")
    if remote.process:
        remote.start()
    refused(send(), "outcome_unknown")
    assert len(remote.seen("tools/call")) == 1
    ok(admin.call("crm_look"))


@pytest.mark.parametrize("remote", ["http"], indirect=True)
def test_a_write_that_never_left_keeps_its_approval(remote, admin):
    remote.mount(admin)
    send = approved(admin, {"to": "ann"})
    remote.stop()
    assert refused(send(), "server_unavailable")["retryable"]
    assert "cannot be reached" in ok(admin.get("/admin/mcp-servers/crm"))["problem"]
    remote.mount(admin, tools={"send": CHOICES["send"]})  # a tool can be withdrawn meanwhile
    refused(admin.call("crm_look"), "not_found")
    remote.start()
    ok(send())
    assert len(remote.seen("tools/call")) == 1


@pytest.mark.parametrize("remote", ["http"], indirect=True)
def test_only_an_answer_from_the_server_itself_settles_a_write(remote, admin):
    remote.mount(admin)
    refused(approved(admin, {"do": "status", "value": "502"}, "a")(), "outcome_unknown")
    refused(approved(admin, {"do": "status", "value": "403"}, "b")(), "execution_failed")
    refused(approved(admin, {"do": "raise", "value": "No"}, "c")(), "execution_failed")


@pytest.mark.parametrize("remote", ["http"], indirect=True)
def test_a_restart_between_calls_goes_unnoticed(remote, admin):
    remote.mount(admin)
    remote.start()
    ok(admin.call("crm_look"))
    assert (len(remote.seen("initialize")), len(remote.seen("tools/call"))) == (2, 1)


def test_a_frozen_process_is_ended_and_replaced(remote, admin):
    remote.mount(admin, timeout_ms=500)
    frozen = ok(admin.call("crm_look", {"do": "tell"}))["result"]["pid"]
    refused(admin.call("crm_look", {"do": "freeze"}), "timeout")
    assert ok(admin.call("crm_look", {"do": "tell"}))["result"]["pid"] != frozen
    eventually(lambda: not Path(f"/proc/{frozen}").exists())


@each_transport
@pytest.mark.parametrize("do", ["huge", "dense"])
def test_a_result_past_the_limit_is_refused(remote, admin, do):
    remote.mount(admin)
    assert "limit of 10 MB" in admin.call("crm_look", {"do": do}).json()["error"]["message"]
    ok(admin.call("crm_look"))


@each_transport
def test_a_flood_is_read_slowly_while_other_calls_go_on(remote, server, admin):
    def service_cpu():
        ticks = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(ticks[11]) + int(ticks[12])) / 100

    def is_calm():
        before = service_cpu()
        time.sleep(0.5)
        return service_cpu() - before < 0.1

    remote.mount(admin, timeout_ms=4000)
    with ThreadPoolExecutor() as threads:
        flooding = threads.submit(admin.call, "crm_look", {"do": "flood"})
        eventually(lambda: remote.seen("tools/call"))
        eventually(is_calm)  # once the burst is spent and the stream's buffer is full
        assert not flooding.done()
        refused(flooding.result(), "timeout")
    assert ok(admin.run("1 + 1"))["result"] == 2


def test_calls_run_side_by_side_and_a_hung_one_holds_up_none(remote, admin, agent):
    remote.mount(admin, timeout_ms=30_000)
    at_once = {"Prefer": "respond-async"}
    body = {"arguments": {"do": "hang"}}
    hung = [agent.post("/tools/crm_look/call", json=body, headers=at_once) for _ in range(10)]
    eventually(lambda: len(remote.seen("tools/call")) == 10)
    ok(agent.call("crm_look"))
    for each in hung:
        agent.post(f"/calls/{each.json()['call_id']}/cancel")


def test_a_rule_and_a_sessions_targets_hold_for_it(remote, admin, host):
    remote.mount(admin)
    ok(admin.put("/admin/rules/notes", json={"tool": "crm_send", "per_hour": 9}))
    session = host.session(trusted_text="Tell ann.", ask=True)
    ok(session.call("crm_send", {"to": "ann"}, key="a"))
    waiting = refused(session.call("crm_send", {"to": "eve"}, key="b"), "approval_required")
    assert waiting["details"]["fluid_targets"] == [{"slot": "crm_send.to", "value": "eve"}]
    remote.mount(admin, tools={"send": {"mode": "write", "static_params": []}})
    refused(session.call("crm_send", {"to": "eve"}, key="c"), "approval_required")
    assert len(remote.seen("tools/call")) == 1
