"""A host that was given the right answers its own sessions' approvals, and nobody else's."""

import pytest

from support.console import Console, ask
from support.server import User, ok, refused

SEND = "def send(text: str) -> str: return text.upper()"


@pytest.fixture
def answering(server, admin):
    admin.add(SEND, mode="write")

    def make(name):
        new = {"role": "host", "name": name, "answers_approvals": True}
        return User(server.url, ok(admin.post("/admin/tokens", json=new))["token"])

    return make


def asked_by(caller):
    return ask(caller, "send", {"text": "hi"})


def listed(host, **query):
    return [each["id"] for each in ok(host.get("/admin/approvals", params=query))["items"]]


def test_a_host_answers_for_its_user_and_the_record_says_so(answering, admin):
    host = answering("app")
    session = host.session()
    approval_id = asked_by(session)
    path = f"/admin/approvals/{approval_id}"
    refused(session.post(f"{path}/approve"), "forbidden")
    refused(host.post(f"{path}/approve", headers={"Toolcell-As": "agent"}), "forbidden")
    refused(host.post(f"{path}/approve", json={"user": "ana\nadmin"}), "invalid_request")
    assert "hi" in host.get(path).text

    answered = ok(host.post(f"{path}/approve", json={"user": "Zoë Lee"}))
    assert answered["decided_by"] == "host:app for Zoë Lee"
    assert ok(session.post(f"/approvals/{approval_id}/resume"))["result"] == "HI"
    entries = ok(admin.get("/admin/record", params={"kind": "approval"}))["items"]
    [entry] = [each for each in entries if each["detail"]["state"] == "approved"]
    assert (entry["actor"], entry["detail"]["user"]) == ("host:app", "Zoë Lee")


@pytest.mark.each_database
def test_it_sees_and_answers_no_other_approval(server, answering, agent):
    host = answering("app")
    own = [asked_by(host.session()), asked_by(host.session())]
    others = [answering("App").session(), answering("my-app").session(), agent, host]
    for path in [f"/admin/approvals/{asked_by(each)}" for each in others]:
        replies = host.get(path), host.post(f"{path}/approve"), host.post(f"{path}/deny")
        assert {reply.status_code for reply in replies} <= {403, 404}
    assert sorted(listed(host)) == sorted(own)
    actor = ok(host.get(f"/admin/approvals/{own[0]}"))["actor"]
    assert listed(host, session=actor.removeprefix("session:").partition("@")[0]) == own[:1]
    assert Console(host).signing_in.status_code == 403


def test_the_right_belongs_to_one_host_token(answering, admin, user):
    approval_id = asked_by(answering("app").session())
    refused(user("host", "app").post(f"/admin/approvals/{approval_id}/approve"), "forbidden")
    new = {"role": "agent", "name": "bot", "answers_approvals": True}
    error = refused(admin.post("/admin/tokens", json=new), "invalid_request")
    assert "only a host token" in error["message"]


def test_the_console_makes_such_a_token(admin):
    console, form = (
        Console(admin),
        {"name": "app", "token_id": "tok_" + admin.token.encode().hex()[:34]},
    )
    page = console.send_form("/settings/tokens", role="agent", answers_approvals="on", **form)
    assert page.status_code == 422 and "nly a host token" in page.text
    page = console.send_form("/settings/tokens", role="host", answers_approvals="on", **form)
    assert ">answers approvals<" in page.text
