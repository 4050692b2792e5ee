from concurrent.futures import ThreadPoolExecutor

import pytest

from support.samples import sender, sent
from support.server import ok, refused

pytestmark = pytest.mark.each_database

HELLO = {"body": "hello"}


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


@pytest.fixture
def install(human, admin, outbox):
    def add(then="return 'sent'", **fields):
        ok(admin.put("/admin/slots/send.to", json={"value": "ops"}))
        return human.add(sender(outbox, then=then), mode="write", static_params=["to"], **fields)

    return add


def ask(caller, key="k", arguments=HELLO):
    reply = caller.call("send", arguments, key=key)
    return refused(reply, "approval_required")["details"]["approval_id"]


def approve(approver, approval_id):
    return ok(approver.post(f"/admin/approvals/{approval_id}/approve"))


def test_a_write_needs_a_key_and_an_approval_and_then_runs_once(install, agent, approver, outbox):
    install()
    refused(agent.call("send", HELLO), "idempotency_key_required")
    approval_id = ask(agent)
    assert (ask(agent), sent(outbox)) == (approval_id, [])
    refused(agent.post(f"/admin/approvals/{approval_id}/approve"), "forbidden")

    assert approve(approver, approval_id)["arguments"] == [
        {"name": "to", "value": "ops", "labels": [], "origin": "admin", "static": True}
        | {"members": None},
        {"name": "body", "value": "hello", "labels": ["fluid"], "static": False}
        | {"members": None, "origin": ok(agent.get(f"/approvals/{approval_id}"))["actor"]},
    ]
    first = ok(agent.call("send", HELLO, key="k"))
    assert "fluid" in first["provenance"]["labels"]
    assert ok(agent.call("send", HELLO, key="k")) == first
    assert ok(agent.post(f"/approvals/{approval_id}/resume")) == first
    assert sent(outbox) == ["ops|hello"]


def test_an_approval_is_bound_to_its_caller_key_and_request(install, user, agent, approver, outbox):
    install()
    approval_id = ask(agent)
    approve(approver, approval_id)
    other = user("agent")
    assert approval_id not in (ask(other), ask(agent, key="another"))
    refused(other.post(f"/approvals/{approval_id}/resume"), "not_found")
    refused(agent.call("send", {"body": "other"}, key="k"), "idempotency_conflict")
    assert sent(outbox) == []


@pytest.mark.parametrize("change", ["code", "binding"])
def test_a_changed_action_needs_a_new_approval(install, agent, admin, outbox, change):
    install()
    old = ask(agent)
    approve(admin, old)
    if change == "code":
        install(then="return 'changed'")
    else:
        ok(admin.put("/admin/slots/send.to", json={"value": "elsewhere"}))
    assert ask(agent) != old
    refused(agent.post(f"/approvals/{old}/resume"), "approval_expired")
    assert sent(outbox) == []


def test_a_repeat_replays_even_after_the_tool_is_gone(install, agent, admin, outbox):
    install()
    approve(admin, ask(agent))
    first = ok(agent.call("send", HELLO, key="k"))
    ok(admin.delete("/tools/send"))
    assert ok(agent.call("send", HELLO, key="k")) == first


def test_a_denial_carries_its_reason_and_is_final(install, agent, approver, outbox):
    install()
    approval_id = ask(agent)
    ok(approver.post(f"/admin/approvals/{approval_id}/deny", json={"reason": "Too rude."}))
    assert "Too rude." in refused(agent.call("send", HELLO, key="k"), "approval_denied")["message"]
    refused(approver.post(f"/admin/approvals/{approval_id}/approve"), "invalid_request")
    assert sent(outbox) == []


def test_a_caller_waits_for_the_answer_and_resumes(install, agent, approver, outbox):
    install()
    approval_id = ask(agent)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent.get, f"/approvals/{approval_id}", params={"wait": 30})
        approve(approver, approval_id)
    assert ok(waiting.result())["state"] == "approved"
    assert "ops" not in waiting.result().text
    assert ok(agent.post(f"/approvals/{approval_id}/resume"))["result"] == "sent"


def test_twenty_concurrent_repeats_run_once(install, agent, approver, outbox):
    install(then="time.sleep(0.2); return 'sent'")
    with ThreadPoolExecutor(20) as pool:
        [approval_id] = set(pool.map(lambda _: ask(agent), range(20)))
        approve(approver, approval_id)
        replies = list(pool.map(lambda _: agent.call("send", HELLO, key="k").json(), range(20)))
    assert len({reply["call_id"] for reply in replies if reply["ok"]}) == 1
    assert {reply["error"]["code"] for reply in replies if not reply["ok"]} <= {"in_progress"}
    assert sent(outbox) == ["ops|hello"]


def test_a_failure_is_replayed_and_not_run_again(install, agent, approver, outbox):
    install(then="raise ValueError")
    approve(approver, ask(agent))
    for _ in range(2):
        refused(agent.call("send", HELLO, key="k"), "execution_failed")
    assert len(sent(outbox)) == 1


@pytest.mark.parametrize("then", ["os._exit(1)", "time.sleep(60)"])
def test_a_crash_after_dispatch_is_unknown_until_settled(install, agent, admin, outbox, then):
    install(then=then, timeout_ms=1500)
    approval_id = ask(agent)
    approve(admin, approval_id)
    for _ in range(2):
        assert not refused(agent.call("send", HELLO, key="k"), "outcome_unknown")["retryable"]
    assert [each["id"] for each in ok(admin.get("/admin/inbox"))["unknown_outcomes"]] == [
        approval_id
    ]
    ok(admin.post(f"/admin/approvals/{approval_id}/settle", json={"happened": True}))
    ok(agent.call("send", HELLO, key="k"))
    assert len(sent(outbox)) == 1


def test_a_dry_run_checks_everything_and_does_nothing(install, agent, approver, outbox):
    install()
    refused(agent.call("send", {"to": "me"}, dry_run=True), "fluid_to_static_sink")
    refused(agent.call("send", {"body": 1}, dry_run=True), "invalid_input")
    would = ok(agent.call("send", HELLO, key="k", dry_run=True))["dry_run"]
    assert (would["mode"], would["needs_approval"], would["runner"]) == ("write", True, "trusted")
    assert (sent(outbox), ok(approver.get("/admin/approvals"))["items"]) == ([], [])
