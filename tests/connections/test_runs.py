"""One-off code uses the connections that are granted to its caller."""

from contextlib import closing

import pytest

from support.console import Console
from support.mock_api import REPLIES, MockApi
from support.server import ok, pending, refused


@pytest.fixture
def api(admin, agent):
    with MockApi() as started:
        replies = REPLIES | {"allow": {"to": ["zoe@example.com"]}}
        started.connect(admin, writes=[replies], grant={"agent": agent.name, "writes": True})
        yield started


def reply_to(api, to):
    post = f"requests.post('{api.url}/tickets/7/replies', json={{'to': {to!r}}})"
    return f"import requests\nopen('log', 'a').write('!')\n{post}.status_code"


def dispatch(agent, **action):
    return agent.post("/dispatch", json={"name": "toolcell", "arguments": action})


def test_a_read_needs_only_the_grant(api, agent, user):
    code = f"import requests\nrequests.get('{api.url}/tickets/7').json()['customer']"
    assert ok(agent.run(code))["result"] == ok(agent.run(code, key="k"))["result"] == "Zoë"
    other = user("agent")
    assert "granted you none" in refused(other.run(code), "jail_violation")["message"]
    assert len(api.seen) == 2
    listed = [ok(dispatch(each, action="list"))["connections"] for each in (agent, other)]
    assert [(each["base_url"], each["granted"]) for [each] in listed] == [
        (api.url, True),
        (api.url, False),
    ]


@pytest.mark.each_database
def test_a_write_needs_a_key_and_an_approver_who_sees_the_source(api, agent, admin):
    code = reply_to(api, "zoe@example.com")
    refused(agent.run(code), "idempotency_key_required")
    approval_id = refused(agent.run(code, key="k"), "approval_required")["details"]["approval_id"]
    with closing(Console(admin)) as console:
        for page in ("/", "/approvals", "/calls?kind=approval"):
            assert console.get(page).status_code == 200
        assert "requests.post(" in console.get(f"/approvals/{approval_id}").text
        [asked] = ok(admin.get("/admin/record?kind=approval"))["items"]
        assert "/versions/" not in console.get(f"/calls/{asked['id']}").text
    [shown] = ok(admin.post(f"/admin/approvals/{approval_id}/approve"))["arguments"]
    assert (shown["value"], shown["labels"], api.writes) == (code, ["fluid"], [])
    refused(agent.run(code + " ", key="k"), "idempotency_conflict")

    reply = ok(agent.post(f"/approvals/{approval_id}/resume"))
    assert reply["result"] == 201 and ok(agent.run(code, key="k")) == reply
    assert len(api.writes) == 1 and ok(agent.run("open('log').read()"))["result"] == "!"


def test_a_model_resumes_by_the_approvals_id(api, agent, approver):
    asked = dispatch(agent, action="run", code=reply_to(api, "zoe@example.com"))
    approval_id = pending(asked)
    ok(approver.post(f"/admin/approvals/{approval_id}/approve"))
    assert ok(dispatch(agent, action="resume", id=approval_id))["result"] == 201


def test_a_target_that_no_admin_listed_is_refused(api, agent, admin):
    code = reply_to(api, "eve@example.com")
    value = ok(admin.run("'eve@example.com'"))["provenance"]["value_id"]
    for refs in ({}, {"to": value}):
        error = refused(agent.run(code, key="k", refs=refs), "fluid_to_static_sink")
        assert "A run has no static slots. To pass a trusted value, submit" in error["message"]
    assert api.seen == [] and ok(admin.get("/admin/approvals"))["items"] == []
