"""The example, behind a mock OAuth server, with the login made from the console."""

import html
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import pytest

from support.mock_api import CLIENT, MockApi
from support.plans import NOTES, approve
from support.server import User, manage, ok, pending, refused

EXAMPLE = Path(__file__).parents[2] / "examples" / "connection"
PAGE = "/console/settings/connections/helpdesk"
READ = "return requests.get(API + '/tickets/7').status_code"


@pytest.fixture
def api():
    with MockApi() as started:
        yield started


def example(api, name):
    return (EXAMPLE / name).read_text().replace("https://helpdesk.example.com", api.origin)


def connect(api, admin, grant=None, **auth):
    definition = json.loads(example(api, "helpdesk.json"))
    definition["auth"] |= auth
    api.connect(admin, grant=grant, **definition)


@contextmanager
def console(admin):
    with httpx.Client(base_url=admin.base_url, trust_env=False, timeout=60) as browser:
        browser.post("/console/sign-in", data={"token": admin.token})
        yield browser


def visit_provider(browser):
    """Begin a login, and return the URL that the provider sends the browser back to."""
    csrf = re.search(r'name="csrf" value="(.+?)"', browser.get(PAGE).text)[1]
    leaving = browser.post(f"{PAGE}/log-in", data={"csrf": csrf}).text
    provider = html.unescape(re.search(r'href="(http://127[^"]+/oauth/authorize.+?)"', leaving)[1])
    return browser.get(provider).headers["location"]


def log_in(admin):
    with console(admin) as browser:
        assert browser.get(visit_provider(browser)).is_redirect


def needs_login(admin):
    return ok(admin.get("/admin/connections/helpdesk"))["needs_login"]


def grants_used(api):
    return [grant_type for grant_type, *_ in api.issued]


def test_the_example_reads_and_with_approval_writes(api, server, admin, agent, host, approver):
    name = "reply_to_ticket"
    connect(api, admin, {"tool": name, "writes": True})
    terms = {"connections": ["helpdesk"], "mode": "write", "static_params": ["ticket", "to"]}
    agent.add(example(api, f"{name}.py"), **terms)
    api.grant()
    with host.session(bind={f"{name}.ticket": 7, f"{name}.to": "zoe@example.com"}) as session:

        def reply():
            return session.call(name, {"text": "It is fixed."}, key="reply-7")

        assert "log in" in refused(reply(), "grant_required")["message"]
        log_in(admin)
        approval_id = refused(reply(), "approval_required")["details"]["approval_id"]
        assert api.writes == []
        shown = ok(approver.post(f"/admin/approvals/{approval_id}/approve"))["outgoing"]
        assert shown["targets"] == {"ticket": ["7"], "to": ["zoe@example.com"]}
        assert json.loads(shown["body"])["text"] == "Dear Zoë,\n\nIt is fixed."
        assert [ok(reply())["result"], ok(reply())["result"]] == [{"reply": 1}] * 2

    assert [sent.body.decode() for sent in api.writes] == [shown["body"]]
    [(_, access, refresh)] = api.issued
    for path in (server.log, *server.data.glob("toolcell.db*")):
        assert not [
            each for each in (access, refresh, CLIENT[1]) if each.encode() in path.read_bytes()
        ]


def test_a_login_is_finished_once_by_the_admin_who_began_it(api, admin, user):
    connect(api, admin)
    with console(admin) as browser, console(user("admin")) as other:
        back = visit_provider(browser)
        assert other.get(back).status_code == 403
        assert browser.get(back + "x").status_code == 403  # its last parameter is the state
        assert needs_login(admin) and api.issued == []
        assert browser.get(back).is_redirect
        assert browser.get(back).status_code == 403
    connect(api, admin)  # an edit costs no login
    assert not needs_login(admin)


def test_a_rejected_token_is_renewed_and_a_dead_one_asks_for_a_login(api, admin, agent):
    connect(api, admin)
    log_in(admin)
    api.add_tool(agent, READ)
    api.access_tokens.clear()
    assert ok(agent.call("use"))["result"] == 200
    assert grants_used(api) == ["authorization_code", "refresh_token"]

    api.access_tokens.clear()
    working, api.routes["/oauth/token"] = api.routes["/oauth/token"], lambda _: (503, {}, b"down")
    assert "OAuth server" in refused(agent.call("use"), "execution_failed")["message"]
    assert not needs_login(admin)  # an outage costs no refresh token

    api.routes["/oauth/token"] = working
    api.refresh_tokens.clear()
    refused(agent.call("use"), "grant_required")
    assert needs_login(admin)


