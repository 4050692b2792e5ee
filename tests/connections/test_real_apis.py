"""What real APIs ask of a connection: keys in the query, OAuth parameters, paging and overlap."""

import json
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.mock_api import CLIENT, TOKEN, MockApi, as_json
from support.server import ok, refused

KEY = {"type": "query", "name": "api_key", "value": TOKEN}


@pytest.fixture
def api():
    with MockApi() as started:
        yield started


def test_a_thousand_pages_are_followed_with_a_key_in_the_query(api, admin, agent):
    def page(seen):
        (_, number), key = parse_qsl(urlsplit(seen.target).query)
        assert key == ("api_key", TOKEN)
        following = seen.target.replace(f"page={number}", f"page={int(number) + 1}")
        link = {"Link": f'<{api.origin}{following}>; rel="next"'} if number != "1000" else {}
        return 200, link, json.dumps([int(number)]).encode()

    api.routes["/v1/items"] = page
    api.connect(admin, auth=KEY)
    api.add_tool(
        agent,
        """
        session, url, total = requests.Session(), API + '/items?api_key=made-up&page=1', 0
        while url:
            response = session.get(last := url)
            total += sum(response.json())
            url = response.links.get('next', {}).get('url')
        return [total, last]
        """,
    )
    total, last = ok(agent.call("use", {}))["result"]
    assert total == 500_500 and last.endswith("?page=1000&api_key=[redacted]")


def test_a_key_in_the_query_is_in_no_approval_error_or_record(api, admin, agent, approver):
    writes = [{"route": "POST /notes", "targets": []}]
    api.connect(admin, auth=KEY, writes=writes, grant={"tool": "use", "writes": True})
    api.routes["/v1/notes"] = lambda seen: (500, {}, seen.target.encode())
    api.add_tool(agent, "raise ValueError(requests.post(API + '/notes?a=1').text)", mode="write")
    asked = refused(agent.call("use", {}, key="k"), "approval_required")["details"]["approval_id"]
    approval = ok(approver.post(f"/admin/approvals/{asked}/approve"))
    failure = agent.call("use", {}, key="k").text
    assert "api_key=canary" in api.writes[0].target and "api_key=[redacted]" in failure
    call_id = json.loads(failure)["call_id"]
    shown = [ok(admin.get(path)) for path in (f"/admin/calls/{call_id}", "/admin/connections")]
    assert "canary" not in f"{approval}{failure}{shown}"


def test_sixteen_requests_are_under_way_at_once(api, admin, agent):
    all_here = threading.Barrier(16, timeout=20)
    api.routes["/v1/slow"] = lambda seen: as_json(200, all_here.wait())
    api.connect(admin)
    api.add_tool(
        agent,
        """
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            return sorted(pool.map(lambda _: requests.get(API + '/slow').json(), range(16)))
        """,
        imports="requests, concurrent.futures",
    )
    assert ok(agent.call("use", {}))["result"] == list(range(16))


def test_a_token_is_asked_for_with_its_audience(api, admin, agent):
    auth = {"type": "oauth2", "token_url": f"{api.origin}/oauth/token"}
    auth |= {"client_id": CLIENT[0], "client_secret": CLIENT[1]}
    api.connect(admin, auth=auth | {"token_params": {"audience": "https://a.invalid/?x&y"}})
    api.add_tool(agent, "return requests.get(API + '/t').status_code")
    assert ok(agent.call("use", {}))["result"] == 200
    assert dict(parse_qsl(api.seen[0].body.decode()))["audience"] == "https://a.invalid/?x&y"
    bad = {"base_url": api.url, "auth": auth | {"token_params": {"client_secret": "x"}}}
    refused(admin.put("/admin/connections/other", json=bad), "invalid_request")


def test_an_encoded_slash_arrives_encoded(api, admin, agent):
    api.connect(admin, reads=["GET /projects/{id%2F}"])
    api.add_tool(agent, "return requests.get(API + '/projects/a%2Fb').json()['target']")
    assert ok(agent.call("use", {}))["result"] == "/v1/projects/a%2Fb"


def test_a_destructive_route_makes_its_approval_destructive(api, admin, agent):
    writes = [{"route": "DELETE /all", "targets": [], "destructive": True}]
    api.connect(admin, writes=writes, grant={"tool": "use", "writes": True})
    api.add_tool(agent, "return requests.delete(API + '/all').ok", mode="write")
    asked = refused(agent.call("use", {}, key="k"), "approval_required")["details"]["approval_id"]
    assert ok(admin.get(f"/admin/approvals/{asked}"))["mode"] == "destructive"
