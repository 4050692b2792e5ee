"""What a model is told when its plan has been sent in part."""

import time

import pytest

from support.samples import sender, sent
from support.server import ok, pending, refused


@pytest.fixture
def outbox(human, tmp_path):
    human.add(sender(tmp_path / "outbox"), mode="write")
    return tmp_path / "outbox"


def manage(agent, **action):
    return agent.post("/dispatch", json={"name": "toolcell", "arguments": action})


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