def test_client_credentials_need_no_login_and_their_refusal_echoes_nothing(api, admin, agent):
    connect(api, admin, authorize_url=None, client_secret="wrong-secret")
    api.add_tool(agent, READ)
    message = refused(agent.call("use"), "execution_failed")["message"]
    assert "invalid_client" in message and "Basic" not in message
    connect(api, admin, authorize_url=None)
    assert [ok(agent.call("use"))["result"] for _ in range(2)] == [200, 200]
    assert grants_used(api) == ["client_credentials"]


def test_replicas_spend_a_refresh_token_once(api, postgres, start_server):
    url = postgres.new_database()
    first, second = start_server(database=url), start_server(database=url)
    admin, agent = first.user("admin"), first.user("agent")
    connect(api, admin)
    api.add_tool(agent, READ)
    api.expires_in = 0.001
    log_in(admin)
    api.expires_in, issue = 3600, api.routes["/oauth/token"]
    api.routes["/oauth/token"] = lambda seen: time.sleep(2) or issue(seen)  # so that all overlap
    with User(second.url, agent.token) as twin, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda caller: caller.call("use"), [agent, twin] * 2))
    assert [ok(reply)["result"] for reply in replies] == [200] * 4
    assert sum(b"refresh_token" in seen.body for seen in api.seen) == 1


@pytest.fixture
def two_writes(api, admin, agent, approver):
    """Resumes an approved run as a model would. Its first token has not been fetched yet."""
    definition = json.loads(example(api, "helpdesk.json")) | {"writes": [NOTES]}
    definition["auth"]["authorize_url"] = None
    api.connect(admin, grant={"agent": agent.name, "writes": True}, **definition)
    post = "requests.post(f'{API}/notes', json=n).status_code"
    code = f"import requests\nAPI = {api.url!r}\n[{post} for n in (1, 2)]"
    approval_id = pending(manage(agent, action="run", code=code))
    ok(approver.post(f"/admin/approvals/{approval_id}/approve"))
    return partial(manage, agent, action="resume", id=approval_id)


def test_a_write_that_gets_401_is_reported_and_the_next_has_a_new_token(api, agent, two_writes):
    assert ok(agent.run(f"import requests\nAPI = {api.url!r}\n{READ[7:]}"))["result"] == 200
    api.access_tokens.clear()
    reply = ok(two_writes())
    assert reply["result"] == [401, 201] and [each.body for each in api.writes] == [b"1", b"2"]
    assert reply["warnings"] == [
        "Of the writes that were sent, 1 of 2 failed: POST /v1/notes 1 (HTTP 401)."
    ]


def test_a_first_write_that_never_left_is_to_be_resumed(api, two_writes):
    working, api.routes["/oauth/token"] = api.routes["/oauth/token"], lambda _: (503, {}, b"down")
    message = refused(two_writes(), "execution_failed")["message"]
    assert f"action resume, with id {two_writes.keywords['id']}." in message and not api.writes
    api.routes["/oauth/token"] = working
    reply = ok(two_writes())
    assert reply["result"] == [201, 201] and "warnings" not in reply


def test_one_route_s_401_stops_nothing_else_while_no_token_is_to_be_had(api, agent, two_writes):
    def read(ticket):
        return agent.run(f"import requests\nrequests.get('{api.url}/tickets/{ticket}').status_code")

    assert ok(read(7))["result"] == 200
    api.routes["/v1/tickets/8"] = lambda _: (401, {}, b"not yours")
    api.routes["/oauth/token"] = lambda _: (429, {}, b"slow down")
    refused(read(8), "execution_failed")
    assert ok(two_writes())["result"] == [201, 201] and ok(read(7))["result"] == 200


def test_a_token_that_a_read_found_dead_is_renewed_before_a_write(api, agent, two_writes):
    read = f"import requests\nAPI = {api.url!r}\n{READ[7:]}"
    ok(agent.run(read))
    api.access_tokens.clear()
    working, api.routes["/oauth/token"] = api.routes["/oauth/token"], lambda _: (503, {}, b"down")
    refused(agent.run(read), "execution_failed")
    api.routes["/oauth/token"] = working
    assert ok(two_writes())["result"] == [201, 201]


@pytest.mark.parametrize("status", [200, 503])
def test_a_route_that_checks_no_token_does_not_vouch_for_a_dead_one(
    api, agent, approver, two_writes, status
):
    start = f"import requests\nAPI = {api.url!r}\n"
    assert ok(agent.run(start + READ[7:]))["result"] == 200
    api.access_tokens.clear()
    api.routes["/v1/tickets/8"] = lambda _: (status, {}, b"")
    code = """
first = requests.post(API + '/notes', json=1)
requests.get(API + '/tickets/8')
[first.status_code, requests.post(API + '/notes', json=2).status_code]
"""
    approve(approver, agent.run(start + code, key="k"))
    assert ok(agent.run(start + code, key="k"))["result"] == [401, 201]
