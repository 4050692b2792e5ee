"""What a run and its caller learn when things are not as they were when it asked for approval."""

import pytest

from support.plans import approve
from support.samples import sender, sent
from support.server import User, ok, refused


@pytest.fixture
def outbox(human, tmp_path):
    human.add(sender(tmp_path / "outbox"), mode="write")
    return tmp_path / "outbox"


def test_an_upload_during_the_wait_keeps_its_name(outbox, agent, approver):
    agent.upload("old.txt", b"old")
    code = "for name in ('report.txt', 'old.txt'): open(name, 'w').write('run')\ntools.send(to='a')"
    approve(approver, agent.run(code, key="k"))
    agent.upload("report.txt", b"upload")
    assert "report (2).txt" in ok(agent.run(code, key="k"))["warnings"][0]
    read = "[open(name).read() for name in ('report.txt', 'report (2).txt', 'old.txt')]"
    assert ok(agent.run(read))["result"] == ["upload", "run", "run"]


def test_approved_writes_that_the_code_no_longer_makes_are_counted(outbox, agent, approver):
    agent.upload("names", b"a b c")
    code = "for name in open('names').read().split(): tools.send(to=name)"
    approve(approver, agent.run(code, key="k"))
    agent.upload("names", b"b")
    assert ok(agent.run(code, key="k"))["warnings"][0].startswith("2 of the approved writes")
    assert sent(outbox) == ["b|"]


def test_a_refusal_that_the_code_catches_is_told_before_approval(outbox, agent, admin):
    ok(admin.put("/admin/slots/send.to", json={"allow": ["amy"]}))
    code = "for to in ('amy', 'eve'):\n    try: tools.send(to=to)\n    except Exception: pass"
    asked = agent.run(code, key="k")
    refused(asked, "approval_required")
    assert "send.to was refused" in asked.json()["warnings"][0]
    assert '"eve"' not in asked.text.replace("\\", "")

    agent.add("import tools\ndef via(to: str) -> str:\n    return tools.send(to=to)", mode="write")
    went_on = ok(agent.run("try: tools.via(to='eve')\nexcept Exception: pass", key="other"))
    assert "A value for via was refused" in went_on["warnings"][0]


def test_an_approval_ends_with_its_session(outbox, host, approver):
    opened = ok(host.post("/sessions", json={"expires_in_seconds": 600}))
    asked = User(host.base_url, opened["token"]).run("tools.send(to='a')", key="k")
    path = "/admin/approvals/" + refused(asked, "approval_required")["details"]["approval_id"]
    assert ok(approver.get(path))["expires_at"] == opened["expires_at"]
    ok(host.delete(f"/sessions/{opened['id']}"))
    refused(approver.post(f"{path}/approve"), "approval_expired")
