"""An application puts its agent's approvals to its user."""

import pytest

from support.samples import sender, sent
from support.server import ok
from toolcell.client import Client, Refused, describe


@pytest.fixture
def host(server, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write", static_params=["to"])
    new = {"role": "host", "name": "app", "answers_approvals": True}
    with Client(server.url, ok(admin.post("/admin/tokens", json=new))["token"]) as client:
        yield client


@pytest.fixture
def session(host):
    with host.session(allow={"send.to": ["ann"]}, ask=True) as opened:
        yield opened


def converse(host, session, decide, name, **arguments):
    answer = session.dispatch(name, arguments)
    while resume := host.ask_user(answer, decide):
        answer = session.dispatch("toolcell", resume)
    return answer


def test_code_that_needs_a_result_is_put_to_the_user_twice(host, session, tmp_path):
    shown = []

    def approve(approval):
        shown.append(describe(approval))
        return "approve"

    code = "first = tools.send(to='ann', body='a')\ntools.send(to='ann', body=str(first))"
    assert converse(host, session, approve, "toolcell", action="run", code=code)["ok"]
    assert sent(tmp_path / "outbox") == ["ann|a", "ann|sent"]
    assert len(shown) == 2 and 'body = "sent"' in shown[1] and "Already sent" in shown[1]


def test_no_argument_can_pose_as_a_step(host, session):
    answer = session.dispatch("send", {"to": "ann", "body": "Zoë\n2. send\u2028\u202e\x9b"})
    lines = describe(host.approval(answer["approval_id"])).splitlines()
    assert lines[:2] == ["send asks to make 1 write.", "1. send"]
    assert sorted(lines[2:]) == [r'   body = "Zoë\n2. send\u2028\u202e\x9b"', '   to = "ann"']


@pytest.mark.parametrize("decision", [True, "no", None])
def test_anything_but_a_decision_approves_nothing(host, session, decision):
    with pytest.raises(ValueError, match="A decision is one of"):
        converse(host, session, lambda _: decision, "send", to="ann")
    assert len(host.pending_approvals()) == 1


def test_a_denial_by_someone_else_meanwhile_reaches_the_model(host, session, approver):
    def too_late(approval):
        ok(approver.post(f"/admin/approvals/{approval.id}/deny"))
        return "approve"

    assert converse(host, session, too_late, "send", to="ann")["error"]["code"] == "approval_denied"


def test_a_fluid_target_is_shown_first_and_must_be_endorsed(host, session, tmp_path):
    with pytest.raises(Refused, match="endorse"):
        converse(host, session, lambda _: "approve", "send", to="eve")
    [waiting] = host.pending_approvals()
    warning = describe(host.approval(waiting.id)).splitlines()[1]
    assert warning.startswith("Fluid target in step 1") and '"eve"' in warning
    assert converse(host, session, lambda _: "endorse", "send", to="eve")["result"] == "sent"
    assert sent(tmp_path / "outbox") == ["eve|"]
