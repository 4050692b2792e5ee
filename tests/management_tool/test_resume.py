"""What a model is told when its plan has been sent in part."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.samples import sender, sent
from support.server import eventually, manage, ok, pending, refused


@pytest.fixture
def outbox(human, tmp_path):
    human.add(sender(tmp_path / "outbox"), mode="write")
    return tmp_path / "outbox"


def approved(approver, asked):
    return ok(approver.post(f"/admin/approvals/{pending(asked)}/approve"))["id"]


def test_the_first_id_leads_through_a_second_approval(agent, approver, outbox):
    code = "tools.send(to='b', body=str(tools.send(to='a')))"
    first = approved(approver, manage(agent, action="run", code=code))
    again = manage(agent, action="resume", id=first)
    assert pending(again) != first and "already been made" in again.json()["error"]["message"]

    began = time.monotonic()
    assert pending(manage(agent, action="resume", id=first, wait=0.5)) == pending(again)
    assert time.monotonic() - began >= 0.5
    approved(approver, again)
    ok(manage(agent, action="resume", id=first))
    assert sent(outbox) == ["a|", "b|sent"]


def test_a_plan_that_was_cut_short_is_to_be_resumed_and_not_repeated(agent, approver, outbox):
    code = "import time\nif tools.send(to='a') == 'sent':\n    time.sleep(60)\ntools.send(to='b')"
    approval_id = approved(approver, manage(agent, action="run", code=code, timeout_ms=3000))
    message = refused(manage(agent, action="resume", id=approval_id), "timeout")["message"]
    assert f"action resume, with id {approval_id}." in message and "same key" not in message
    assert sent(outbox) == ["a|"]


def test_a_model_hears_of_a_bug_after_its_writes_and_takes_them_back(agent, user, outbox):
    asked = manage(agent, action="run", code="tools.send(to='a')\nprint(totl)")
    error, approval_id = asked.json()["error"], pending(asked)
    assert "NameError" in error["details"]["stopped_by"] and "cancel: true" in error["message"]
    refused(user("admin").post(f"/approvals/{approval_id}/cancel"), "forbidden")

    assert ok(manage(agent, action="resume", id=approval_id, cancel=True))["state"] == "cancelled"
    assert ok(agent.post(f"/approvals/{approval_id}/cancel"))["state"] == "denied"
    refused(user("admin").post(f"/admin/approvals/{approval_id}/approve"), "invalid_request")
    error = refused(manage(agent, action="resume", id=approval_id), "approval_denied")
    assert error["message"] == "Its caller cancelled this call." and sent(outbox) == []


def test_a_resume_waits_for_a_call_that_an_earlier_request_runs(agent, approver, outbox):
    code = "import time\nif tools.send(to='a') == 'sent':\n    time.sleep(4)\n'end'"
    approval_id = approved(approver, manage(agent, action="run", code=code))
    resume = {"name": "toolcell", "arguments": {"action": "resume", "id": approval_id}}
    with ThreadPoolExecutor() as threads:
        threads.submit(agent.post, f"/approvals/{approval_id}/resume")
        eventually(lambda: sent(outbox))
        early = agent.post("/dispatch", json=resume, headers={"Prefer": "wait=0"}).json()
        assert (early["state"], early["approval_id"]) == ("running", approval_id)
        assert ok(agent.post("/dispatch", json=resume))["result"] == "end"
    refused(manage(agent, action="resume", id=approval_id, cancel=True), "invalid_request")
    assert sent(outbox) == ["a|"]


def test_a_long_list_of_sent_writes_loses_its_middle(agent, approver, outbox):
    code = "for n in range(25):\n    tools.send(to='a', body=str(n))\n1 / 0"
    approval_id = approved(approver, manage(agent, action="run", code=code))
    failure = manage(agent, action="resume", id=approval_id).json()
    steps = [each["step"] for each in failure["error"]["details"]["sent"]]
    assert steps == [*range(1, 11), *range(16, 26)] and "leaves out 5" in failure["warnings"][-1]


def test_cancelling_by_the_first_id_ends_the_latest_approval(agent, approver, outbox):
    code = "tools.send(to='b', body=str(tools.send(to='a')))"
    first = approved(approver, manage(agent, action="run", code=code))
    second = pending(manage(agent, action="resume", id=first))
    cancelled = ok(agent.post(f"/approvals/{first}/cancel"))
    assert (cancelled["id"], cancelled["state"], len(cancelled["sent"])) == (second, "denied", 1)
    told = ok(manage(agent, action="resume", id=first, cancel=True))
    assert "Repeat none" in told["note"] and told["sent"][0]["approval_id"] == first


def test_cancelling_a_resumed_call_before_its_write_ends_its_approval(agent, approver, outbox):
    code = "import os, time\ntime.sleep(60 * os.path.exists('slow'))\ntools.send(to='a')"
    approval_id = approved(approver, manage(agent, action="run", code=code, timeout_ms=60_000))
    agent.upload("slow", b"")
    ok(agent.post(f"/approvals/{approval_id}/resume", headers={"Prefer": "wait=0"}))
    eventually(lambda: ok(agent.get(f"/approvals/{approval_id}"))["state"] == "running")
    assert ok(manage(agent, action="resume", id=approval_id, cancel=True))["state"] == "cancelled"
    refused(manage(agent, action="resume", id=approval_id), "approval_denied")


def test_the_id_of_a_long_call_leads_through_its_approval(agent, approver, outbox):
    def started():
        run = {"name": "toolcell", "arguments": {"action": "run", "code": code}}
        return agent.post("/dispatch", json=run, headers={"Prefer": "wait=0"}).json()["call_id"]

    code = "import time\ntime.sleep(0.3)\ntools.send(to='a')"
    call_id = started()
    approved(approver, manage(agent, action="resume", id=call_id))
    assert ok(manage(agent, action="resume", call_id=call_id))["result"] == "sent"

    call_id = started()
    approval_id, began = pending(manage(agent, action="resume", id=call_id)), time.monotonic()
    pending(manage(agent, action="resume", id=call_id, approval_id="", wait=0.5))
    assert time.monotonic() - began >= 0.5
    cancelled = ok(manage(agent, action="resume", id=call_id, cancel=True))
    assert cancelled == {"ok": True, "state": "cancelled"}
    refused(manage(agent, action="resume", approval_id=approval_id), "approval_denied")
    assert sent(outbox) == ["a|"]
