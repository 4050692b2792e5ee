"""An approver who is limited to some tools or connections meets no other approval."""

from contextlib import closing

import pytest
from sqlalchemy import update

from support.console import Console, ask
from support.mock_api import MockApi
from support.plans import connect
from support.server import User, ok, refused
from toolcell.store.database import Database
from toolcell.store.tables import steps


@pytest.fixture
def limited(server, admin):
    for name in ("mail_send", "mailxsend", "pay"):
        admin.add(f"def {name}(text: str = '') -> str: return text", mode="write")

    def make(**limits):
        new = {"role": "approver", "name": "desk", **limits}
        return User(server.url, ok(admin.post("/admin/tokens", json=new))["token"])

    return make


def listed(approver, **query):
    return {each["id"] for each in ok(approver.get("/admin/approvals", params=query))["items"]}


@pytest.mark.each_database
def test_a_plan_needs_an_approver_who_covers_every_step(limited, admin, user):
    agent = user("agent", "analyst")
    with MockApi() as api:
        preamble = connect(api, admin)
        codes = ("post(n=1)", "tools.pay()", "post(n=1); tools.pay()")
        replies = [agent.run(preamble + code, key=code) for code in codes]
    request, call, both = (
        refused(each, "approval_required")["details"]["approval_id"] for each in replies
    )
    of_tool, of_connection = limited(tools=["pay"]), limited(connections=["helpdesk"])
    assert (listed(of_tool), listed(of_connection)) == ({call}, {request})
    assert listed(limited(tools=["helpdesk"], connections=["pay"])) == set()
    for approver in (of_tool, of_connection):
        refused(approver.post(f"/admin/approvals/{both}/approve"), "not_found")
    of_both = limited(tools=["pay"], connections=["helpdesk"])
    assert listed(of_both) == {request, call, both}
    assert ok(of_both.post(f"/admin/approvals/{both}/approve"))["state"] == "approved"


@pytest.mark.each_database
def test_a_prefix_is_matched_exactly(limited, agent):
    asked = {name: ask(agent, name, key=name) for name in ("mail_send", "mailxsend")}
    assert listed(limited(tools=["mail_*"])) == {asked["mail_send"]}
    assert listed(limited(tools=["mail"])) == set()


def test_a_tool_s_name_does_not_cover_its_requests(limited, admin, agent):
    with MockApi() as api:
        writes = [{"route": "POST /notes", "targets": []}]
        api.connect(admin, writes=writes, grant={"tool": "use", "writes": True})
        api.add_tool(agent, "requests.post(API + '/notes')", mode="write")
        asked = ask(agent, "use")
    assert listed(limited(tools=["use"])) == set()
    assert listed(limited(connections=["helpdesk"])) == {asked}


def test_no_route_or_page_shows_or_answers_another_approval(limited, admin, agent):
    admin.add("from pathlib import Path\ndef post(file: Path) -> None: ...", mode="write")
    file = agent.upload("wages.txt", b"private")["id"]
    other, own = ask(agent, "post", refs={"file": file}), ask(agent, "pay", key="own")
    approver = limited(tools=["pay"])
    assert listed(approver) == {own} and listed(approver, state="pending") == {own}
    assert [each["id"] for each in ok(approver.get("/admin/inbox"))["approvals"]] == [own]
    for path in (f"/approvals/{other}", f"/admin/approvals/{other}"):
        refused(approver.get(path), "not_found")
    for answer in ("approve", "deny"):
        refused(approver.post(f"/admin/approvals/{other}/{answer}"), "not_found")

    console, unlimited = Console(approver), Console(limited())
    assert (console.get("/pending").json(), unlimited.get("/pending").json()) == ("1", "2")
    for path in ("/", "/approvals", f"/approvals/{own}"):
        assert other in unlimited.get(path).text and other not in console.get(path).text
    for ending in ("", "/progress", "/whole?of=0", f"/download?file={file}"):
        path = f"/approvals/{other}{ending}"
        assert (unlimited.get(path).status_code, console.get(path).status_code) == (200, 404)

    def approve(approval_id):
        digest = ok(admin.get(f"/approvals/{approval_id}"))["action_digest"]
        path = f"/approvals/{approval_id}/answer"
        return console.send_form(path, answer="approve", digest=digest)

    assert approve(other).status_code == 404
    assert approve(own).headers["location"] == "/console/"  # there is no next one
    assert listed(admin, state="pending") == {other}


def test_a_step_from_before_plans_is_covered_by_no_limit(limited, server, agent):
    asked = ask(agent, "pay")
    with closing(Database(server.data)) as database, database.write() as connection:
        connection.execute(update(steps).filter_by(approval_id=asked).values(digest=None))
    assert listed(limited(tools=["pay"])) == set()


@pytest.mark.parametrize(
    "new", [{"role": "admin", "tools": ["pay"]}, {"tools": []}, {"tools": ["a*b"]}]
)
def test_a_limit_that_would_not_hold_is_refused(admin, new):
    reply = admin.post("/admin/tokens", json={"role": "approver", "name": "desk"} | new)
    refused(reply, "invalid_request")


def test_the_console_makes_a_limited_token_and_shows_its_limits(admin):
    fields = {"role": "approver", "name": "desk", "tools": "pay, mail_*", "connections": "crm"}
    page = Console(admin).send_form("/settings/tokens", token_id=f"tok_{'d' * 34}", **fields).text
    assert "only calls of pay, mail_*" in page and "and requests through crm" in page
